//! Tests that a SQL queue's claim query assigns each row to one worker, then measures its throughput.
//!
//! [`evaluate_strategies`] runs the audits and the timed rounds of each [`Strategy`]. Each of those gets a
//! `TableFixture` with a new table in the run's [`Scratch`] database. Workers claim its rows, and a `ClaimChecker`
//! detects most violations.

mod audit;
mod benchmark;
mod claim;
mod claim_checker;
pub mod db;
mod dialect;
mod drain;
mod fixture;
mod keys;
mod periodic;
mod results;
mod retry;
mod runner;
mod sample;
mod scratch;
mod seeder;
pub mod server;
pub mod sql;
mod statement_executor;
mod step_controller;
mod strategy;
mod strategy_run;
mod table;
mod violation;
mod worker;

pub use benchmark::{BenchmarkConfig, LoadPoint, WorkloadKind};
pub use dialect::{Dialect, Isolation};
pub use results::{AuditResult, AuditVerdict, ExecutionError, Sample, StrategyResult, Timing};
pub use runner::{build_error_results, evaluate_strategies};
pub use sample::list_sample_sql;
pub use scratch::{Scratch, ScratchKind};
pub use strategy::{Strategy, StrategyError, StrategyFile};

/// Ignores poisoning: no panic in this crate leaves locked data inconsistent.
fn lock_mutex<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn get_unix_millis() -> i64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}
