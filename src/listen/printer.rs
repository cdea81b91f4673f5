//! The thread that analyses requests and writes to stdout, and its bounded queue.

use std::io::{self, Write};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::counters::ListenCounters;
use super::log_format::{LogFormatter, LogRecord};
use super::{Settings, json_format};
use crate::clock::Clock;
use crate::report::escape_json;

const MAX_QUEUED_BYTES: u32 = 16 << 20;
/// How long queued records are still printed after Ctrl-C.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

enum Job {
    Print(Box<LogRecord>, OwnedSemaphorePermit),
    Finish,
}

#[derive(Clone)]
pub struct PrintQueue {
    jobs: mpsc::Sender<Job>,
    capacity: Arc<Semaphore>,
    deadline: Arc<OnceLock<Instant>>,
    counters: Arc<ListenCounters>,
}

impl PrintQueue {
    /// Never blocks: if the queue is full, `record` is dropped and counted. Any single record fits an empty queue.
    pub fn try_push(&self, record: LogRecord) {
        let bytes = u32::try_from(record.estimate_size()).unwrap_or(u32::MAX).min(MAX_QUEUED_BYTES);
        match Arc::clone(&self.capacity).try_acquire_many_owned(bytes) {
            // Sending fails only during shutdown.
            Ok(permit) => _ = self.jobs.send(Job::Print(Box::new(record), permit)),
            Err(_) => self.counters.dropped_lines.increment(),
        }
    }

    /// Makes the thread print the summary and exit.
    pub fn finish(&self) {
        let _ = self.deadline.set(Clock::get_real_time() + FLUSH_TIMEOUT);
        let _ = self.jobs.send(Job::Finish);
    }
}

/// Spawns the thread. The returned channel receives its result once the summary is printed or a write fails.
pub fn start(settings: Settings, counters: Arc<ListenCounters>) -> (PrintQueue, oneshot::Receiver<io::Result<()>>) {
    let ((jobs, job_receiver), (result_sender, result_receiver)) = (mpsc::channel(), oneshot::channel());
    let queue = PrintQueue {
        jobs,
        capacity: Arc::new(Semaphore::new(MAX_QUEUED_BYTES as usize)),
        deadline: Arc::default(),
        counters,
    };
    let thread_queue = queue.clone();
    // Not `spawn_blocking`: runtime shutdown would wait for a task that is blocked on a full pipe.
    std::thread::spawn(move || result_sender.send(print_all(&job_receiver, &thread_queue, settings)));
    (queue, result_receiver)
}

fn print_all(job_receiver: &mpsc::Receiver<Job>, queue: &PrintQueue, settings: Settings) -> io::Result<()> {
    let (is_json, formatter) = (settings.is_json, LogFormatter::new(settings));
    // Stdout is line-buffered, so each line is flushed. JSON has no styles to strip.
    let mut stdout: Box<dyn Write> = if is_json { Box::new(io::stdout()) } else { Box::new(anstream::stdout()) };
    while let Ok(Job::Print(record, _permit)) = job_receiver.recv() {
        if queue.deadline.get().is_some_and(|deadline| Clock::get_real_time() > *deadline) {
            queue.counters.dropped_lines.increment();
        } else if is_json {
            writeln!(stdout, "{}", escape_json(&json_format::format_record(&formatter, &record)?))?;
        } else {
            writeln!(stdout, "{}", formatter.format_record(&record))?;
        }
    }
    let summary = if is_json { json_format::format_summary(&queue.counters)? } else { queue.counters.to_string() };
    writeln!(stdout, "{summary}")
}
