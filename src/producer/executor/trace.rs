//! Buffers and prints the trace of `--verbose`.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use hookproof_checks::redact::is_sensitive_name;

use super::error::StepError;
use crate::producer::file::{Section, TargetFile};
use crate::producer::lock;
use crate::producer::secrets::Secrets;

/// Receives a redacted, truncated line for each step's request and output.
pub type Trace = Arc<dyn Fn(&str) + Send + Sync>;

/// A printed line can't be redacted later, so lines are buffered while a step may yet capture a secret that they hold.
pub struct Tracer {
    trace: Trace,
    /// The sections in which a step captures a secret.
    secret_sections: Vec<Section>,
    buffer: Mutex<TraceBuffer>,
}

#[derive(Default)]
struct TraceBuffer {
    lines: VecDeque<String>,
    printed_count: usize,
    /// For each live [`TraceGuard`], the index of the first line that it buffers.
    guard_starts: Vec<usize>,
    /// The first subscription may capture a secret that the response to a set-up step held.
    awaits_subscription: bool,
}

/// Trace lines are buffered until this is dropped.
pub struct TraceGuard<'a> {
    tracer: &'a Tracer,
    secrets: &'a Secrets,
    section: Section,
    start: usize,
}

impl Drop for TraceGuard<'_> {
    fn drop(&mut self) {
        let buffer = &mut *lock(&self.tracer.buffer);
        if let Some(index) = buffer.guard_starts.iter().position(|start| *start == self.start) {
            buffer.guard_starts.swap_remove(index);
        }
        buffer.awaits_subscription &= self.section != Section::Subscribe;
        self.tracer.print_unguarded_lines(buffer, self.secrets);
    }
}

impl Tracer {
    pub fn new(trace: Trace, file: &TargetFile) -> Self {
        let secret_steps = file.iter_steps().filter(|(section, step)| {
            *section == Section::Login || step.capture.keys().any(|name| is_sensitive_name(name))
        });
        let secret_sections = Vec::from_iter(secret_steps.map(|(section, _)| section));
        let awaits_subscription =
            !(file.login.is_empty() && file.setup.is_empty()) && secret_sections.contains(&Section::Subscribe);
        Self { trace, secret_sections, buffer: Mutex::new(TraceBuffer { awaits_subscription, ..Default::default() }) }
    }

    pub fn write_line(&self, line: String, secrets: &Secrets) {
        let buffer = &mut *lock(&self.buffer);
        buffer.lines.push_back(line);
        self.print_unguarded_lines(buffer, secrets);
    }

    /// Buffers the trace while `section` runs, if one of its steps captures a secret.
    pub fn guard_section<'a>(&'a self, section: Section, secrets: &'a Secrets) -> Option<TraceGuard<'a>> {
        self.secret_sections.contains(&section).then(|| {
            let mut buffer = lock(&self.buffer);
            let start = buffer.printed_count + buffer.lines.len();
            buffer.guard_starts.push(start);
            TraceGuard { tracer: self, secrets, section, start }
        })
    }

    pub fn flush(&self, secrets: &Secrets) {
        self.print_lines(&mut lock(&self.buffer), usize::MAX, secrets);
    }

    fn print_unguarded_lines(&self, buffer: &mut TraceBuffer, secrets: &Secrets) {
        if !buffer.awaits_subscription {
            self.print_lines(buffer, buffer.guard_starts.iter().copied().min().unwrap_or(usize::MAX), secrets);
        }
    }

    /// Prints the lines whose index is below `end`.
    fn print_lines(&self, buffer: &mut TraceBuffer, end: usize, secrets: &Secrets) {
        while buffer.printed_count < end
            && let Some(line) = buffer.lines.pop_front()
        {
            buffer.printed_count += 1;
            (self.trace)(&StepError::new(&secrets.redact(&line)).to_string());
        }
    }
}
