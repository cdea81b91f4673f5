use hookproof_checks::time::HumanDuration;
use tokio::sync::mpsc;

use super::*;
use crate::clock::Clock;
use crate::proxy::ClientId;

const INSERT: u32 = 1;
const CLAIM: u32 = 2;

fn create_tracer() -> (EventTracer, mpsc::UnboundedReceiver<Observation>) {
    let (channel, observations) = mpsc::unbounded_channel();
    (EventTracer::new(Some(DeliveryId(5)), 2, ObservationSender { channel, clock: Clock::start() }), observations)
}

fn build_statement(fingerprint: u32, client: usize) -> Statement {
    let (client, connection) = (ClientId(client), ConnectionId(client as u64));
    Statement { client, connection, text: "SQL".into(), fingerprint, was_sent_before_arming: false, sequence_number: 0 }
}

fn build_occurrence(fingerprint: u32, count: usize) -> StatementOccurrence {
    let key = StatementKey { fingerprint: Fingerprint(fingerprint), result_shape: 0, has_marker: false };
    StatementOccurrence { key, count }
}

/// Returns whether the request and the response were held.
fn run_statement(tracer: &EventTracer, statement: &Statement, has_effect: bool) -> (bool, bool) {
    let result = StatementResult { has_effect, shape: 0, has_marker: false };
    (tracer.handle_request(statement).is_some(), tracer.handle_response(statement, &result).is_some())
}

#[test]
fn request_is_held_once_and_only_after_the_previous_statement() {
    let (tracer, claim) = (create_tracer().0, build_statement(CLAIM, 0));
    let previous = Some(build_occurrence(INSERT, 1));
    let position = FaultPosition::BeforeStatement { fingerprint: Fingerprint(CLAIM), previous };
    let _reached = tracer.arm_point(FaultPoint { attempt_count: 0, position });
    assert_eq!(run_statement(&tracer, &claim, false), (false, false));
    assert_eq!(run_statement(&tracer, &build_statement(INSERT, 1), true), (false, false));
    assert_eq!([(); 2].map(|()| run_statement(&tracer, &claim, true)), [(true, false), (false, false)]);
}

#[test]
fn response_is_held_only_with_an_effect_after_the_right_attempt_and_in_a_process() {
    let (tracer, claim) = (create_tracer().0, build_statement(CLAIM, 0));
    let position = FaultPosition::AfterStatement { statement: build_occurrence(CLAIM, 1), previous: None };
    let _reached = tracer.arm_point(FaultPoint { attempt_count: 1, position });
    assert_eq!(run_statement(&tracer, &claim, true), (false, false));
    assert!(tracer.handle_attempt(1).is_none());
    assert_eq!(run_statement(&tracer, &claim, false), (false, false));
    assert_eq!(run_statement(&tracer, &build_statement(CLAIM, 2), true), (false, false));
    assert_eq!(run_statement(&tracer, &claim, true), (false, true));
}

#[test]
fn equal_statement_of_an_earlier_event_is_not_held() {
    let (tracer, update) = (create_tracer().0, build_statement(CLAIM, 0));
    let (statement, previous) = (build_occurrence(CLAIM, 1), Some(build_occurrence(INSERT, 1)));
    let _reached = tracer
        .arm_point(FaultPoint { attempt_count: 0, position: FaultPosition::AfterStatement { statement, previous } });
    assert_eq!(run_statement(&tracer, &update, true), (false, false));
    run_statement(&tracer, &build_statement(INSERT, 1), true);
    assert_eq!(run_statement(&tracer, &update, true), (false, true));
}

#[test]
fn response_of_the_receiver_waits_until_the_point_is_dropped() {
    let tracer = create_tracer().0;
    let position = FaultPosition::AfterResponse(HumanDuration(Duration::ZERO));
    let reached = tracer.arm_point(FaultPoint { attempt_count: 1, position });
    let gate = tracer.handle_attempt(1).unwrap();
    assert!(!gate.is_cancelled());
    drop(reached);
    assert!(gate.is_cancelled());
}

#[test]
fn repeated_statement_is_stored_a_bounded_number_of_times() {
    let (tracer, observations) = create_tracer();
    for _ in 0..100 {
        run_statement(&tracer, &build_statement(CLAIM, 0), true);
    }
    assert_eq!(observations.len(), MAX_STORED_OCCURRENCES);
}

#[test]
fn competitor_is_another_connection_with_the_same_statement() {
    let tracer = create_tracer().0;
    let position = FaultPosition::AfterStatement { statement: build_occurrence(CLAIM, 1), previous: None };
    let mut reached = tracer.arm_point(FaultPoint { attempt_count: 0, position });
    run_statement(&tracer, &build_statement(CLAIM, 0), true);
    let Ok(ReachedPoint::Statement(held)) = reached.try_recv() else { panic!("the claim was not held") };
    run_statement(&tracer, &build_statement(INSERT, 1), true);
    assert!(!tracer.has_competitor(&held));
    run_statement(&tracer, &build_statement(CLAIM, 1), false);
    assert!(tracer.has_competitor(&held));
}
