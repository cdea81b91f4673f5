//! Whether the producer's timeout covers the response body too.

use std::time::Duration;

use crate::check::Check;
use crate::context::{CheckContext, Requirement};
use crate::core::retries_on_timeout::build_hang_scenario;
use crate::history::{AttemptEndReason, Delivery, DeliveryStatus, History};
use crate::merge_verdicts::merge_verdicts;
use crate::scenario::{Scenario, ScriptedResponse};
use crate::setting::Setting;
use crate::time::{DisplayDuration, TimeRange};
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "stalled-body-times-out",
    title: "A response whose body never ends times out",
    probe: "The producer's timeout is the longer of `timeout` and that observed on a request with no response. Then \
            a 200 head is followed by no more data, and a 200 and a 500 head by four bytes in each timeout.",
    rule: &[
        (Outcome::Pass, "the producer closes the connection, records a result, or retries the 500"),
        (Outcome::Fail, "the producer keeps the connection open for 2.5 times its timeout, plus 1 s"),
        (Outcome::Inconclusive, "the producer's timeout is unknown"),
    ],
    basis: "good practice; Standard Webhooks, \"Request timeouts\", recommends a timeout but does not mention the body",
    advice: "Put one deadline over the whole exchange. A limit on each read, or one that ends with the head, is not enough.",
    evaluate,
};

const BYTES_PER_TIMEOUT: u32 = 4;

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let timeout = get_producer_timeout(context)?;
    // Reuse the byte interval of an existing probe, so that the scenario does not change later.
    let existing_interval =
        context.history.deliveries.iter().find_map(|delivery| match delivery.scenario.script.get_response(0) {
            ScriptedResponse::Drip(_, byte_interval) => Some(byte_interval),
            _ => None,
        });
    let byte_interval =
        existing_interval.unwrap_or(Duration::from_millis((timeout / BYTES_PER_TIMEOUT).as_millis().max(10) as u64));
    let probes = [
        (ScriptedResponse::Stall, "a stalled 200"),
        (ScriptedResponse::Drip(200, byte_interval), "a dripping 200"),
        (ScriptedResponse::Drip(500, byte_interval), "a dripping 500"),
    ];
    let parts = probes.map(|(response, name)| evaluate_body_timeout(context, response, name, timeout));
    merge_verdicts(
        parts,
        format!(
            "the producer times out on stalled and dripping responses; its timeout is {}",
            DisplayDuration(timeout)
        ),
    )
}

/// Returns the longer of the guaranteed and the observed timeout.
fn get_producer_timeout(context: &CheckContext<'_>) -> Result<Duration, Inconclusive> {
    let (history, hanging) = (context.history, context.get_delivery(&build_hang_scenario())?);
    let guaranteed = history.config.guarantees.timeout.map(|timeout| timeout.0);
    let limit = guaranteed.map_or(Duration::MAX, |guaranteed| history.add_margin(guaranteed));
    match (AttemptState::from_delivery(history, hanging), guaranteed) {
        (AttemptState::Ended(open_duration), _) => Ok(open_duration.max(guaranteed.unwrap_or_default())),
        (AttemptState::Open(open_duration), _)
            if open_duration <= limit.min(history.config.idle_timeout.duration) && hanging.cancelled_at.is_none() =>
        {
            // A canary shows whether a hanging request blocks others, which decides whether the probes can run
            // concurrently.
            if !history.config.is_manual
                && history.iter_scenario(&Scenario::canary()).all(|canary| canary.triggered_at <= hanging.triggered_at)
            {
                context.add_requirement(Requirement::Canary);
            }
            Err(context.wait_for(hanging, "the sender to time out"))
        }
        (_, Some(guaranteed)) => Ok(guaranteed),
        (_, None) => Err(Inconclusive::new(
            "the producer was not observed to time out, so there is nothing to compare with",
            "Add the `timeout` from the producer's documentation under `[promises]`.",
        )
        .with_setting(Setting::Timeout)
        .with_warp_hint(history)),
    }
}

fn evaluate_body_timeout(
    context: &CheckContext<'_>,
    response: ScriptedResponse,
    name: &str,
    timeout: Duration,
) -> EvaluationResult {
    let (history, delivery) = (context.history, context.get_delivery(&Scenario::with_fault(response))?);
    let limit = history.add_margin(timeout * 2).mul_f64(1.0 + history.get_warp_error());
    match AttemptState::from_delivery(history, delivery) {
        AttemptState::Open(open_duration) | AttemptState::Ended(open_duration) if open_duration > limit => {
            Ok(Verdict::fail(format!(
                "the producer kept {name} open for {}, though its timeout is {}",
                DisplayDuration(open_duration),
                DisplayDuration(timeout)
            )))
        }
        AttemptState::Ended(_) => Ok(Verdict::pass(format!("the producer times out on {name}"))),
        AttemptState::Open(open_duration) if open_duration <= history.config.idle_timeout.duration => {
            Err(context.wait_for(delivery, "the sender to close the connection"))
        }
        AttemptState::Open(open_duration) => Err(Inconclusive::from_long_wait(
            format!(
                "the producer still had {name} open after {}, which is not yet far past its timeout",
                DisplayDuration(open_duration)
            ),
            "Wait for that",
            limit.mul_f64(1.1),
        )
        .with_warp_hint(history)),
        AttemptState::Unobservable => Err(Inconclusive::new(
            "the producer half-closes the connection after the request, so its full close can't be seen",
            "Add a `[status]` step, so that the producer's delivery status can be read.",
        )),
    }
}

/// The state of a first attempt, with the time for which the sender kept it open.
enum AttemptState {
    Open(Duration),
    Ended(Duration),
    Unobservable,
}

impl AttemptState {
    /// A sender that reads only the head may leave the socket to its garbage collector, so a final status also ends the
    /// attempt, as does the retry of a failure. The retry of a 200 that is still open only shows that a lease expired.
    fn from_delivery(history: &History, delivery: &Delivery) -> Self {
        let Some(first) = delivery.attempts.first() else { return Self::Unobservable };
        let closed_at = first.end.filter(|end| end.reason == AttemptEndReason::SenderClosed).map(|end| end.at);
        let retried_at = delivery.attempts.get(1).map(|retry| retry.arrived_at);
        let is_during_first_attempt = |at| at > first.arrived_at && retried_at.is_none_or(|retried_at| at < retried_at);
        let mut samples = delivery.status_samples.iter().filter(|sample| is_during_first_attempt(sample.responded_at));
        let retried_at =
            retried_at.filter(|_| !matches!(first.response, ScriptedResponse::Stall | ScriptedResponse::Drip(200, _)));
        let final_sample =
            samples.find(|sample| matches!(sample.status, DeliveryStatus::Delivered | DeliveryStatus::Dead));
        let ended_at =
            [closed_at, retried_at, final_sample.map(|sample| sample.requested_at)].into_iter().flatten().min();
        match (ended_at, first.end.map(|end| end.reason)) {
            (Some(to), _) => Self::Ended(history.get_unstalled_duration(TimeRange { from: first.arrived_at, to })),
            (None, Some(AttemptEndReason::SenderHalfClosed)) => Self::Unobservable,
            (None, _) => Self::Open(history.get_observed_duration(delivery, first.arrived_at)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn build_closed_delivery(response: &str, open_seconds: f64) -> Delivery {
        build_delivery(&format!("{response},200"), &[])
            .with_first_attempt_held(open_seconds, AttemptEndReason::SenderClosed)
    }

    fn build_open_delivery(response: &str) -> Delivery {
        let mut delivery = build_delivery(&format!("{response},200"), &[]);
        delivery.attempts[0].end = None;
        delivery
    }

    fn build_history(drip: Delivery) -> History {
        build_run([
            build_closed_delivery("hang", 4.0),
            build_closed_delivery("stall", 4.0),
            build_closed_delivery("500+drip+1s", 0.0),
            drip,
        ])
    }

    #[test]
    fn close_or_final_status_passes() {
        assert_verdict(
            &CHECK,
            &build_history(build_closed_delivery("200+drip+1s", 8.0)),
            Outcome::Pass,
            "its timeout is 4 s",
        );
        assert_verdict(
            &CHECK,
            &build_history(build_open_delivery("200+drip+1s").with_status(DeliveryStatus::Delivered)),
            Outcome::Pass,
            "",
        );
    }

    #[test]
    fn fails_only_past_twice_the_timeout_plus_margin() {
        assert_verdict(
            &CHECK,
            &build_history(build_open_delivery("200+drip+1s")).observed_to(11.0),
            Outcome::Inconclusive,
            "to close the connection",
        );
        assert_verdict(
            &CHECK,
            &build_history(build_open_delivery("200+drip+1s")).observed_to(13.0),
            Outcome::Fail,
            "a dripping 200 open for 12 s",
        );
    }

    #[test]
    fn retry_while_the_200_is_open_fails() {
        let mut delivery = build_delivery("200+drip+1s,200", &[8.0]).with_status(DeliveryStatus::Delivered);
        delivery.attempts[0].end = None;
        assert_verdict(&CHECK, &build_history(delivery), Outcome::Fail, "a dripping 200 open");
    }

    #[test]
    fn timeout_guarantee_is_used_if_no_timeout_is_observed() {
        let mut history = build_run([build_open_delivery("hang"), build_open_delivery("stall")]);
        assert_verdict(&CHECK, &history, Outcome::Inconclusive, "`timeout`");
        history.config.guarantees.timeout = Some(to_human_duration(4.0));
        assert_verdict(&CHECK, &history, Outcome::Fail, "a stalled 200");
    }

    #[test]
    fn half_close_is_inconclusive() {
        let history = build_history(
            build_delivery("200+drip+1s,200", &[]).with_first_attempt_held(0.0, AttemptEndReason::SenderHalfClosed),
        );
        assert_verdict(&CHECK, &history, Outcome::Inconclusive, "can't be seen");
    }
}
