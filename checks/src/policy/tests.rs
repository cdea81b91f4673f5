use super::*;
use crate::history::{AttemptEndReason, Delivery, DeliveryStatus, WarpStatus};
use crate::http_checks::schedule_as_promised;
use crate::registry;
use crate::request::fixtures::*;
use crate::request::{Request, SignatureRecipe, TimeUnit};
use crate::scenario::Scenario;
use crate::testing::*;

/// The policy of a run that had every check.
fn observe_policy(history: &History) -> ObservedPolicy {
    ObservedPolicy::from_history(history, &|id| Some(registry::find_check(id).ok()?.get_verdict(history).outcome))
}

fn get_reaction(policy: &ObservedPolicy, behavior: ReceiverBehavior) -> Option<Reaction> {
    policy.responses.iter().find(|rule| rule.behavior == behavior).unwrap().reaction
}

fn build_dead_sequence(intervals: &[f64]) -> Delivery {
    build_delivery("500", intervals).with_dead_status()
}

fn build_long_run(deliveries: impl IntoIterator<Item = Delivery>) -> History {
    build_run(deliveries).observed_to(1e6).with_idle_timeout(5e5)
}

fn get_promised_steps(policy: &ObservedPolicy) -> Option<Vec<f64>> {
    Some(policy.guarantees.schedule.as_ref()?.iter().map(|step| step.0.as_secs_f64()).collect())
}

#[test]
fn the_schedule_has_the_range_of_each_retry_and_its_end() {
    let history = build_run([
        build_dead_sequence(&[1.0, 4.0]),
        build_dead_sequence(&[1.5, 3.0]),
        build_delivery("500,200", &[0.5, 60.0]),
        build_delivery("429,200", &[30.0]),
    ]);
    let schedule = observe_policy(&history).schedule.unwrap();
    let to_bounds = |min, max| Bounds { min: secs(min), max: secs(max) };
    assert_eq!(
        schedule.steps,
        [
            RetryStep { interval: to_bounds(0.5, 1.5), offset: to_bounds(0.5, 1.5), sample_count: 3 },
            RetryStep { interval: to_bounds(3.0, 4.0), offset: to_bounds(4.5, 5.0), sample_count: 2 },
        ]
    );
    let (attempt_count, duration) = (Bounds { min: 3, max: 3 }, to_bounds(4.5, 5.0));
    assert_eq!(
        schedule.end,
        Some(ScheduleEnd { attempt_count, duration, event_count: 2, evidence: EndEvidence::Reported })
    );
}

#[test]
fn an_end_needs_termination_evidence_and_keeps_its_kind() {
    let unfinished = build_run(vec![build_delivery("500", &[1.0, 2.0, 4.0]); 5]);
    let policy = observe_policy(&unfinished);
    assert_eq!(policy.schedule.map(|schedule| (schedule.steps.len(), schedule.end)), Some((3, None)));
    assert_eq!(policy.guarantees, Guarantees::default());

    let end = observe_policy(&unfinished.with_max_retry_interval(4.0)).schedule.unwrap().end.unwrap();
    assert!(matches!(end.evidence, EndEvidence::Idle(period) if period >= secs(6.0)), "{end:?}");

    let contradicted = build_run([build_dead_sequence(&[1.0]), build_delivery("500", &[1.0, 2.0])]);
    assert_eq!(observe_policy(&contradicted).schedule.unwrap().end, None);
}

#[test]
fn a_fact_needs_a_decided_check() {
    let mut history = create_history_with_request(&build_standard_webhook(SECRET, "m1", "{}"));
    history.deliveries.extend([build_dead_sequence(&[1.0]), build_delivery("429,200", &[1.0])]);
    let policy = observe_policy(&history);
    assert!(policy.schedule.is_some() && policy.signing.is_some());
    assert_eq!(get_reaction(&policy, ReceiverBehavior::Status(429)), Some(Reaction::Retried));
    for outcome in [None, Some(Outcome::Inconclusive), Some(Outcome::NotApplicable)] {
        let policy = ObservedPolicy::from_history(&history, &|_| outcome);
        assert_eq!((&policy.schedule, &policy.signing), (&None, &None));
        assert!(policy.responses.iter().all(|rule| rule.reaction.is_none()));
    }
}

#[test]
fn a_status_is_not_retried_only_with_termination_evidence() {
    let get_429_reaction = |history: History| get_reaction(&observe_policy(&history), ReceiverBehavior::Status(429));
    let dropped = || build_delivery("429,200", &[]);
    assert_eq!(get_429_reaction(build_run([dropped()])), None);
    assert_eq!(
        get_429_reaction(build_run([dropped().with_dead_status()])),
        Some(Reaction::NotRetried(EndEvidence::Reported))
    );
    assert_eq!(
        get_429_reaction(build_run([dropped().with_status(DeliveryStatus::Delivered)])),
        Some(Reaction::RecordedAsDelivered)
    );
    assert_eq!(
        get_429_reaction(build_run([dropped(), build_canary(100.0)]).with_max_retry_interval(4.0)),
        Some(Reaction::NotRetried(EndEvidence::Idle(secs(6.0))))
    );
}

#[test]
fn a_redirect_is_followed_only_if_its_location_is_requested() {
    let request = analyze(&build_post(&[], "{}"));
    let moved = |body_bytes| Request { target: "/hook/moved".into(), body_bytes, ..request.clone() };
    let redirect = |status: u16, second: Request| {
        build_delivery(&format!("{status}+location,200"), &[0.1]).with_requests([request.clone(), second])
    };
    let history = build_run([
        redirect(301, moved(0)),
        redirect(302, request.clone()),
        build_delivery("303+location,200", &[]).with_dead_status(),
        redirect(307, moved(2)),
    ]);
    let policy = ObservedPolicy::from_history(&history, &|_| Some(Outcome::Fail));
    assert_eq!(
        [301, 302, 303, 307, 308].map(|status| get_reaction(&policy, ReceiverBehavior::Status(status))),
        [
            Some(Reaction::RedirectFollowed { has_body: false }),
            Some(Reaction::Retried),
            Some(Reaction::NotRetried(EndEvidence::Reported)),
            Some(Reaction::RedirectFollowed { has_body: true }),
            None
        ]
    );
}

#[test]
fn only_a_close_gives_a_timeout_guarantee() {
    let observe_hang =
        |reason| observe_policy(&build_run([build_delivery("hang,200", &[1.0]).with_first_attempt_held(5.02, reason)]));
    let closed = observe_hang(AttemptEndReason::SenderClosed);
    assert!(
        matches!(closed.timeout, Some(RequestTimeout::Closed(duration)) if duration.abs_diff(secs(5.02)) < secs(0.001))
    );
    assert_eq!(closed.guarantees.timeout, Some(to_human_duration(5.0)));
    let half_closed = observe_hang(AttemptEndReason::SenderHalfClosed);
    assert!(matches!(half_closed.timeout, Some(RequestTimeout::RetriedWithoutClose(_))));
    assert_eq!(half_closed.guarantees.timeout, None);
}

#[test]
fn a_recipe_is_given_only_for_a_signature_that_verified() {
    let observe_signing = |raw| observe_policy(&create_history_with_request(&raw)).signing;
    let value = format!("t={NOW},v1={}", sign_as_hex(&format!("{NOW}.{{}}")));
    let recipe = SignatureRecipe {
        header: "x-acme-signature".into(),
        header_format: Some("t={timestamp},v1={signature}".into()),
        scheme: None,
        description: "HMAC-SHA256 of {timestamp}.{body} in hex, keyed with the secret as text".into(),
        placeholders: vec!["{body}", "{timestamp}"],
        timestamp: Some(("x-acme-signature".into(), Some(TimeUnit::Seconds))),
        covered_headers: Vec::new(),
        may_sign_decoded_body: false,
        has_decoded_key: false,
    };
    assert_eq!(
        observe_signing(build_post(&[("x-acme-signature", &value)], "{}")),
        Some(Signing::Verified { recipes: vec![recipe.clone()], is_always_present: true })
    );
    assert_eq!(
        observe_signing(build_post(&[("x-acme-signature", &format!("{value},tenant=northwind-trading-ltd"))], "{}")),
        Some(Signing::Verified {
            recipes: vec![SignatureRecipe { header_format: None, ..recipe }],
            is_always_present: true
        })
    );
    assert_eq!(observe_signing(build_post(&[("x-acme-signature", &value)], "{ }x")), None);
    assert_eq!(observe_signing(build_standard_webhook("whsec_b3RoZXI=", "m1", "{}")), None);
    assert_eq!(observe_signing(build_post(&[], "{}")), Some(Signing::Unsigned));
}

#[test]
fn the_deduplication_key_is_stable_across_retries() {
    let observe_key = |retry_id: &str| {
        let build_request = |id: &str| analyze(&build_standard_webhook(SECRET, id, "{}"));
        let history = build_run([
            build_delivery("200", &[]).with_requests([build_request("m1")]),
            build_scenario_delivery(Scenario::canary(), &[]).with_requests([build_request("m2")]),
            build_delivery("500,200", &[1.0]).with_requests(["m3", retry_id].map(build_request)),
        ]);
        observe_policy(&history).deduplication_key
    };
    assert_eq!(
        observe_key("m3"),
        Some(DeduplicationKey::Event { location: "header webhook-id".into(), is_signed: true })
    );
    assert_eq!(observe_key("m4"), Some(DeduplicationKey::Absent));
}

#[test]
fn a_schedule_without_jitter_is_promised_in_round_numbers() {
    let sequences =
        (0..5).map(|index| build_dead_sequence(&[1.0, 300.0, 3_600.0].map(|step| step + 0.007 * f64::from(index + 1))));
    let mut history = build_long_run(sequences);
    let policy = observe_policy(&history);
    assert_eq!(get_promised_steps(&policy), Some(vec![1.0, 300.0, 3_600.0]));
    assert_eq!(policy.guarantees.jitter.map(f64::from), Some(0.0));
    assert_eq!(policy.guarantees.max_retry_interval, Some(to_human_duration(67.0 * 60.0)));

    history.warp = Some(WarpStatus { error: 0.08, ..WarpStatus::default() });
    assert_eq!(observe_policy(&history).guarantees.jitter.map(f64::from), Some(0.1));
}

#[test]
fn an_unsupported_schedule_is_not_promised() {
    let steady = || vec![build_dead_sequence(&[10.0, 20.0]); 5];
    let with_extra = |delivery| observe_policy(&build_long_run([steady(), vec![delivery]].concat()));
    assert_eq!(get_promised_steps(&with_extra(build_dead_sequence(&[10.0, 20.0]))), Some(vec![10.0, 20.0]));

    let single_sample = observe_policy(&build_long_run([build_dead_sequence(&[10.0, 20.0])]));
    let full_jitter = with_extra(build_dead_sequence(&[1.0, 2.0]));
    let uncounted_resets = with_extra(build_delivery("reset", &[10.0; 6]));
    for policy in [single_sample, full_jitter, uncounted_resets] {
        assert_eq!(policy.guarantees, Guarantees::default());
    }
    let varying_count = with_extra(build_dead_sequence(&[10.0])).guarantees;
    assert_eq!((varying_count.schedule, varying_count.max_retry_interval), (None, Some(to_human_duration(22.0))));
}

/// Draws a first run, in which only `complete_count` of five sequences reach the last two retries, and then a second.
#[test]
fn a_second_run_with_random_jitter_keeps_the_promises() {
    const RUN_COUNT: usize = 200;
    let mut rng = fastrand::Rng::with_seed(1);
    let get_outcome = |id: &str| (id == "gives-up-eventually").then_some(Outcome::Pass);
    for (jitter, complete_count) in [(0.05, 1), (0.2, 1), (0.3, 1), (0.2, 5), (0.3, 5), (0.5, 5), (1.0, 1), (1.0, 5)] {
        let mut draw_intervals =
            || [60.0, 300.0, 1_800.0, 7_200.0, 36_000.0].map(|step| step * (1.0 + jitter * (2.0 * rng.f64() - 1.0)));
        let (mut promised_count, mut broken_count) = (0, 0);
        for _ in 0..RUN_COUNT {
            let first_run = build_long_run((0..5).map(|index| match index < complete_count {
                true => build_dead_sequence(&draw_intervals()),
                false => Delivery { cancelled_at: Some(at(5_000.0)), ..build_delivery("500", &draw_intervals()[..3]) },
            }));
            let guarantees = ObservedPolicy::from_history(&first_run, &get_outcome).guarantees;
            let Some(max_retry_interval) = guarantees.max_retry_interval else { continue };
            let intervals = draw_intervals();
            let mut second_run = build_long_run([build_dead_sequence(&intervals)]);
            second_run.config.guarantees = guarantees;
            second_run.config.is_serial = true;
            let is_kept = schedule_as_promised::CHECK.get_verdict(&second_run).outcome == Outcome::Pass
                && intervals.iter().all(|interval| secs(*interval) <= second_run.add_margin(max_retry_interval.0));
            promised_count += 1;
            broken_count += usize::from(!is_kept);
        }
        println!("jitter {jitter}, {complete_count} complete: {broken_count} of {promised_count} broken");
        assert!(broken_count <= RUN_COUNT / 100, "jitter {jitter}: {broken_count} of {promised_count} were broken");
        assert!(jitter > 0.3 || promised_count > RUN_COUNT * 9 / 10, "jitter {jitter}: {promised_count} were promised");
    }
}
