use hookproof_checks::history::AttemptEnd;

use super::*;
use crate::receiver::RequestError;

fn at(milliseconds: u64) -> RunInstant {
    RunInstant::from_elapsed(Duration::from_millis(milliseconds))
}

fn record(store: &mut DeliveryStore, observation: Observation) {
    store.record_observation(observation, &|_, _| unreachable!("no request is stored"));
}

fn trigger_all(policy: SubscriptionPolicy, scenarios: &[Scenario]) -> DeliveryStore {
    let mut store = DeliveryStore::new(RunConfig::default(), policy);
    scenarios.iter().for_each(|scenario| _ = store.apply_command(Command::Trigger(scenario.clone())));
    store
}

#[test]
fn canary_shares_the_first_subscription_and_a_probe_follows_the_policy() {
    for (policy, expected) in [(SubscriptionPolicy::PerProbe, [0, 1, 0]), (SubscriptionPolicy::Shared, [0, 0, 0])] {
        let store = trigger_all(policy, &[Scenario::healthy(), Scenario::one_500(), Scenario::canary()]);
        assert_eq!([0, 1, 2].map(|index| store.get_trigger(DeliveryId(index)).unwrap().subscription.0), expected);
    }
}

#[test]
fn cancelled_delivery_keeps_its_first_invalidation_and_records_no_attempt() {
    let (mut store, probe) = (trigger_all(SubscriptionPolicy::PerProbe, &[Scenario::one_500()]), DeliveryId::FIRST);
    store.apply_command(Command::Cancel(probe, Some(InvalidationReason::Batch)));
    store.apply_command(Command::Cancel(probe, Some(InvalidationReason::Contention)));
    let attempt =
        DeliveryUpdate::Attempt { arrived_at: at(5), response: ScriptedResponse::OK, request: None, is_batched: false };
    record(&mut store, Observation::Delivery(probe, attempt));
    let delivery = &store.history()[probe];
    assert_eq!(delivery.invalidation, Some(InvalidationReason::Batch));
    assert_eq!((delivery.attempts.len(), delivery.drained_at), (0, Some(at(5))));
}

#[test]
fn fault_that_was_withheld_from_a_shared_connection_invalidates_its_probe() {
    let response = ScriptedResponse::Reset;
    let (mut store, probe) =
        (trigger_all(SubscriptionPolicy::PerProbe, &[Scenario::with_fault(response)]), DeliveryId::FIRST);
    let attempt = DeliveryUpdate::Attempt { arrived_at: at(5), response, request: None, is_batched: false };
    let end = AttemptEnd { at: at(105), reason: AttemptEndReason::SharedConnection };
    record(&mut store, Observation::Delivery(probe, attempt));
    assert_eq!(store.history()[probe].invalidation, None);
    record(&mut store, Observation::Delivery(probe, DeliveryUpdate::AttemptEnded(0, end)));
    assert_eq!(store.history()[probe].invalidation, Some(InvalidationReason::SharedConnection));
}

#[test]
fn ping_before_the_first_attempt_is_never_recorded() {
    let mut store = trigger_all(SubscriptionPolicy::PerProbe, &[Scenario::healthy()]);
    let ping = Some(RawRequest { method: "GET".into(), ..RawRequest::default() });
    let build_attempt = |milliseconds, request| DeliveryUpdate::Attempt {
        arrived_at: at(milliseconds),
        response: ScriptedResponse::OK,
        request,
        is_batched: false,
    };
    record(&mut store, Observation::Delivery(DeliveryId::FIRST, build_attempt(1, ping)));
    assert_eq!((store.history().deliveries[0].attempts.len(), store.get_first_possible_ping()), (0, Some(at(1))));
    for update in [DeliveryUpdate::PingsDetected, build_attempt(2, None)] {
        record(&mut store, Observation::Delivery(DeliveryId::FIRST, update));
    }
    assert_eq!(Vec::from_iter(store.history().deliveries[0].attempts.iter().map(|first| first.arrived_at)), [at(2)]);
}

#[test]
fn request_cut_off_by_a_kill_is_ignored_until_a_second_after_the_restart() {
    let mut store = trigger_all(SubscriptionPolicy::Shared, &[]);
    let reject_at = |store: &mut DeliveryStore, milliseconds| {
        let error = RequestError::HeadTruncated { target: None };
        record(store, Observation::RejectedRequest { at: at(milliseconds), error, delivery: None, subscription: None });
    };
    record(&mut store, Observation::ProducerKilled(at(5_000)));
    [4_000, 5_000].into_iter().for_each(|milliseconds| reject_at(&mut store, milliseconds));
    record(&mut store, Observation::ProducerRestarted(at(6_000)));
    [7_000, 7_001].into_iter().for_each(|milliseconds| reject_at(&mut store, milliseconds));
    assert_eq!(
        Vec::from_iter(store.history().rejected_requests.iter().map(|request| request.at)),
        [at(4_000), at(7_001)]
    );
}
