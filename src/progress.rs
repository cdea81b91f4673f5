//! Progress on stderr: a live block on a terminal, and throttled plain lines otherwise.

use std::io::{self, Write};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use crate::report::{SanitizedText, escape_control_characters};

const MAX_LIVE_LINES: usize = 12;
const MAX_PLAIN_ITEMS: usize = 4;
const PLAIN_INTERVAL: Duration = Duration::from_secs(15);

/// There is one stderr, so all live blocks are drawn together.
static PROGRESS_BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

#[derive(Clone, Debug)]
pub struct Progress {
    label: SanitizedText,
    /// The maximum number of lines below the headline.
    max_lines: usize,
    mode: Mode,
}

#[derive(Clone, Debug)]
enum Mode {
    Live(ProgressBar),
    Plain(Arc<Throttle>),
}

impl Progress {
    pub fn new(label: &str) -> Self {
        Self::with_shared_display(1, label)
    }

    /// Creates one of `count` displays that share the terminal.
    pub fn with_shared_display(count: usize, label: &str) -> Self {
        let mode = if PROGRESS_BARS.is_hidden() || is_ci::cached() {
            Mode::Plain(Arc::new(Throttle(Mutex::new(Instant::now()))))
        } else {
            Mode::Live(PROGRESS_BARS.add(ProgressBar::new_spinner().with_style(ProgressStyle::default_spinner())))
        };
        Self { label: label.into(), max_lines: (MAX_LIVE_LINES / count.max(1)).max(1), mode }
    }

    /// Displays the current status, and advances the spinner.
    pub fn show_status(&self, headline: &str, pending_items: &[String]) {
        let headline = format!("{}: {}", self.label, SanitizedText::from(headline));
        match &self.mode {
            Mode::Live(bar) if !bar.is_finished() => {
                bar.set_message(format_live_block(headline, pending_items, self.max_lines));
                bar.tick();
            }
            Mode::Plain(throttle) if throttle.try_acquire(Instant::now()) => {
                print_line(&format_plain_line(headline, pending_items))
            }
            Mode::Live(_) | Mode::Plain(_) => {}
        }
    }

    /// Prints a permanent line above any live block.
    pub fn log(&self, line: &str) {
        print_line(&format!("{}: {}", self.label, escape_control_characters(line)));
    }

    /// Prints `line` only in plain mode, because the live block displays the same information.
    pub fn log_milestone(&self, line: &str) {
        if let Mode::Plain(_) = self.mode {
            self.log(line);
        }
    }

    /// Clears the live block.
    pub fn finish(&self) {
        if let Mode::Live(bar) = &self.mode {
            bar.finish_and_clear();
        }
    }
}

/// When the last plain line was printed.
#[derive(Debug)]
struct Throttle(Mutex<Instant>);

impl Throttle {
    fn try_acquire(&self, now: Instant) -> bool {
        let mut last_printed_at = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_due = now.duration_since(*last_printed_at) >= PLAIN_INTERVAL;
        if is_due {
            *last_printed_at = now;
        }
        is_due
    }
}

fn print_line(line: &str) {
    // A write error on stderr must not abort the run.
    let _ = PROGRESS_BARS.suspend(|| writeln!(io::stderr(), "{line}"));
}

fn format_live_block(headline: String, pending_items: &[String], lines: usize) -> String {
    truncate_items(pending_items, lines).iter().fold(headline, |block, line| block + "\n    " + line)
}

fn format_plain_line(headline: String, pending_items: &[String]) -> String {
    if pending_items.is_empty() {
        headline
    } else {
        format!("{headline} ({})", truncate_items(pending_items, MAX_PLAIN_ITEMS).join("; "))
    }
}

/// Returns at most `limit` items. If any are omitted, the last item is their count.
fn truncate_items(items: &[String], limit: usize) -> Vec<String> {
    let displayed_count = if items.len() > limit { limit - 1 } else { items.len() };
    let overflow_note = (displayed_count < items.len()).then(|| format!("and {} more", items.len() - displayed_count));
    items
        .iter()
        .take(displayed_count)
        .map(|item| SanitizedText::from(item.as_str()).to_string())
        .chain(overflow_note)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_lines_are_fifteen_seconds_apart() {
        let start = Instant::now();
        let throttle = Throttle(Mutex::new(start));
        let printed: Vec<_> =
            (0..50).filter(|&second| throttle.try_acquire(start + Duration::from_secs(second))).collect();
        assert_eq!(printed, [15, 30, 45]);
    }

    #[test]
    fn long_pending_list_is_truncated_and_escaped() {
        let pending_items = vec!["a\n\x1b".to_owned(); 20];
        let block = format_live_block("busy".into(), &pending_items, MAX_LIVE_LINES);
        assert_eq!((block.lines().count(), block.lines().last()), (13, Some("    and 9 more")));
        assert_eq!(
            format_plain_line("busy".into(), &pending_items),
            r"busy (a \u{1b}; a \u{1b}; a \u{1b}; and 17 more)"
        );
    }
}
