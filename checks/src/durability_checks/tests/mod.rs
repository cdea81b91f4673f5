mod fake_engine;

use fake_engine::{FakeEngine, LIFE, Reaction};

use super::{
    exclusive_claim, no_loss_on_crash, no_loss_on_database_outage, no_loss_on_disconnect, stale_worker_is_fenced,
};
use crate::check::Check;
use crate::history::{DeliveryStatus, ProcessId, ProcessRestart};
use crate::testing::{at, to_human_duration};
use crate::verdict::Outcome;

const CRASH: &Check = &no_loss_on_crash::CHECK;
const DISCONNECT: &Check = &no_loss_on_disconnect::CHECK;
const OUTAGE: &Check = &no_loss_on_database_outage::CHECK;
const CLAIM: &Check = &exclusive_claim::CHECK;
const STALE: &Check = &stale_worker_is_fenced::CHECK;

const ALL_POINTS: &str = "before INSERT event 0, after INSERT event 0, before INSERT delivery 0, \
    after INSERT delivery 0, before claim 0, after claim 0, before response, before reschedule 1, \
    after reschedule 1, before claim 1, after claim 1, before complete 2, after complete 2, after response";

fn create_correct_engine() -> FakeEngine {
    FakeEngine::new(|_| Reaction::Recovers(0.0))
}

#[track_caller]
fn assert_outcome(engine: &mut FakeEngine, check: &Check, outcome: Outcome, expected_text: &str) {
    let verdict = engine.run(check);
    let text =
        format!("{}\n{}\n{}", verdict.summary, verdict.evidence.join("\n"), verdict.advice.as_deref().unwrap_or(""));
    assert!(verdict.outcome == outcome && text.contains(expected_text), "{}: {verdict:#?}", check.id);
}

#[test]
fn both_sides_of_each_statement_and_of_the_response_are_tested() {
    for check in [CRASH, DISCONNECT] {
        let mut engine = create_correct_engine();
        assert_outcome(&mut engine, check, Outcome::Pass, "14 fault points tested, 0 not reached");
        assert_eq!(engine.fault_points.join(", "), ALL_POINTS);
    }
}

#[test]
fn heartbeats_and_maintenance_add_no_point() {
    let mut engine = create_correct_engine();
    engine.noise = |trace_number| {
        let heartbeats = [(0, "heartbeat"), (1, "heartbeat"), (1, "heartbeat")];
        heartbeats.into_iter().chain((trace_number == 1).then_some((1, "vacuum"))).collect()
    };
    engine.run(CRASH);
    assert_eq!(engine.fault_points.join(", "), ALL_POINTS);
}

#[test]
fn polling_loop_while_the_event_is_pending_adds_one_statement() {
    let mut engine = create_correct_engine();
    engine.noise = |trace_number| {
        [vec![(0, "next due time"); trace_number.min(1)], vec![(1, "next due time"); trace_number]].concat()
    };
    assert_outcome(&mut engine, CRASH, Outcome::Pass, "16 fault points tested");
}

#[test]
fn without_a_database_only_the_receivers_points_are_tested() {
    let mut engine = create_correct_engine();
    engine.history.database = None;
    assert_outcome(&mut engine, CRASH, Outcome::Pass, "only the receiver's points");
    assert_eq!(engine.fault_points, ["before response", "after response"]);
    for check in [DISCONNECT, OUTAGE, CLAIM] {
        assert_outcome(&mut engine, check, Outcome::NotApplicable, "`[database]`");
    }
}

#[test]
fn producer_with_no_statement_of_its_own_is_inconclusive() {
    let mut engine = create_correct_engine();
    engine.noise = |trace_number| if trace_number == 0 { LIFE.to_vec() } else { Vec::new() };
    assert_outcome(&mut engine, CRASH, Outcome::Inconclusive, "{{database.url}}");
}

#[test]
fn loss_is_confirmed_and_shows_the_fault_between_two_statements() {
    let verdict = FakeEngine::with_defect("after INSERT event 0", Reaction::Loses).run(CRASH);
    assert_eq!(verdict.summary, "an accepted event was lost in a crash after `INSERT event` (step 1)");
    assert_eq!(
        verdict.evidence[..5],
        [
            "point 2, event 1: no attempt",
            "repetition 1 of point 2, event 1: no attempt",
            "step 1: INSERT event",
            "FAULT: the statement had run, and its response was withheld; a was killed, and started again",
            "step 2 (next, without the fault): INSERT delivery",
        ]
    );
    assert!(
        verdict.evidence[5].ends_with("8.50 s exceeded the guaranteed retry interval of 2 s and a lease of 4 s"),
        "{verdict:#?}"
    );
    assert_eq!(verdict.outcome, Outcome::Fail);
}

#[test]
fn loss_that_does_not_repeat_is_inconclusive() {
    let mut is_first = true;
    let mut engine =
        FakeEngine::new(move |_| if std::mem::take(&mut is_first) { Reaction::Loses } else { Reaction::Recovers(0.0) });
    assert_outcome(&mut engine, CRASH, Outcome::Inconclusive, "did not repeat");
}

#[test]
fn event_whose_trigger_failed_is_no_loss() {
    assert_outcome(
        &mut FakeEngine::with_defect("before INSERT event 0", Reaction::RejectsTrigger),
        CRASH,
        Outcome::Pass,
        "14 fault",
    );
}

#[test]
fn redelivery_within_the_lease_is_no_loss() {
    assert_outcome(
        &mut FakeEngine::with_defect("after claim 0", Reaction::Recovers(6.0)),
        CRASH,
        Outcome::Pass,
        "14 fault",
    );
}

#[test]
fn events_wait_for_a_long_lease_together() {
    let create_engine = |reaction| {
        let mut engine =
            FakeEngine::new(move |name| if name == "after claim 1" { reaction } else { Reaction::Recovers(100.0) });
        engine.history.config.guarantees.lease = Some(to_human_duration(100.0));
        engine
    };
    let mut engine = create_engine(Reaction::Recovers(100.0));
    assert_outcome(&mut engine, CRASH, Outcome::Pass, "14 fault");
    assert!(engine.history.observed_until.elapsed().as_secs() < 300);
    assert_outcome(&mut create_engine(Reaction::Loses), CRASH, Outcome::Fail, "after `claim` (step 6)");
}

#[test]
fn event_that_a_later_restart_released_is_tested_again() {
    let mut is_first = true;
    let mut engine = FakeEngine::new(move |name| match name {
        "before reschedule 1" if std::mem::take(&mut is_first) => Reaction::Recovers(100.0),
        "before reschedule 1" => Reaction::Loses,
        _ => Reaction::Recovers(0.0),
    });
    engine.history.config.guarantees.lease = Some(to_human_duration(100.0));
    engine.history.restarts.push(ProcessRestart { process: ProcessId(0), at: at(60.0), was_killed: false });
    assert_outcome(&mut engine, DISCONNECT, Outcome::Fail, "before `reschedule`");
}

#[test]
fn silence_is_no_loss_while_the_lease_is_unknown_or_longer_than_the_idle_timeout() {
    for (lease, hint) in [(None, "Add `lease`"), (Some(to_human_duration(600.0)), "--patience 10m")] {
        let mut engine = FakeEngine::with_defect("before INSERT event 0", Reaction::Loses);
        engine.history.config.guarantees.lease = lease;
        assert_outcome(&mut engine, CRASH, Outcome::Inconclusive, hint);
    }
}

#[test]
fn dead_letter_with_retries_left_fails() {
    let mut engine = FakeEngine::with_defect("after claim 1", Reaction::DeadLetters);
    engine.history.config.has_status = true;
    assert_outcome(&mut engine, CRASH, Outcome::Fail, "its status is final (\"dead\")");
}

#[test]
fn stopped_worker_fails() {
    let mut engine = FakeEngine::with_defect("before INSERT delivery 0", Reaction::Stops);
    assert_outcome(
        &mut engine,
        DISCONNECT,
        Outcome::Fail,
        "did not resume, having stopped in a disconnect before `INSERT delivery`",
    );
}

#[test]
fn unreached_points_are_counted_and_too_many_are_inconclusive() {
    let mut engine = FakeEngine::with_defect("before claim 0", Reaction::NotReached);
    assert_outcome(&mut engine, CRASH, Outcome::Pass, "13 fault points tested, 1 not reached");
    let mut engine =
        FakeEngine::new(|name| if name.starts_with("before") { Reaction::NotReached } else { Reaction::Recovers(0.0) });
    assert_outcome(&mut engine, CRASH, Outcome::Inconclusive, "only 7 fault points tested, 7 not reached");
}

#[test]
fn outage_covers_the_trigger_the_attempt_and_the_backoff() {
    let mut engine = create_correct_engine();
    assert_outcome(&mut engine, OUTAGE, Outcome::Pass, "3 fault points tested");
    assert_eq!(engine.fault_points, ["before INSERT event 0", "before response", "after response"]);
    let mut engine = FakeEngine::with_defect("after response", Reaction::Loses);
    assert_outcome(&mut engine, OUTAGE, Outcome::Fail, "lost in a database outage during backoff");
}

#[test]
fn exclusive_claim_needs_a_competitor_and_fails_on_a_duplicate() {
    assert_outcome(&mut create_correct_engine(), CLAIM, Outcome::Pass, "6 fault points tested");
    let mut engine = FakeEngine::with_defect("after claim 0", Reaction::Duplicates);
    assert_outcome(&mut engine, CLAIM, Outcome::Fail, "delayed after `claim` (step 3)");
    let mut engine = create_correct_engine();
    engine.has_competitor = false;
    assert_outcome(&mut engine, CLAIM, Outcome::NotApplicable, "no other worker");
}

#[test]
fn stale_worker_is_evaluated_by_the_status_and_by_a_retry() {
    let overwrite = |status, is_retried| Reaction::Overwrites { status, is_retried };
    for (reaction, has_status, outcome, expected_text) in [
        (Reaction::Recovers(5.0), true, Outcome::Pass, "stayed delivered"),
        (overwrite(DeliveryStatus::Dead, false), true, Outcome::Fail, "to \"dead\""),
        (overwrite(DeliveryStatus::Pending, true), true, Outcome::Fail, "to \"pending\""),
        (overwrite(DeliveryStatus::Delivered, true), true, Outcome::Warn, "sent again"),
        (overwrite(DeliveryStatus::Pending, true), false, Outcome::Warn, "sent again"),
        (Reaction::Loses, true, Outcome::NotApplicable, "no other process took over"),
    ] {
        let mut engine = FakeEngine::with_defect("before response", reaction);
        engine.history.config.has_status = has_status;
        assert_outcome(&mut engine, STALE, outcome, expected_text);
    }
}
