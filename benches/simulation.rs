//! Times 10,000 simulated runs of the scheduler on all cores, and fails on any false verdict.

#[path = "../tests/simulation/model.rs"]
mod model;
#[path = "../tests/simulation/network.rs"]
mod network;
#[path = "../tests/simulation/properties.rs"]
mod properties;

use std::time::Instant;

use properties::Summary;

const RUN_COUNT: u64 = 10_000;

fn main() {
    let thread_count = std::thread::available_parallelism().map_or(1, usize::from) as u64;
    let get_boundary = |index: u64| RUN_COUNT * index / thread_count;
    let started_at = Instant::now();
    let spawn_thread = |index| {
        let seeds = get_boundary(index)..get_boundary(index + 1);
        std::thread::spawn(move || properties::run_seeds(seeds))
    };
    let threads: Vec<_> = (0..thread_count).map(spawn_thread).collect();
    let summaries: Vec<_> = threads.into_iter().map(|thread| thread.join().unwrap()).collect();
    let sum = |get_count: fn(&Summary) -> usize| summaries.iter().map(get_count).sum::<usize>();
    println!("{RUN_COUNT} runs on {thread_count} threads in {:.1} s", started_at.elapsed().as_secs_f64());
    println!(
        "correct producers: {} of {} verdicts pass",
        sum(|one| one.pass_count),
        sum(|one| one.correct_verdict_count)
    );
    println!("defects: {} of {} found", sum(|one| one.found_defect_count), sum(|one| one.defect_count));
    let violations: Vec<_> = summaries.into_iter().flat_map(|summary| summary.violations).collect();
    assert!(violations.is_empty(), "{} violations:\n{}", violations.len(), violations.join("\n\n"));
}
