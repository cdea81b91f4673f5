//! Runs one seed, and checks that a correct producer never fails, a defect never passes, and the run ends.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use hookproof::clock::WarpMode;
use hookproof::scheduler::{RunStatus, Scheduler};
use hookproof::session::{Command, DeliveryStore, Observation, SubscriptionPolicy, Task};
use hookproof_checks::history::{AbortReason, History};
use hookproof_checks::scenario::Scenario;
use hookproof_checks::time::{RunInstant, TimeRange};
use hookproof_checks::{Check, Outcome, registry};

use super::model::{DEFECTS, ProducerModel};
use super::network::Network;

/// The checks that read no request, besides those of [`DEFECTS`].
const FURTHER_CHECKS: [&str; 4] =
    ["retry-after-forms", "stalled-body-times-out", "survives-odd-responses", "no-duplicates-under-burst"];
const MAX_SIMULATED_TIME: Duration = Duration::from_hours(3);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(400);

#[derive(Debug, Default)]
pub struct Summary {
    pub violations: Vec<String>,
    pub correct_verdict_count: usize,
    pub pass_count: usize,
    pub defect_count: usize,
    pub found_defect_count: usize,
}

pub fn run_seeds(seeds: Range<u64>) -> Summary {
    let mut summary = Summary::default();
    seeds.for_each(|seed| run_seed(seed, &mut summary));
    summary
}

fn run_seed(seed: u64, summary: &mut Summary) {
    let mut rng = Rng::with_seed(seed);
    let defect = rng.choice(DEFECTS).filter(|_| seed % 2 == 1);
    let model = ProducerModel::from_rng(&mut rng, defect.map(|(defect, _)| defect));
    let checks = choose_checks(&mut rng, defect.map(|(_, id)| id));
    // A tenth of the runs are interrupted, which must not produce a verdict either.
    let interrupted_after = (rng.u8(..10) == 0).then_some(Duration::from_millis(rng.u64(..40_000)));
    let history = simulate_run(&model, &checks, interrupted_after, &mut rng);

    let mut report = |problem: String| summary.violations.push(format!("seed {seed}: {problem}\n{model:?}"));
    if history.observed_until.elapsed() >= MAX_SIMULATED_TIME {
        report("the run did not end".into());
    }
    for check in checks {
        let outcome = check.get_progress(&history).0;
        let is_violation = match defect {
            None => {
                summary.correct_verdict_count += 1;
                summary.pass_count += usize::from(outcome == Outcome::Pass);
                outcome == Outcome::Fail
            }
            Some((_, id)) if id == check.id => {
                summary.defect_count += 1;
                summary.found_defect_count += usize::from(outcome.is_finding());
                outcome == Outcome::Pass
            }
            Some(_) => false,
        };
        if is_violation {
            let verdict = check.get_verdict(&history);
            report(format!(
                "{} {outcome}: {} {:?} {:?} {:?}",
                check.id,
                verdict.summary,
                verdict.evidence,
                history.coupling,
                history.stalls.to_vec()
            ));
        }
    }
}

/// One to four checks, or all of them in one run of fifty.
fn choose_checks(rng: &mut Rng, required_id: Option<&'static str>) -> Vec<&'static Check> {
    let mut ids: Vec<_> = DEFECTS.iter().map(|(_, id)| *id).chain(FURTHER_CHECKS).collect();
    rng.shuffle(&mut ids);
    if rng.u8(..50) > 0 {
        ids.truncate(rng.usize(1..=4) - usize::from(required_id.is_some()));
    }
    registry::list_all().filter(|check| ids.contains(&check.id) || required_id == Some(check.id)).collect()
}

/// A third of the runs have up to three stalls of 0.2 to 6 s.
fn generate_stalls(rng: &mut Rng) -> Vec<TimeRange> {
    let (stall_count, mut end) = (if rng.u8(..3) == 0 { rng.usize(1..=3) } else { 0 }, RunInstant::START);
    let generate_stall = |_| {
        let from = end + Duration::from_millis(rng.u64(100..15_000));
        end = from + Duration::from_millis(rng.u64(200..6_000));
        TimeRange { from, to: end }
    };
    (0..stall_count).map(generate_stall).collect()
}

fn simulate_run(
    model: &ProducerModel,
    checks: &[&'static Check],
    interrupted_after: Option<Duration>,
    rng: &mut Rng,
) -> History {
    let stalls = generate_stalls(rng);
    let mut network = Network::new(model, &stalls, rng.fork());
    let mut store = DeliveryStore::new(model.build_run_config(), SubscriptionPolicy::PerProbe);
    let mut scheduler = Scheduler::new(checks.to_vec(), None, WarpMode::Real);
    let mut tasks: Vec<Task> = store.apply_command(Command::Trigger(Scenario::healthy()));
    let mut last_activity = RunInstant::START;
    let abort_reason = loop {
        tasks.drain(..).for_each(|task| network.start_task(task));
        let previous = store.history().observed_until;
        let (now, observations) =
            network.run_until_observation(previous + ((previous - last_activity) / 4).max(MIN_POLL_INTERVAL));
        if !observations.is_empty() {
            last_activity = now;
        }
        let record = |observation: Observation| {
            store.record_observation(observation, &|_, _| unreachable!("no request is simulated"))
        };
        tasks.extend(observations.into_iter().flat_map(record));
        store.advance_to(
            now,
            stalls.iter().copied().filter(|stall| previous < stall.to && stall.to <= now).collect(),
            None,
        );
        if now.elapsed() >= interrupted_after.unwrap_or(MAX_SIMULATED_TIME) {
            break Some(AbortReason::Interrupted);
        }
        if store.history().has_attempts() {
            let decision = scheduler.decide_commands(&store);
            tasks.extend(decision.commands.into_iter().flat_map(|command| store.apply_command(command)));
            match decision.status {
                RunStatus::Running => {}
                RunStatus::Completed => break None,
                RunStatus::Aborted(reason) => break Some(reason),
            }
        }
    };
    History { abort_reason, ..store.into_history() }
}
