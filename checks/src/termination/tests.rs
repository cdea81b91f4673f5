use crate::context::Requirement;
use crate::core::retries_on_429::CHECK;
use crate::history::{
    AbortReason, AttemptEndReason, CommandExit, Delivery, DeliveryId, History, InvalidationReason, RejectedRequest,
    WarpStatus,
};
use crate::testing::*;
use crate::time::TimeRange;
use crate::verdict::Outcome::{Fail, Inconclusive};

fn build_unretried_delivery() -> Delivery {
    build_delivery("429,200", &[])
}

#[test]
fn exit_is_evidence_once_the_command_waited_for_a_slow_response() {
    assert_verdict(
        &CHECK,
        &build_run([build_unretried_delivery().with_exit_code(0)]).with_command_producer(),
        Fail,
        "exited with code 0",
    );
    assert_verdict(
        &CHECK,
        &build_run([build_unretried_delivery().with_exit_code(0)]),
        Inconclusive,
        "before this probe ran",
    );
}

#[test]
fn exit_before_the_response_is_not_evidence() {
    let mut control = build_delivery("slow+400ms,200", &[]).with_first_attempt_held(0.4, AttemptEndReason::Completed);
    control.exit = Some(CommandExit { at: at(1.05), code: Some(0) });
    assert_verdict(
        &CHECK,
        &build_run([build_unretried_delivery().with_exit_code(0), control]),
        Inconclusive,
        "longest_gap",
    );
}

#[test]
fn killed_command_is_not_evidence() {
    let killed = Delivery { exit: Some(CommandExit { at: at(2.0), code: None }), ..build_unretried_delivery() };
    assert_verdict(&CHECK, &build_run([killed]).with_command_producer(), Inconclusive, "no further attempt in");
}

#[test]
fn a_status_that_was_once_followed_by_a_retry_is_never_final() {
    let retried = Delivery {
        status_samples: build_unretried_delivery().with_dead_status().status_samples,
        ..build_delivery("500,200", &[5.0])
    };
    assert_verdict(
        &CHECK,
        &build_run([build_unretried_delivery().with_dead_status(), retried]),
        Inconclusive,
        "was followed by a retry",
    );
}

#[test]
fn guarantee_requires_its_margin_and_a_later_canary() {
    let history = build_run([build_unretried_delivery(), build_canary(3.0)]).with_max_retry_interval(4.0);
    assert!(!CHECK.get_requirements(&history.clone().observed_to(6.9)).contains(&Requirement::Canary));
    assert!(CHECK.get_requirements(&history.clone().observed_to(7.1)).contains(&Requirement::Canary));
    assert_verdict(&CHECK, &history, Inconclusive, "alive");
    assert_verdict(
        &CHECK,
        &build_run([build_unretried_delivery(), build_canary(7.5)]).with_max_retry_interval(4.0),
        Fail,
        "guaranteed retry interval of 4 s",
    );
}

#[test]
fn missing_canaries_are_inconclusive() {
    let build_lost_canary = || Delivery {
        attempts: vec![],
        cancelled_at: Some(at(200.0)),
        invalidation: Some(InvalidationReason::Lost("timeout".into())),
        ..build_canary(50.0)
    };
    assert_verdict(
        &CHECK,
        &build_run([build_unretried_delivery(), build_lost_canary(), build_lost_canary()]).with_max_retry_interval(4.0),
        Inconclusive,
        "did not arrive either",
    );
}

#[test]
fn partial_request_defers_termination() {
    for terminated in [
        build_run([build_unretried_delivery(), build_canary(7.5)]).with_max_retry_interval(4.0),
        build_run([build_unretried_delivery().with_dead_status()]),
    ] {
        let history = History { partial_requests: vec![at(1.02)], ..terminated.clone() };
        assert_verdict(&CHECK, &history, Inconclusive, "the rest of a request");
        assert!(
            CHECK
                .get_requirements(&history)
                .iter()
                .any(|requirement| matches!(requirement, Requirement::Await { delivery: DeliveryId::FIRST, .. }))
        );
        assert_verdict(&CHECK, &History { partial_requests: vec![at(0.5)], ..terminated }, Fail, "not retried");
    }
}

#[test]
fn violated_guarantee_is_not_evidence() {
    let history = build_run([build_unretried_delivery(), build_delivery("500,200", &[20.0]), build_canary(50.0)])
        .with_max_retry_interval(4.0);
    assert_verdict(&CHECK, &history, Inconclusive, "does not hold");
}

#[test]
fn idle_period_excludes_contention() {
    let build_history = |canary_seconds| {
        build_run([build_unretried_delivery(), build_delivery("500", &[3.0; 10]), build_canary(canary_seconds)])
            .with_max_retry_interval(4.0)
    };
    assert_verdict(&CHECK, &build_history(20.0).observed_to(36.9), Inconclusive, "waiting for a retry");
    assert_verdict(&CHECK, &build_history(20.0), Inconclusive, "alive");
    assert_verdict(&CHECK, &build_history(37.0), Fail, "guaranteed retry interval of 4 s");
}

#[test]
fn guarantee_above_the_idle_timeout_suggests_a_longer_one() {
    assert_verdict(
        &CHECK,
        &build_run([build_unretried_delivery(), build_canary(900.0)]).with_max_retry_interval(300.0),
        Inconclusive,
        "--patience 6m54s",
    );
}

#[test]
fn schedule_bounds_the_interval_at_the_current_attempt() {
    let mut history = build_run([build_unretried_delivery(), build_canary(50.0)]);
    history.config.guarantees.schedule = Some(vec![to_human_duration(5.0), to_human_duration(300.0)]);
    assert_verdict(&CHECK, &history, Fail, "guaranteed retry interval of 5 s");
}

#[test]
fn explicit_idle_timeout_requires_a_short_control_interval() {
    let build_history = |intervals: &[f64]| {
        build_run([build_unretried_delivery(), build_delivery("500,200", intervals), build_canary(50.0)])
            .with_idle_timeout(30.0)
    };
    assert_verdict(&CHECK, &build_history(&[2.0]), Fail, "explicit `--patience`");
    assert_verdict(&CHECK, &build_history(&[11.0]), Inconclusive, "--patience 37s");
    assert_verdict(&CHECK, &build_history(&[]), Inconclusive, "too few retries");
}

#[test]
fn default_idle_timeout_is_not_evidence() {
    assert_verdict(
        &CHECK,
        &build_run([build_unretried_delivery(), build_delivery("500,200", &[1.0]), build_canary(500.0)]),
        Inconclusive,
        "[status]",
    );
}

#[test]
fn idle_period_excludes_stalls() {
    let history =
        build_run([build_unretried_delivery(), build_canary(50.0)]).with_max_retry_interval(4.0).observed_to(51.0);
    let history = History { stalls: vec![TimeRange { from: at(2.0), to: at(50.0) }].into(), ..history };
    assert_verdict(&CHECK, &history, Inconclusive, "while waiting");
}

#[test]
fn rejected_request_or_follow_up_message_is_inconclusive() {
    let rejected = vec![RejectedRequest { at: at(2.0), reason: "too large".into(), attribution: None }];
    assert_verdict(
        &CHECK,
        &History { rejected_requests: rejected, ..build_run([build_unretried_delivery().with_dead_status()]) },
        Inconclusive,
        "too large",
    );
    assert_verdict(
        &CHECK,
        &build_run([Delivery { follow_up_count: 1, ..build_unretried_delivery().with_dead_status() }]),
        Inconclusive,
        "[filter]",
    );
}

#[test]
fn aborted_run_reports_the_hint_of_its_abort_reason() {
    let history = History {
        abort_reason: Some(AbortReason::MaxTime),
        ..build_run([build_unretried_delivery()]).observed_to(5.0)
    };
    assert_verdict(&CHECK, &history, Inconclusive, "Raise `--max-time`");
}

fn build_bare_command_history(deliveries: impl IntoIterator<Item = Delivery>) -> History {
    let mut history = build_run(deliveries).with_command_producer();
    history.config.is_bare_command = true;
    history
}

#[test]
fn bare_command_exit_is_evidence_after_a_retry_and_a_reported_failure() {
    let retried = || build_delivery("500,200", &[1.0]).with_exit_code(0);
    let history = build_bare_command_history([
        build_unretried_delivery().with_exit_code(0),
        retried(),
        build_delivery("reset", &[]).with_exit_code(56),
    ]);
    assert_verdict(&CHECK, &history, Fail, "exited with code 0");
    assert_verdict(
        &CHECK,
        &build_bare_command_history([build_unretried_delivery().with_exit_code(1), retried()]),
        Fail,
        "with code 1",
    );
}

#[test]
fn bare_command_that_may_spool_its_failures_is_inconclusive() {
    let without_retries = [
        build_unretried_delivery().with_exit_code(1),
        build_delivery("500,200", &[]).with_exit_code(1),
        build_delivery("reset", &[]).with_exit_code(1),
    ];
    let always_successful = [
        build_unretried_delivery().with_exit_code(0),
        build_delivery("500,200", &[1.0]).with_exit_code(0),
        build_delivery("reset", &[]).with_exit_code(0),
    ];
    for deliveries in [without_retries, always_successful] {
        let history = build_bare_command_history(deliveries.into_iter().chain([build_canary(500.0)]));
        assert_verdict(&CHECK, &history, Inconclusive, "--delivers");
        assert_verdict(&CHECK, &history.clone().with_idle_timeout(30.0), Inconclusive, "--delivers");
        assert_verdict(&CHECK, &History { warp: Some(WarpStatus::default()), ..history }, Inconclusive, "--delivers");
    }
}

#[test]
fn canaries_whose_trigger_failed_name_the_step() {
    let failed = || Delivery {
        attempts: vec![],
        cancelled_at: Some(at(200.0)),
        invalidation: Some(InvalidationReason::StepFailed("[[trigger]] at line 9 got 401".into())),
        ..build_canary(50.0)
    };
    let history = build_run([build_unretried_delivery(), failed(), failed()]).with_max_retry_interval(4.0);
    assert_verdict(&CHECK, &history, Inconclusive, "[[trigger]] at line 9 got 401");
}
