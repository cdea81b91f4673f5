//! Whether a clean close is retried. HTTP libraries report it with a different error from a reset.

use crate::check::Check;
use crate::context::{CheckContext, RetryOutcome};
use crate::core::retries_on_reset::{DisconnectOutcome, get_disconnect_outcome};
use crate::merge_verdicts::merge_verdicts;
use crate::scenario::{ResponseVariant, Scenario, Script, ScriptedResponse};
use crate::verdict::{EvaluationResult, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "retries-on-close",
    title: "A connection that is closed without a response is retried",
    probe: "A request is read and its connection closed, twice in a row. Another gets a 500 on a connection that \
            stays open, which is closed when the retry arrives.",
    rule: &[
        (Outcome::Pass, "both are retried, or no connection is reused"),
        (Outcome::Warn, "only the HTTP library's one immediate retry arrives"),
        (Outcome::Fail, "either is not retried, or a 500 is retried only if its connection is closed"),
    ],
    basis: "Standard Webhooks, \"Delivery success and failure\"; RFC 9112 section 9.3.1 has a client expect such a \
            close",
    advice: "Treat every transport error as a failed attempt, an unexpected end of input too.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let fresh = get_disconnect_outcome(context, ScriptedResponse::Close).map(|outcome| match outcome {
        DisconnectOutcome::Retried(_) => Verdict::pass("a close without a response is retried"),
        DisconnectOutcome::LibraryRetryOnly(evidence) => {
            Verdict::warn("a close gets one immediate retry, as HTTP libraries make, but no scheduled retry")
                .with_evidence(evidence)
        }
        DisconnectOutcome::NotRetried(evidence) => {
            Verdict::fail("a close without a response is not retried").with_evidence(evidence)
        }
    });
    merge_verdicts([fresh, evaluate_keep_alive_close(context)], "a close without a response is retried")
}

fn evaluate_keep_alive_close(context: &CheckContext<'_>) -> EvaluationResult {
    let skip = |reason: &str| Ok(Verdict::not_applicable(format!("no kept-alive connection was closed, as {reason}")));
    if context.history.uses_http2() {
        return Ok(Verdict::not_applicable("over HTTP/2, every connection that was closed had been kept alive"));
    }
    let delivery = context.get_delivery(&Scenario::plain(Script::with_faults([
        ScriptedResponse::Variant(500, ResponseVariant::KeepAlive),
        ScriptedResponse::Close,
    ])))?;
    if let RetryOutcome::Stopped(evidence) = context.get_retry_outcome(delivery, 0)? {
        let RetryOutcome::Retried(_) = context.get_first_retry_outcome(&Scenario::one_500())? else {
            return skip("the producer does not retry a 500");
        };
        return Ok(Verdict::fail("a 500 is retried if its connection is closed, but not if it is kept alive")
            .with_evidence(evidence)
            .with_advice("Read or discard the body of every response, so that its connection returns to the pool."));
    }
    if !delivery.iter_requests().nth(1).is_some_and(|retry| retry.is_connection_reused) {
        return skip("the retry arrived on a new one");
    }
    let RetryOutcome::Stopped(evidence) = context.get_retry_outcome(delivery, 1)? else {
        return Ok(Verdict::pass("the close of a kept-alive connection is retried"));
    };
    // The producer may have reached its attempt limit.
    let control = context.get_delivery(&Scenario::with_failures(2))?;
    Ok(match context.get_retry_outcome(control, 0)? {
        RetryOutcome::Retried(_) if matches!(context.get_retry_outcome(control, 1)?, RetryOutcome::Retried(_)) => {
            Verdict::fail("the close of a kept-alive connection is not retried").with_evidence(evidence)
        }
        _ => Verdict::not_applicable(
            "the producer makes no third attempt, so the close of a kept-alive connection can't be tested",
        ),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::Delivery;
    use crate::request::RawRequest;
    use crate::request::fixtures::*;
    use crate::testing::*;

    fn build_keep_alive_delivery(intervals: &[f64], is_connection_reused: bool) -> Delivery {
        let requests = [false, is_connection_reused]
            .map(|is_connection_reused| analyze(&RawRequest { is_connection_reused, ..build_post(&[], "{}") }));
        build_delivery("500+keep-alive,close,200", intervals).with_requests(requests)
    }

    #[test]
    fn passes_when_both_are_retried_or_nothing_is_reused() {
        let build_history =
            |keep_alive_delivery| build_run([build_delivery("close,close,200", &[1.0]), keep_alive_delivery]);
        assert_verdict(
            &CHECK,
            &build_history(build_keep_alive_delivery(&[1.0, 0.0], true)),
            Outcome::Pass,
            "is retried",
        );
        assert_verdict(
            &CHECK,
            &build_history(build_keep_alive_delivery(&[1.0], false)),
            Outcome::Pass,
            "arrived on a new one",
        );
    }

    #[test]
    fn fails_only_with_termination_evidence() {
        let build_history = |fresh| build_run([fresh, build_keep_alive_delivery(&[1.0, 2.0], true)]);
        assert_verdict(
            &CHECK,
            &build_history(build_delivery("close,close,200", &[]).with_dead_status()),
            Outcome::Fail,
            "is not retried",
        );
        assert_verdict(
            &CHECK,
            &build_history(build_delivery("close,close,200", &[])),
            Outcome::Inconclusive,
            "longest_gap",
        );
    }

    #[test]
    fn a_kept_alive_close_fails_only_if_attempts_were_left() {
        let build_history = |control| {
            build_run([
                build_delivery("close,close,200", &[1.0]),
                build_keep_alive_delivery(&[1.0], true).with_dead_status(),
                control,
            ])
        };
        assert_verdict(&CHECK, &build_history(build_delivery("500,500,200", &[1.0, 2.0])), Outcome::Fail, "kept-alive");
        assert_verdict(
            &CHECK,
            &build_history(build_delivery("500,500,200", &[1.0]).with_dead_status()),
            Outcome::Pass,
            "no third attempt",
        );
    }

    #[test]
    fn retry_that_is_missing_only_after_keep_alive_fails() {
        let build_history = |control| {
            build_run([
                build_delivery("close,close,200", &[1.0]),
                build_keep_alive_delivery(&[], false).with_dead_status(),
                control,
            ])
        };
        assert_verdict(
            &CHECK,
            &build_history(build_delivery("500,200", &[1.0])),
            Outcome::Fail,
            "not if it is kept alive",
        );
        assert_verdict(
            &CHECK,
            &build_history(build_delivery("500,200", &[]).with_dead_status()),
            Outcome::Pass,
            "does not retry a 500",
        );
    }

    #[test]
    fn single_immediate_retry_warns() {
        let control = build_delivery("500,500,200", &[1.0, 2.0]);
        let history = build_run([
            build_delivery("close,close,200", &[0.001]).with_dead_status(),
            build_keep_alive_delivery(&[1.0], false),
            control,
        ]);
        assert_verdict(&CHECK, &history, Outcome::Warn, "one immediate retry");
    }
}
