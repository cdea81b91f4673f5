//! A soak as a document.

use hookproof_checks::Outcome;
use hookproof_checks::history::AbortReason;
use hookproof_checks::time::{DisplayDuration, RunInstant};

use super::SoakReport;
use crate::report::document::{Block, Cell, Column, Document, Note, Severity, Table};
use crate::report::formatting::format_count;

const MAX_DISPLAYED_TIMES: usize = 10;

impl SoakReport {
    pub(in crate::report) fn build_document(&self) -> Document {
        let mut blocks = vec![Block::Table(self.build_count_table())];
        if let Some(throughput) = self.build_throughput_table() {
            blocks.extend([Block::Heading("Throughput and latency".into()), Block::Table(throughput)]);
        }
        let findings = self.build_findings().into_iter().filter(|(outcome, _)| outcome.needs_attention());
        blocks.extend(Block::build_findings_section("Findings", findings.map(|(_, finding)| finding)));
        blocks.extend(Block::build_notes_section(self.build_notes()));
        Document {
            title: format!("Webhook soak: {}", self.metadata.target).into(),
            command: self.metadata.command.as_str().into(),
            started_at: humantime::format_rfc3339_seconds(self.metadata.started_at).to_string().into(),
            blocks,
            summary: self.build_summary(),
        }
    }

    fn build_count_table(&self) -> Table {
        let rows = [
            ("accepted", self.accepted, "their trigger succeeded"),
            ("delivered", self.delivered, "the receiver acknowledged them"),
            ("dead-lettered", self.dead_lettered, "the producer says that it gave up"),
            ("lost", self.lost, "their attempts ended, and they are not reported dead"),
            ("undecided", self.undecided, "a further attempt was still possible"),
            ("duplicates", self.duplicates, "further copies of delivered events"),
        ];
        let order_row = self
            .order
            .as_ref()
            .map(|order| ("reordered", order.reordered, "acknowledged before an earlier event of their subscription"));
        let build_row = |(name, count, description): (&str, usize, &str)| {
            vec![Cell::plain(name), Cell::plain(count.to_string()), Cell::plain(description)]
        };
        Table {
            columns: vec![Column::Label("Events"), Column::Label("Count"), Column::Prose("Meaning")],
            rows: rows.into_iter().chain(order_row).map(build_row).collect(),
        }
    }

    fn build_throughput_table(&self) -> Option<Table> {
        let latency = self.latency_seconds?;
        let rates = [self.accepted_per_second, self.delivered_per_second].map(|rate| match rate {
            Some(rate) => format!("{rate:.*}", usize::from(rate < 100.0)),
            None => "–".into(),
        });
        let times = [latency.p50, latency.p90, latency.p99, latency.p999, latency.max]
            .map(|time| DisplayDuration(time).to_string());
        Some(Table {
            columns: ["Accepted/s", "Delivered/s", "p50", "p90", "p99", "p99.9", "max"].map(Column::Label).into(),
            rows: vec![rates.into_iter().chain(times).map(Cell::plain).collect()],
        })
    }

    fn build_notes(&self) -> Vec<Note> {
        let (settings, failed_triggers) = (&self.settings, &self.failed_triggers);
        let rate_description =
            settings.rate.map_or("as fast as they were accepted".into(), |rate| format!("at {rate} a second"));
        let mut notes: Vec<_> = self.metadata.note.iter().map(|note| Note::new(note.as_str())).collect();
        notes.push(Note::new(format!(
            "Events were sent {rate_description}, up to {} at once. Latency runs from each one's intended send time, retries included.",
            settings.concurrency
        )));
        notes.push(Note::new(format!(
            "The receiver injected {}. `--fault-rate {} --seed {}` reproduces the sequence.",
            format_count(self.faults, "fault"),
            settings.fault_rate,
            settings.seed
        )));
        notes.extend(
            settings
                .subscription_count
                .map(|count| Note::new(format!("Events were spread over {count} subscriptions."))),
        );
        notes.extend(
            settings
                .payload_bytes
                .map(|length| Note::new(format!("Each event carried {} of text.", format_count(length, "byte")))),
        );
        notes.extend(self.connections.map(|counts| {
            Note::new(format!("Open connections: {} at the peak, and {} at the end.", counts.peak, counts.at_end))
        }));
        let delay = settings.slow_response.map(|delay| DisplayDuration(delay.0));
        notes.extend(delay.map(|delay| Note::new(format!("With the same probability, a 200 was sent {delay} late."))));
        let kill =
            if settings.is_graceful { "The producer was restarted with SIGTERM" } else { "The producer was killed" };
        notes.extend(build_times_note(kill, &self.kill_times));
        notes.extend(build_times_note("The database connections were reset", &self.reset_times));
        let restart_times: Vec<_> = self.restarts.iter().map(|restart| restart.at).collect();
        notes.extend(build_times_note("A process exited after a reset, and was restarted", &restart_times));
        notes.extend(self.protocol.as_ref().map(|usage| Note::new(usage.to_string())));
        notes.extend(self.warp.as_ref().map(Note::from_warp_status));
        if let Some(last_error) = &failed_triggers.last_error {
            let text = format!(
                "{} failed. Those events are not counted, though {} of them arrived. The last failure:",
                format_count(failed_triggers.count, "trigger"),
                failed_triggers.delivered_count
            );
            notes.push(build_output_note(text, last_error));
        }
        notes.extend(self.abort_reason.as_ref().map(|reason| {
            let output = if let AbortReason::ProducerExited(output) = reason { output } else { "" };
            build_output_note(format!("The soak was cut short: {reason}."), output)
        }));
        notes.extend(Note::from_cleanup_warnings(&self.cleanup_warnings));
        notes
    }

    fn build_summary(&self) -> Cell {
        let outcomes = Vec::from_iter(self.build_findings().into_iter().map(|(outcome, _)| outcome));
        let worst_outcome = [Outcome::Fail, Outcome::Inconclusive, Outcome::Warn]
            .into_iter()
            .find(|outcome| outcomes.contains(outcome));
        let text = format!(
            "{} accepted in {}: {} delivered, {} dead-lettered, {} lost, {} undecided",
            format_count(self.accepted, "event"),
            DisplayDuration(self.seconds),
            self.delivered,
            self.dead_lettered,
            self.lost,
            self.undecided
        );
        Cell { text: text.into(), severity: worst_outcome.map_or(Severity::Success, Severity::from) }
    }
}

fn build_times_note(subject: &str, times: &[RunInstant]) -> Option<Note> {
    let displayed: Vec<_> =
        times.iter().take(MAX_DISPLAYED_TIMES).map(|at| DisplayDuration(at.elapsed()).to_string()).collect();
    let (count, ellipsis) =
        (format_count(times.len(), "time"), if times.len() > MAX_DISPLAYED_TIMES { ", …" } else { "" });
    (!times.is_empty()).then(|| Note::new(format!("{subject} {count}, at {}{ellipsis}.", displayed.join(", "))))
}

fn build_output_note(text: String, output: &str) -> Note {
    Note { text: text.into(), quoted_lines: output.lines().map(Into::into).collect() }
}
