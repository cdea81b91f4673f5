//! Runs every strategy's audits on one server, then interleaved timed rounds of those that passed.

use std::time::Instant;

use tokio_util::sync::CancellationToken;

use crate::benchmark::LatencyRelay;
use crate::fixture::RunContext;
use crate::strategy_run::StrategyRun;
use crate::{BenchmarkConfig, ExecutionError, Scratch, Strategy, StrategyResult};

/// The results that [`evaluate_strategies`] would return, each with `error` in place of a verdict.
pub fn build_error_results(
    strategies: &[Strategy],
    config: &BenchmarkConfig,
    error: &ExecutionError,
) -> Vec<StrategyResult> {
    let build_results = |strategy| {
        let build_result = move |load_point| StrategyResult {
            error: Some(error.clone()),
            ..StrategyResult::new(strategy, load_point)
        };
        config.list_load_points().into_iter().map(build_result)
    };
    strategies.iter().flat_map(build_results).collect()
}

/// Returns one result for each strategy and load point. A violation at any load point applies to all of them.
pub async fn evaluate_strategies(
    scratch: &Scratch,
    strategies: &[Strategy],
    config: &BenchmarkConfig,
    progress: &(dyn Fn(&str) + Sync),
    interrupt: &CancellationToken,
) -> Vec<StrategyResult> {
    let latency_relay = match config.latency {
        Some(latency) => match LatencyRelay::start(&scratch.allocate_database(), latency).await {
            Ok(relay) => Some(relay),
            Err(error) => return build_error_results(strategies, config, &error),
        },
        None => None,
    };
    let context = RunContext { scratch, latency_relay: latency_relay.as_ref(), progress, interrupt };
    let load_points = config.list_load_points();
    let mut runs: Vec<_> = strategies.iter().map(|strategy| StrategyRun::new(strategy, load_points.len())).collect();
    // By strategy and load point.
    let mut seconds = Vec::new();
    for run in &mut runs {
        let started_at = Instant::now();
        run.run_audits(context, config).await;
        seconds.push(vec![started_at.elapsed().as_secs_f64() / load_points.len() as f64; load_points.len()]);
    }
    for round in 1..=config.round_count {
        for (index, &load_point) in load_points.iter().enumerate() {
            let title = format!(
                "round {round} of {}, {} workers, batch {}",
                config.round_count, load_point.worker_count, load_point.batch_size
            );
            // A server's speed drifts during a run, so each round starts with a different strategy.
            for position in 0..runs.len() {
                let (run_index, started_at) = ((round - 1 + position) % strategies.len(), Instant::now());
                runs[run_index].run_timed_round(context, &title, config, load_point, index).await;
                seconds[run_index][index] += started_at.elapsed().as_secs_f64();
            }
        }
    }
    let baseline = runs.iter().find(|run| run.is_baseline());
    let results = runs
        .iter()
        .flat_map(|run| load_points.iter().enumerate().map(move |(index, load_point)| (run, index, load_point)));
    results
        .zip(seconds.concat())
        .map(|((run, index, &load_point), seconds)| StrategyResult {
            seconds: Some(seconds),
            ..run.build_result(&scratch.server_info, load_point, index, baseline)
        })
        .collect()
}
