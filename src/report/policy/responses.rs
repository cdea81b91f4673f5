//! The section on what follows each response.

use hookproof_checks::policy::{
    EndEvidence, Reaction, ReceiverBehavior, ResponseRule, RetryAfterHandling, RetryAfterRule,
};
use hookproof_checks::time::DisplayDuration;

use super::render_table;

/// Returns `None` if nothing was observed.
pub fn render_responses(rules: &[ResponseRule], retry_after: Option<RetryAfterRule>) -> Option<String> {
    let mut groups: Vec<(String, Vec<ReceiverBehavior>)> = Vec::new();
    for (behavior, reaction) in rules.iter().filter_map(|rule| Some((rule.behavior, rule.reaction?))) {
        let description = describe_reaction(behavior, reaction);
        // Only statuses of one class share a row.
        let is_same_row = |(other_description, behaviors): &&mut (String, Vec<ReceiverBehavior>)| {
            let class = get_status_class(behavior);
            *other_description == description
                && class.is_some()
                && behaviors.iter().all(|other| get_status_class(*other) == class)
        };
        match groups.iter_mut().find(is_same_row) {
            Some((_, behaviors)) => behaviors.push(behavior),
            None => groups.push((description, vec![behavior])),
        }
    }
    let rows = groups.into_iter().map(|(description, behaviors)| [join_behaviors(behaviors, ", "), description]);
    let rows: Vec<_> = rows.chain(retry_after.map(describe_retry_after)).collect();
    if rows.is_empty() {
        return None;
    }
    let mut paragraphs = vec![render_table(["The endpoint's response", "What the sender did"], rows)];
    let (statuses, faults): (Vec<_>, Vec<_>) = (rules.iter().filter(|rule| rule.reaction.is_none()))
        .map(|rule| rule.behavior)
        .partition(|behavior| get_status_class(*behavior).is_some());
    let retry_after = if retry_after.is_none() { "`Retry-After`" } else { "" };
    let unobserved = [join_behaviors(statuses, ", "), join_behaviors(faults, "; "), retry_after.to_owned()];
    let unobserved = Vec::from_iter(unobserved.into_iter().filter(|text| !text.is_empty())).join("; ");
    paragraphs.push(match unobserved.is_empty() {
        true => "No other status was tested.".into(),
        false => format!("Not observed: {unobserved}. No other status was tested."),
    });
    Some(paragraphs.join("\n\n"))
}

fn get_status_class(behavior: ReceiverBehavior) -> Option<u16> {
    if let ReceiverBehavior::Status(status) = behavior { Some(status / 100) } else { None }
}

fn join_behaviors(behaviors: Vec<ReceiverBehavior>, separator: &str) -> String {
    Vec::from_iter(behaviors.into_iter().map(describe_behavior)).join(separator)
}

fn describe_behavior(behavior: ReceiverBehavior) -> String {
    match behavior {
        ReceiverBehavior::Status(status) => return status.to_string(),
        ReceiverBehavior::EmptyBody => "200 with an empty body",
        ReceiverBehavior::NonJsonBody => "200 with a body that is not JSON",
        ReceiverBehavior::TruncatedBody => "200 with a truncated body",
        ReceiverBehavior::NoResponse => "no response",
        ReceiverBehavior::RefusedConnection => "connection refused",
        ReceiverBehavior::Reset => "connection reset before the response",
        ReceiverBehavior::ResetAfterStatus => "connection reset after a 200 status line",
        ReceiverBehavior::Close => "connection closed before the response",
    }
    .into()
}

fn describe_reaction(behavior: ReceiverBehavior, reaction: Reaction) -> String {
    let description = match reaction {
        Reaction::RedirectFollowed { has_body: true } => return "followed the redirect, with the body".into(),
        Reaction::RedirectFollowed { has_body: false } => return "followed the redirect, **without the body**".into(),
        Reaction::Success(evidence) => format!("success: {}", describe_end("not sent again", evidence)),
        Reaction::RecordedAsFailed => "recorded as failed, and not retried".into(),
        Reaction::RecordedAsDelivered => "recorded as delivered, and not retried".into(),
        Reaction::Retried => "retried".into(),
        Reaction::RetriedOnceImmediately(evidence) => {
            format!("retried once, immediately, and then {}", describe_end("not again", evidence))
        }
        Reaction::NotRetried(evidence) => describe_end("not retried", evidence),
    };
    if get_status_class(behavior) == Some(3) { format!("redirect not followed; {description}") } else { description }
}

/// Limits `statement` to the idle period, if that is all the evidence for it.
fn describe_end(statement: &str, evidence: EndEvidence) -> String {
    match evidence {
        EndEvidence::Reported => statement.into(),
        EndEvidence::Idle(idle_period) => format!("{statement} within {}", DisplayDuration(idle_period)),
    }
}

fn describe_retry_after(RetryAfterRule { requested_delay, handling }: RetryAfterRule) -> [String; 2] {
    let description = match handling {
        RetryAfterHandling::Honoured(delay) => format!("honoured the header: retried after {}", DisplayDuration(delay)),
        RetryAfterHandling::RetriedEarly(delay) => {
            format!("did not honour the header: retried after {}", DisplayDuration(delay))
        }
        RetryAfterHandling::NotRetried(evidence) => describe_end("not retried", evidence),
    };
    [format!("429 with `Retry-After: {}`", requested_delay.as_secs()), description]
}
