//! What the producer does after each response and connection fault.

use std::time::Duration;

use super::{EndEvidence, EvaluatedRun};
use crate::check::Check;
use crate::context::{CheckContext, RetryOutcome};
use crate::core::honours_retry_after::{self, FIRST_SAMPLE, SECOND_SAMPLE, measure_retry_after};
use crate::core::retries_on_reset::{self, DisconnectOutcome, get_disconnect_outcome};
use crate::core::{
    no_false_success_on_partial, no_retry_on_permanent, retries_on_5xx, retries_on_429, retries_on_timeout,
};
use crate::history::DeliveryStatus;
use crate::http_checks::assertions::expect_acknowledgement;
use crate::http_checks::redirect_keeps_payload::{self, REDIRECT_STATUSES, build_redirect_scenario};
use crate::http_checks::{accepts_any_2xx, client_error_policy, retries_on_close};
use crate::scenario::{REDIRECT_PATH_SUFFIX, ResponseVariant, Scenario, ScriptedResponse};
use crate::termination::TerminationEvidence;
use crate::verdict::Outcome;
use crate::workflow_checks::retries_on_refused::{self, observe_refusal};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResponseRule {
    pub behavior: ReceiverBehavior,
    /// Absent if it was not observed.
    pub reaction: Option<Reaction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReceiverBehavior {
    /// A complete response. A redirect has a `Location`.
    Status(u16),
    EmptyBody,
    NonJsonBody,
    TruncatedBody,
    NoResponse,
    RefusedConnection,
    Reset,
    ResetAfterStatus,
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reaction {
    /// A 2xx ended the delivery, and was not recorded as a failure.
    Success(EndEvidence),
    /// A 2xx ended the delivery as a failure.
    RecordedAsFailed,
    /// A failure ended the delivery as a success.
    RecordedAsDelivered,
    Retried,
    /// One immediate retry, as HTTP libraries make, and no scheduled one.
    RetriedOnceImmediately(EndEvidence),
    NotRetried(EndEvidence),
    RedirectFollowed {
        has_body: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryAfterRule {
    pub requested_delay: Duration,
    pub handling: RetryAfterHandling,
}

/// Each duration is the shortest retry interval after a 429 with the header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RetryAfterHandling {
    Honoured(Duration),
    RetriedEarly(Duration),
    NotRetried(EndEvidence),
}

/// Lists a rule for each behaviour that some check probes: the statuses in ascending order, then the others.
pub(super) fn list_rules(run: &EvaluatedRun<'_>) -> Vec<ResponseRule> {
    use ReceiverBehavior as Behavior;
    use ScriptedResponse as Response;
    let mut rules = vec![ResponseRule { behavior: Behavior::Status(200), reaction: run.observe(observe_plain_200) }];
    let mut add_rule = |behavior, check: &Check, observe: &dyn Fn(&CheckContext<'_>) -> Option<Reaction>| {
        let reaction = run.get_decided_outcome(check).and_then(|_| run.observe(|run| observe(&run.context)));
        rules.push(ResponseRule { behavior, reaction });
    };
    for (response, _) in accepts_any_2xx::SUCCESS_RESPONSES {
        let behavior = match response {
            Response::Status(status) => Behavior::Status(status),
            Response::Variant(_, ResponseVariant::Empty) => Behavior::EmptyBody,
            _ => Behavior::NonJsonBody,
        };
        add_rule(behavior, &accepts_any_2xx::CHECK, &|context| observe_success(context, response));
    }
    for status in REDIRECT_STATUSES {
        add_rule(Behavior::Status(status), &redirect_keeps_payload::CHECK, &|context| {
            observe_redirect(context, status)
        });
    }
    let error_statuses: [(&Check, &[u16]); _] = [
        (&client_error_policy::CHECK, &client_error_policy::STATUSES),
        (&no_retry_on_permanent::CHECK, &[410]),
        (&retries_on_429::CHECK, &[429]),
        (&retries_on_5xx::CHECK, &retries_on_5xx::STATUSES),
    ];
    for (check, statuses) in error_statuses {
        for &status in statuses {
            add_rule(Behavior::Status(status), check, &|context| observe_failure(context, Response::Status(status)));
        }
    }
    for (behavior, check, fault) in [
        (Behavior::TruncatedBody, &no_false_success_on_partial::CHECK, Response::Truncate),
        (Behavior::NoResponse, &retries_on_timeout::CHECK, Response::Hang),
        (Behavior::ResetAfterStatus, &retries_on_reset::CHECK, Response::ResetAfterStatus),
    ] {
        add_rule(behavior, check, &|context| observe_failure(context, fault));
    }
    add_rule(Behavior::Reset, &retries_on_reset::CHECK, &|context| observe_disconnect(context, Response::Reset));
    add_rule(Behavior::Close, &retries_on_close::CHECK, &|context| observe_disconnect(context, Response::Close));
    add_rule(Behavior::RefusedConnection, &retries_on_refused::CHECK, &|context| {
        // A workflow sets state in its context.
        let (_, outcome) = observe_refusal(&CheckContext::new(context.history, Vec::new())).ok()?;
        Some(classify_failure(outcome))
    });
    rules.sort_by_key(|rule| if let Behavior::Status(status) = rule.behavior { status } else { u16::MAX });
    rules
}

/// Every run has events that end with a 200, though no check waits for their termination.
fn observe_plain_200(run: &EvaluatedRun<'_>) -> Option<Reaction> {
    let context = &run.context;
    let healthy = context.history.iter_probes().filter(|delivery| delivery.scenario.is_healthy());
    let outcomes = healthy
        .filter(|delivery| delivery.invalidation.is_none())
        .filter_map(|delivery| context.get_retry_outcome(delivery, 0).ok());
    let reactions: Option<Vec<_>> = outcomes
        .map(|outcome| match outcome {
            RetryOutcome::Retried(_)
            | RetryOutcome::Stopped(TerminationEvidence::Status { state: DeliveryStatus::Dead, .. }) => None,
            RetryOutcome::Stopped(evidence) => Some(EndEvidence::from(evidence)),
        })
        .collect();
    reactions?.into_iter().reduce(EndEvidence::select_weaker).map(Reaction::Success)
}

fn observe_success(context: &CheckContext<'_>, response: ScriptedResponse) -> Option<Reaction> {
    let is_accepted = expect_acknowledgement(context, response, "").ok()?.outcome == Outcome::Pass;
    let delivery = context.get_delivery(&Scenario::with_fault(response)).ok()?;
    Some(match context.get_retry_outcome(delivery, 0).ok()? {
        RetryOutcome::Stopped(evidence) if is_accepted => Reaction::Success(evidence.into()),
        RetryOutcome::Stopped(_) => Reaction::RecordedAsFailed,
        RetryOutcome::Retried(_) => Reaction::Retried,
    })
}

fn observe_redirect(context: &CheckContext<'_>, status: u16) -> Option<Reaction> {
    let delivery = context.get_delivery(&build_redirect_scenario(status)).ok()?;
    match delivery.attempts.get(1).map(|attempt| attempt.request.as_deref()) {
        Some(None) => None,
        Some(Some(request)) if request.target.ends_with(REDIRECT_PATH_SUFFIX) => {
            Some(Reaction::RedirectFollowed { has_body: request.body_bytes > 0 })
        }
        _ => context.get_retry_outcome(delivery, 0).ok().map(classify_failure),
    }
}

fn observe_failure(context: &CheckContext<'_>, fault: ScriptedResponse) -> Option<Reaction> {
    context.get_first_retry_outcome(&Scenario::with_fault(fault)).ok().map(classify_failure)
}

fn classify_failure(outcome: RetryOutcome) -> Reaction {
    match outcome {
        RetryOutcome::Retried(_) => Reaction::Retried,
        RetryOutcome::Stopped(TerminationEvidence::Status { state: DeliveryStatus::Delivered, .. }) => {
            Reaction::RecordedAsDelivered
        }
        RetryOutcome::Stopped(evidence) => Reaction::NotRetried(evidence.into()),
    }
}

fn observe_disconnect(context: &CheckContext<'_>, fault: ScriptedResponse) -> Option<Reaction> {
    Some(match get_disconnect_outcome(context, fault).ok()? {
        DisconnectOutcome::Retried(_) => Reaction::Retried,
        DisconnectOutcome::LibraryRetryOnly(evidence) => Reaction::RetriedOnceImmediately(evidence.into()),
        DisconnectOutcome::NotRetried(evidence) => classify_failure(RetryOutcome::Stopped(evidence)),
    })
}

pub(super) fn observe_retry_after(run: &EvaluatedRun<'_>) -> Option<RetryAfterRule> {
    let outcome = run.get_decided_outcome(&honours_retry_after::CHECK)?;
    // The check takes the second sample only if the first is unclear.
    let measurement =
        [SECOND_SAMPLE, FIRST_SAMPLE].into_iter().find_map(|sample| measure_retry_after(&run.context, sample).ok())?;
    let requested_delay = measurement.get_requested_delay();
    let handling = match measurement.observed_delay {
        Ok(delay) if outcome == Outcome::Pass => RetryAfterHandling::Honoured(delay),
        Ok(delay) => RetryAfterHandling::RetriedEarly(delay),
        Err(evidence) => RetryAfterHandling::NotRetried(evidence.into()),
    };
    Some(RetryAfterRule { requested_delay, handling })
}
