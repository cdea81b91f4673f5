//! A soak's verdicts.

use std::collections::BTreeSet;

use hookproof_checks::Outcome;
use hookproof_checks::time::DisplayDuration;

use super::{OrderSummary, SoakReport, UndeliveredEvent};
use crate::report::document::Finding;
use crate::report::formatting::{format_count, truncate_list};

const MAX_DISPLAYED_EVENTS: usize = 20;
const MAX_DISPLAYED_HINTS: usize = 3;
const NO_DUPLICATES_ID: &str = "no-needless-duplicates";
const STALL_HINT: &str = "Run it again with a lower `--rate`, or on a machine that is less busy.";

impl SoakReport {
    /// Whether the soak is untested while `finding` is inconclusive. Duplicates are at most a warning, so they don't.
    pub(in crate::report) fn requires_verdict(finding: &Finding) -> bool {
        finding.name.as_str() != NO_DUPLICATES_ID
    }

    pub(in crate::report) fn build_findings(&self) -> Vec<(Outcome, Finding)> {
        let findings = [
            self.evaluate_acceptance(),
            self.evaluate_deliveries(),
            self.evaluate_losses(),
            self.evaluate_undecided(),
            self.evaluate_dead_letters(),
            self.evaluate_duplicates(),
        ];
        findings.into_iter().chain(self.order.as_ref().map(|order| self.evaluate_order(order))).collect()
    }

    fn evaluate_deliveries(&self) -> (Outcome, Finding) {
        let outcome = match (self.accepted, self.delivered) {
            // The trigger step failed, or the user ended the soak: neither is a fault of the producer's deliveries.
            (0, _) => Outcome::NotApplicable,
            (_, 0) if self.was_interrupted() => Outcome::Inconclusive,
            (_, 0) => Outcome::Fail,
            _ => Outcome::Pass,
        };
        let summary = format!("{} of {} delivered", self.delivered, format_count(self.accepted, "accepted event"));
        let advice = "See the other findings for the state of each event. Three attempts deliver any event.";
        build_finding(outcome, "some-delivered", summary, &[], (outcome == Outcome::Fail).then_some(advice))
    }

    fn evaluate_acceptance(&self) -> (Outcome, Finding) {
        let summary = format!("{} of {} accepted", self.accepted, format_count(self.settings.event_count, "event"));
        if self.accepted >= self.settings.event_count {
            return build_finding(Outcome::Pass, "all-accepted", summary, &[], None);
        }
        let reason = self.abort_message.clone().or(self.abort_reason.as_ref().map(ToString::to_string));
        let summary = reason.into_iter().fold(summary, |summary, reason| format!("{summary}: {reason}"));
        let hint = match self.abort_message {
            Some(_) => "Fix the cause that is named here, and run the soak again.",
            None => Self::get_completion_hint(self.abort_reason.as_ref()),
        };
        build_finding(Outcome::Inconclusive, "all-accepted", summary, &[], Some(hint))
    }

    fn evaluate_losses(&self) -> (Outcome, Finding) {
        let (outcome, summary) = match (self.lost, self.undecided) {
            (0, 0) if self.accepted > 0 => (Outcome::Pass, "no event was lost".into()),
            (0, _) => (Outcome::Inconclusive, "no event is known to be lost, but not all were decided".into()),
            (lost, _) => (
                Outcome::Fail,
                format!("{} accepted, never acknowledged, and not reported dead", format_count(lost, "event")),
            ),
        };
        let advice = build_advice(
            &self.lost_events,
            "Store an event before accepting it, and mark it delivered only after a 2xx.",
            "Retry 429, 5xx and broken connections at least twice, also across a restart, and dead-letter the rest.",
        );
        build_finding(outcome, "none-lost", summary, &self.lost_events, advice.as_deref())
    }

    fn evaluate_undecided(&self) -> (Outcome, Finding) {
        let outcome = if self.undecided > 0 { Outcome::Inconclusive } else { self.get_default_outcome() };
        let summary = format!("{} neither acknowledged nor known to have ended", format_count(self.undecided, "event"));
        let (outcome, mut finding) = build_finding(outcome, "none-undecided", summary, &self.undecided_events, None);
        let hints: BTreeSet<_> = self.undecided_events.iter().filter_map(|event| event.hint.as_deref()).collect();
        finding
            .annotations
            .extend(hints.into_iter().take(MAX_DISPLAYED_HINTS).map(|hint| Finding::label_advice(outcome, hint)));
        (outcome, finding)
    }

    fn evaluate_dead_letters(&self) -> (Outcome, Finding) {
        let has_dead_letters = self.dead_lettered > 0;
        let summary = format!("the producer gave up on {}", format_count(self.dead_lettered, "event"));
        let advice = build_advice(
            &self.dead_lettered_events,
            "Find out why no request reached the receiver: a connection error, a size limit, an expiry or a disabled endpoint.",
            "Retry 429, 5xx and broken connections at least twice: no event met more faults than that.",
        );
        let outcome = if has_dead_letters { Outcome::Warn } else { self.get_default_outcome() };
        build_finding(outcome, "none-dead-lettered", summary, &self.dead_lettered_events, advice.as_deref())
    }

    fn evaluate_duplicates(&self) -> (Outcome, Finding) {
        let summary = format!("{} came again after a 200", format_count(self.duplicated_event_count, "event"));
        let is_undisturbed = self.kill_times.is_empty() && self.reset_times.is_empty();
        if self.duplicates == 0 {
            build_finding(self.get_default_outcome(), NO_DUPLICATES_ID, summary, &[], None)
        } else if let Some(stall_seconds) = self.stalled_seconds.filter(|_| is_undisturbed) {
            let summary = format!(
                "{summary}, but hookproof was stalled for {stall_seconds:.1} s, so a 200 may have come too late"
            );
            build_finding(Outcome::Inconclusive, NO_DUPLICATES_ID, summary, &[], Some(STALL_HINT))
        } else if is_undisturbed {
            let advice = "Send nothing again once it has had a 2xx. If these are other messages about an event, leave them out with `[filter]`.";
            build_finding(Outcome::Warn, NO_DUPLICATES_ID, summary, &[], Some(advice))
        } else {
            let summary =
                summary + ", which is permitted after a " + if self.kill_times.is_empty() { "reset" } else { "kill" };
            build_finding(Outcome::NotApplicable, NO_DUPLICATES_ID, summary, &[], None)
        }
    }

    fn evaluate_order(&self, order: &OrderSummary) -> (Outcome, Finding) {
        let summary = format!(
            "{} of {} overtook an earlier one",
            order.reordered,
            format_count(order.compared, "compared event")
        );
        let (outcome, summary, advice) = match self.stalled_seconds {
            _ if order.compared == 0 => (
                Outcome::Inconclusive,
                "no delivered event was triggered after another of its subscription was accepted".into(),
                Some("Raise `--events`, or lower `--concurrency` or `--subscriptions`."),
            ),
            _ if order.reordered == 0 => (Outcome::Pass, summary, None),
            // The producer may have given up on a request that the receiver read only later.
            Some(stall_seconds) => (
                Outcome::Inconclusive,
                format!(
                    "{summary}, but hookproof was stalled for {stall_seconds:.1} s, so it may have read them out of order"
                ),
                Some(STALL_HINT),
            ),
            None => (
                Outcome::Fail,
                summary,
                Some(
                    "Send a subscription's next event only once the previous one is acknowledged or dead, also while that one awaits a retry.",
                ),
            ),
        };
        let (outcome, mut finding) = build_finding(outcome, "none-reordered", summary, &[], advice);
        let examples = order.examples.iter().take(MAX_DISPLAYED_EVENTS);
        finding.evidence = truncate_list(
            MAX_DISPLAYED_EVENTS,
            examples.map(|event| format!("`{}` was acknowledged before `{}`", event.marker, event.predecessor_marker)),
        );
        (outcome, finding)
    }

    /// The outcome for a count of zero: a pass, unless no event was decided.
    fn get_default_outcome(&self) -> Outcome {
        if self.is_untested() { Outcome::NotApplicable } else { Outcome::Pass }
    }
}

/// Gives each advice with the number of `events` that it applies to, and omits one that applies to none.
fn build_advice(events: &[UndeliveredEvent], unattempted_advice: &str, attempted_advice: &str) -> Option<String> {
    let unattempted_count = events.iter().filter(|event| event.attempts.is_empty()).count();
    let groups = [
        (unattempted_count, "never attempted", unattempted_advice),
        (events.len() - unattempted_count, "retried too little", attempted_advice),
    ];
    let sentences = groups.into_iter().filter(|(count, ..)| *count > 0).map(|(count, cause, advice)| {
        format!("{} {} {cause}. {advice}", format_count(count, "event"), if count == 1 { "was" } else { "were" })
    });
    sentences.reduce(|first, second| format!("{first} {second}"))
}

fn build_finding(
    outcome: Outcome,
    name: &str,
    summary: String,
    events: &[UndeliveredEvent],
    advice: Option<&str>,
) -> (Outcome, Finding) {
    let finding = Finding {
        verdict: outcome.into(),
        name: name.into(),
        summary: summary.into(),
        evidence: truncate_list(MAX_DISPLAYED_EVENTS, events.iter().map(describe_event)),
        annotations: advice.map(|advice| Finding::label_advice(outcome, advice)).into_iter().collect(),
    };
    (outcome, finding)
}

fn describe_event(event: &UndeliveredEvent) -> String {
    let attempts = event
        .attempts
        .iter()
        .map(|attempt| format!("{} at {}", attempt.response, DisplayDuration(attempt.at.elapsed())));
    let attempts = attempts.reduce(|earlier, later| format!("{earlier} → {later}")).unwrap_or("no attempt".into());
    format!("`{}`, sent at {}: {attempts}; {}", event.marker, DisplayDuration(event.sent_at.elapsed()), event.evidence)
}
