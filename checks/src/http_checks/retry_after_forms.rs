//! Whether `Retry-After` is honoured as a date, and ignored when it is invalid.

use std::time::Duration;

use super::assertions::expect_retry;
use crate::check::Check;
use crate::context::{CheckContext, RetryOutcome};
use crate::core::honours_retry_after::{
    DELAY_TOLERANCE, FIRST_SAMPLE, RetryAfterMeasurement, get_baseline_limit, measure_retry_after,
};
use crate::merge_verdicts::merge_verdicts;
use crate::scenario::{ResponseVariant, Scenario, ScriptedResponse};
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "retry-after-forms",
    title: "Retry-After works as a date, and an invalid value is ignored",
    probe: "A 429 and a 503 are each sent with Retry-After in seconds, as a date, as a past date and with an invalid \
            value.",
    rule: &[
        (Outcome::Pass, "a date is honoured wherever seconds are, and the others are retried"),
        (Outcome::Fail, "seconds are honoured and a date is not, or an invalid value or a past date stops the retry"),
        (Outcome::NotApplicable, "the producer honours seconds on neither status, and retries after an invalid value"),
    ],
    basis: "RFC 9110 section 10.2.3 for the two forms; good practice for invalid values",
    advice: "Parse Retry-After as seconds or as an HTTP date. If it is neither, or has passed, follow the usual schedule.",
    evaluate,
};

const STATUSES: [u16; 2] = [429, 503];

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let measurement = context.query_without_evidence(|context| measure_retry_after(context, FIRST_SAMPLE));
    let (mut parts, mut date_results, mut is_any_status_retried) = (Vec::new(), Vec::new(), false);
    for status in STATUSES {
        match context.query_without_evidence(|context| {
            context.get_first_retry_outcome(&Scenario::with_fault(ScriptedResponse::Status(status)))
        }) {
            Ok(RetryOutcome::Retried(_)) => {
                is_any_status_retried = true;
                for (variant, form) in [
                    (ResponseVariant::PastDate, "a past date"),
                    (ResponseVariant::InvalidRetryAfter, "an invalid value"),
                ] {
                    parts.push(expect_retry(
                        context,
                        ScriptedResponse::Variant(status, variant),
                        &format!("a {status} with {form} in Retry-After"),
                    ));
                }
            }
            Ok(RetryOutcome::Stopped(_)) => {}
            Err(inconclusive) => parts.push(Err(inconclusive)),
        }
        date_results.push(
            measurement
                .as_ref()
                .map_err(Clone::clone)
                .and_then(|measurement| evaluate_date_form(context, status, measurement)),
        );
    }
    let is_untested = |date: &EvaluationResult| date.as_ref().is_ok_and(|date| date.outcome == Outcome::NotApplicable);
    let is_every_date_untested = date_results.iter().all(is_untested);
    let summary = if is_any_status_retried {
        "a date is honoured, and an invalid value or a past date is retried"
    } else {
        "a date is honoured"
    };
    Ok(match merge_verdicts(parts.into_iter().chain(date_results), summary)? {
        verdict if verdict.outcome == Outcome::Fail || !is_every_date_untested => verdict,
        _ if is_any_status_retried => {
            Verdict::not_applicable("the producer does not honour Retry-After in seconds, so no date was tried")
        }
        _ => Verdict::not_applicable("the producer retries neither a 429 nor a 503"),
    })
}

fn evaluate_date_form(
    context: &CheckContext<'_>,
    status: u16,
    measurement: &RetryAfterMeasurement,
) -> EvaluationResult {
    let get_outcome =
        |response| context.get_retry_outcome(context.get_timed_deliveries(&Scenario::with_fault(response), 1)?[0], 0);
    let is_honoured = |delay: Duration| delay + DELAY_TOLERANCE >= measurement.get_requested_delay();
    let in_seconds = context
        .query_without_evidence(|_| get_outcome(ScriptedResponse::RetryAfter(status, measurement.requested_seconds)))?;
    if !matches!(in_seconds, RetryOutcome::Retried(delay) if is_honoured(delay)) {
        return Ok(Verdict::not_applicable(format!("seconds are not honoured on a {status}, so no date was tried")));
    }
    let baseline_limit = get_baseline_limit(context.history, measurement.baseline_interval.unwrap_or_default());
    let subject = format!("a {status} with a date {} away", DisplayDuration(measurement.get_requested_delay()));
    match get_outcome(ScriptedResponse::RetryAtDate(status, measurement.requested_seconds))? {
        RetryOutcome::Stopped(evidence) => {
            Ok(Verdict::fail(format!("{subject} is not retried")).with_evidence(evidence))
        }
        RetryOutcome::Retried(_) if is_honoured(baseline_limit) => Err(Inconclusive::new(
            "the baseline retry intervals vary too much to decide",
            "Run this check again, alone.",
        )),
        RetryOutcome::Retried(delay) if is_honoured(delay) => Ok(Verdict::pass(format!("{subject} is honoured"))),
        RetryOutcome::Retried(delay) if delay <= baseline_limit => Ok(Verdict::fail(format!(
            "{subject} is retried after {}, though seconds are honoured",
            DisplayDuration(delay)
        ))),
        RetryOutcome::Retried(delay) => Err(Inconclusive::new(
            format!(
                "{subject} was retried after {}: later than the baseline, but before the date",
                DisplayDuration(delay)
            ),
            "Check that the producer's clock agrees with this machine's, and run this check again.",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Delivery, History};
    use crate::testing::*;

    /// Builds a correct producer's history, in which `replacement` replaces the delivery of the same scenario.
    fn build_history_with(replacement: Delivery) -> History {
        let forms =
            [("", 1.0), ("", 1.0), ("", 1.0), ("+3s", 3.0), ("+date+3s", 3.5), ("+past-date", 0.0), ("+junk", 1.0)];
        let all = STATUSES
            .into_iter()
            .flat_map(|code| forms.map(|(form, interval)| build_delivery(&format!("{code}{form},200"), &[interval])));
        build_run(all.filter(|delivery| delivery.scenario != replacement.scenario).chain([replacement.clone()]))
    }

    #[test]
    fn date_outcome_depends_on_the_observed_delay() {
        let build_history = |interval| build_history_with(build_delivery("503+date+3s,200", &[interval]));
        assert_verdict(&CHECK, &build_history(3.1), Outcome::Pass, "a date is honoured");
        assert_verdict(&CHECK, &build_history(1.0), Outcome::Fail, "a 503 with a date 3 s away is retried after 1 s");
        assert_verdict(&CHECK, &build_history(2.2), Outcome::Inconclusive, "clock");
    }

    #[test]
    fn date_is_not_tested_if_seconds_are_ignored() {
        assert_verdict(
            &CHECK,
            &build_history_with(build_delivery("503+3s,200", &[1.0])),
            Outcome::Pass,
            "no date was tried",
        );
    }

    #[test]
    fn fails_when_a_form_stops_the_retry() {
        for script in ["429+junk,200", "503+past-date,200", "429+date+3s,200"] {
            assert_verdict(
                &CHECK,
                &build_history_with(build_delivery(script, &[]).with_dead_status()),
                Outcome::Fail,
                "is not retried",
            );
        }
    }

    #[test]
    fn does_not_apply_when_neither_status_is_retried() {
        let responses = ["429", "429", "429", "429+3s", "503", "503+3s"];
        let history =
            build_run(responses.map(|response| build_delivery(&format!("{response},200"), &[]).with_dead_status()));
        assert_verdict(&CHECK, &history, Outcome::NotApplicable, "neither");
    }

    #[test]
    fn does_not_apply_when_seconds_are_ignored_on_both_statuses() {
        let mut history = build_history_with(build_delivery("503+3s,200", &[1.0]));
        history.deliveries.insert(0, build_delivery("429+3s,200", &[1.0]));
        assert_verdict(&CHECK, &history, Outcome::NotApplicable, "does not honour Retry-After in seconds");
    }
}
