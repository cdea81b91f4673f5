//! Decides whether the exit of a command shows that no further attempt will arrive.

use std::time::Duration;

use crate::context::CheckContext;
use crate::history::{Delivery, History};
use crate::scenario::{Scenario, Script, ScriptedResponse};
use crate::setting::Setting;
use crate::time::TimeRange;
use crate::verdict::Inconclusive;

/// How long the response to the control event is delayed.
const RESPONSE_DELAY: Duration = Duration::from_millis(400);
/// An exit and the close of its socket are observed separately, in either order.
const EXIT_TOLERANCE: Duration = Duration::from_millis(200);

/// Whether the command makes every attempt itself, and hands nothing to a daemon or a spool directory.
pub(super) fn is_exit_final(context: &CheckContext<'_>) -> Result<bool, Inconclusive> {
    context.query_without_evidence(|context| {
        let is_sender = waits_for_responses(context);
        // `delivers = true` is a declaration. A bare `-- COMMAND` declares nothing.
        let owns_retries = if context.history.config.is_bare_command { owns_retries(context) } else { Ok(true) };
        Ok(is_sender? && owns_retries?)
    })
}

/// Explains why the warp gives no evidence for a delivery whose command has exited while [`is_exit_final`] is false.
pub(super) fn describe_non_final_exit(history: &History) -> Inconclusive {
    if history.config.is_bare_command && !history.iter_probes().any(outlives_command) {
        Inconclusive::new(
            "the command was not seen both to retry and to report a failure in its exit code, so another \
                 process may retry",
            "If the command makes every attempt itself, add `--delivers`. Otherwise write a target file that starts \
             the retrying process as a `[[process]]`, with `longest_gap` under `[promises]`.",
        )
        .with_setting(Setting::Delivers)
    } else {
        Inconclusive::new(
            "requests continue after the command has exited, so another process sends them",
            "Write a target file that starts that process as a `[[process]]`, with `longest_gap` under \
                 `[promises]`.",
        )
    }
}

/// A client of a daemon may still be running when the request arrives, but it does not wait for a slow response.
fn waits_for_responses(context: &CheckContext<'_>) -> Result<bool, Inconclusive> {
    let control = context.get_delivery(&Scenario::with_fault(ScriptedResponse::Slow(RESPONSE_DELAY)))?;
    if control.attempts.iter().all(|attempt| attempt.end.is_none()) {
        return Err(context.wait_for(control, "the command to receive a slow response"));
    }
    let history = context.history;
    let is_orphaned = |delivery: &Delivery| {
        get_time_after_exit(delivery).is_some_and(|range| history.get_unstalled_duration(range) > EXIT_TOLERANCE)
    };
    Ok(!history.iter_probes().any(is_orphaned))
}

fn outlives_command(delivery: &Delivery) -> bool {
    get_time_after_exit(delivery).is_some_and(|range| range.length() > EXIT_TOLERANCE)
}

/// From the command's exit to the last activity of its delivery.
fn get_time_after_exit(delivery: &Delivery) -> Option<TimeRange> {
    let (exit, last) = delivery.exit.zip(delivery.attempts.last())?;
    Some(TimeRange {
        from: exit.at,
        to: if last.response.is_success() { last.get_last_activity() } else { last.arrived_at },
    })
}

/// A command that spools its failures makes no retry itself, or exits as it does after a success.
fn owns_retries(context: &CheckContext<'_>) -> Result<bool, Inconclusive> {
    let is_retried = |delivery: &Delivery| match &delivery.attempts[..] {
        [first, retry, ..] => {
            first.response.is_error_status() && delivery.exit.is_none_or(|exit| exit.at >= retry.arrived_at)
        }
        _ => false,
    };
    let reports_failure = |delivery: &Delivery| {
        let is_unacknowledged = !delivery.attempts.is_empty() && !delivery.is_acknowledged();
        is_unacknowledged && delivery.exit.and_then(|exit| exit.code).is_some_and(|code| code != 0)
    };
    Ok(find_or_probe(context, &Scenario::one_500(), is_retried)?
        && find_or_probe(context, &Scenario::plain(Script::repeat(ScriptedResponse::Reset)), reports_failure)?)
}

/// Whether any delivery satisfies `predicate`. If none does yet, `scenario` is run until its command exits.
fn find_or_probe(
    context: &CheckContext<'_>,
    scenario: &Scenario,
    predicate: impl Fn(&Delivery) -> bool,
) -> Result<bool, Inconclusive> {
    let history = context.history;
    if history.iter_probes().any(predicate) {
        return Ok(true);
    }
    let control = context.get_delivery(scenario)?;
    let is_running = control.exit.is_none() && control.cancelled_at.is_none();
    if is_running && history.get_observed_duration(control, control.triggered_at) < history.config.idle_timeout.duration
    {
        return Err(context.wait_for(control, "the command to retry or exit"));
    }
    Ok(false)
}
