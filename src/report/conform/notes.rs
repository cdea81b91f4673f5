//! Notes about the producer and the run, displayed after the verdicts.

use std::collections::BTreeMap;
use std::time::Duration;

use hookproof_checks::history::{AbortReason, Delivery, DeliveryStatus, History, RejectedRequest};
use hookproof_checks::registry::{CORE, SCHEDULE_CHECK};
use hookproof_checks::time::{DisplayDuration, TimeRange};

use super::{CheckResult, ConformReport};
use crate::report::SanitizedText;
use crate::report::document::Note;
use crate::report::formatting::{format_count, truncate_list};

const MAX_DISPLAYED_REASONS: usize = 5;
const MAX_DISPLAYED_OUTPUT_LINES: usize = 20;

impl ConformReport {
    pub(in crate::report) fn build_notes(&self) -> Vec<Note> {
        let History { rejected_requests, stalls, abort_reason, .. } = &self.history;
        let producer_notes =
            self.metadata.note.as_deref().into_iter().chain(self.history.describe_couplings()).map(Note::new);
        let waiver_notes = self.checks.iter().filter_map(build_waiver_note);
        let run_notes = [
            (!self.skipped_check_ids.is_empty())
                .then(|| Note::new(format!("Not tested, because of `--skip`: {}.", self.skipped_check_ids.join(", ")))),
            self.build_untested_schedule_note(),
            build_cache_note(&self.history),
            self.protocol.as_ref().map(|usage| Note::new(usage.to_string())),
            self.history.warp.as_ref().map(Note::from_warp_status),
            build_rejection_note(rejected_requests),
            build_step_failure_note(&self.history),
            build_stall_note(stalls),
            abort_reason.as_ref().map(build_abort_note),
            Note::from_cleanup_warnings(&self.history.cleanup_warnings),
        ];
        producer_notes.chain(waiver_notes).chain(run_notes.into_iter().flatten()).collect()
    }

    /// A run of the core suite would otherwise seem to hold the producer to its `schedule`.
    fn build_untested_schedule_note(&self) -> Option<Note> {
        let id = SCHEDULE_CHECK.id;
        let is_selected =
            |id: &str| self.find_check(id).is_some() || self.skipped_check_ids.iter().any(|skipped| skipped == id);
        let is_untested = CORE.iter().all(|check| is_selected(check.id)) && !is_selected(id);
        (is_untested && self.history.config.guarantees.schedule.is_some())
            .then(|| Note::new(format!("The promised `schedule` was not tested. `--checks core,{id}` adds that.")))
    }
}

/// An event that arrived after all was only late.
fn build_cache_note(history: &History) -> Option<Note> {
    let has_missed_event = history.deliveries.iter().any(|event| event.was_lost() && event.drained_at.is_none());
    history.subscription_cache.filter(|_| has_missed_event).map(|cache| Note::new(cache.to_string()))
}

fn build_waiver_note(check: &CheckResult) -> Option<Note> {
    let (id, outcome, reason) = (&check.id, check.verdict.outcome, check.waiver.as_ref()?);
    Some(Note::new(match check.get_applied_waiver() {
        Some(_) => format!("`{id}` is waived: {reason}"),
        None => format!("`{id}` is now {outcome}, so remove its waiver from `[waive]`: {reason}"),
    }))
}

fn build_rejection_note(rejected_requests: &[RejectedRequest]) -> Option<Note> {
    let reasons = rejected_requests.iter().map(|request| request.reason.as_str());
    build_count_note(reasons, |count| format!("The receiver rejected {}:", format_count(count, "request")))
}

fn build_step_failure_note(history: &History) -> Option<Note> {
    // A workflow expects some steps to fail, and its verdict names any other failure.
    let deliveries = || history.iter_probes();
    let trigger_errors = deliveries().filter_map(Delivery::get_step_error);
    // A producer may have no record of an event at first, so only the last status sample is used.
    let last_samples = deliveries().filter_map(|delivery| delivery.status_samples.last());
    let unreadable = last_samples.filter(|sample| sample.status == DeliveryStatus::Unreadable);
    let errors = trigger_errors.chain(unreadable.map(|sample| sample.value.as_str()));
    build_count_note(errors, |count| format!("A step of the target failed for {}:", format_count(count, "event")))
}

/// Lists the distinct `messages` with their counts, under a heading that is given the total.
fn build_count_note<'a>(
    messages: impl Iterator<Item = &'a str>,
    build_heading: impl FnOnce(usize) -> String,
) -> Option<Note> {
    let mut counts = BTreeMap::<&str, usize>::new();
    messages.for_each(|message| *counts.entry(message).or_default() += 1);
    (!counts.is_empty()).then(|| Note {
        text: build_heading(counts.values().sum()).into(),
        quoted_lines: truncate_list(
            MAX_DISPLAYED_REASONS,
            counts.iter().map(|(message, count)| format!("{count} × {message}")),
        ),
    })
}

fn build_stall_note(stalls: &[TimeRange]) -> Option<Note> {
    let total = stalls.iter().map(|stall| stall.length()).reduce(Duration::saturating_add)?;
    let (stall_count, total) = (format_count(stalls.len(), "time"), DisplayDuration(total));
    Some(Note::new(format!(
        "hookproof was starved of CPU or suspended {stall_count}, for {total} in all. That time does not count as an idle period."
    )))
}

fn build_abort_note(reason: &AbortReason) -> Note {
    let mut note = Note::new(format!("Cut short: {reason}."));
    if let AbortReason::ProducerExited(message) = reason {
        // Keeps the first line, which has the exit status, and the last lines of output.
        let mut lines: Vec<_> = message.lines().filter(|line| !line.trim().is_empty()).collect();
        if lines.len() > MAX_DISPLAYED_OUTPUT_LINES + 2 {
            lines.splice(1..lines.len() - MAX_DISPLAYED_OUTPUT_LINES, ["…"]);
        }
        note.quoted_lines = lines.into_iter().map(SanitizedText::from).collect();
    }
    note
}
