//! Runs the audits and timed rounds of one strategy, and accumulates their results.

use std::cell::Cell;
use std::sync::Arc;

use crate::audit::{Audit, AuditOutcome, LeaseBounds};
use crate::benchmark::{self, RoundStatistics};
use crate::db::ServerInfo;
use crate::fixture::{Purpose, RunContext, TableFixture};
use crate::retry::RetryCounters;
use crate::violation::{AuditError, CLAIM_TIMEOUT, Violation, ViolationKind};
use crate::{
    AuditResult, AuditVerdict, BenchmarkConfig, ExecutionError, LoadPoint, Strategy, StrategyResult, WorkloadKind,
};

const COMPLETION_NOTE: &str =
    "The strategy needs each worker to complete its rows before claiming again, so it was audited and timed that way.";
const OPAQUE_KEYS_NOTE: &str =
    "Its keys are not the ids that `seed` was given, so a finding numbers the rows in the order of their first claims.";
const MISSING_COMPLETE_HINT: &str =
    "No row was completed. If the claim requires completion between claims, add `complete` to the strategy file.";

pub struct StrategyRun {
    strategy: Arc<Strategy>,
    retry_counters: Arc<RetryCounters>,
    violations: Vec<Violation>,
    audit_results: Vec<(Audit, AuditResult)>,
    warnings: Vec<String>,
    lease: Option<LeaseBounds>,
    error: Option<ExecutionError>,
    /// Whether a claim timed out once, but not on the retry.
    had_transient_timeout: bool,
    /// One entry for each load point.
    round_statistics: Vec<RoundStatistics>,
}

impl StrategyRun {
    pub fn new(strategy: &Strategy, load_point_count: usize) -> Self {
        Self {
            strategy: Arc::new(strategy.clone()),
            retry_counters: Arc::default(),
            violations: Vec::new(),
            audit_results: Vec::new(),
            warnings: Vec::new(),
            lease: None,
            error: None,
            had_transient_timeout: false,
            round_statistics: (0..load_point_count).map(|_| RoundStatistics::default()).collect(),
        }
    }

    pub fn is_baseline(&self) -> bool {
        self.strategy.name == Strategy::BASELINE && self.is_correct()
    }

    fn is_correct(&self) -> bool {
        self.violations.is_empty() && self.error.is_none()
    }

    pub async fn run_audits(&mut self, context: RunContext<'_>, config: &BenchmarkConfig) {
        if let Err(error) = context.scratch.check_strategy(&self.strategy) {
            self.error = Some(error);
            return;
        }
        for audit in Audit::ALL {
            let deadlock_count = self.retry_counters.load_deadlock_count();
            let (outcome, audit_error) = match audit.find_missing_premise(&self.strategy) {
                Some(outcome) => (outcome, None),
                None if audit == Audit::Scaling && !self.is_correct() => continue,
                None => self.run_audit(context, config, audit).await,
            };
            let (verdict, reason) = match outcome {
                AuditOutcome::Warned(warning) => {
                    self.warnings.push(warning);
                    (AuditVerdict::Warn, None)
                }
                _ if self.retry_counters.load_deadlock_count() > deadlock_count => (AuditVerdict::Warn, None),
                AuditOutcome::Passed => (AuditVerdict::Pass, None),
                AuditOutcome::Skipped(reason) => (AuditVerdict::Skipped, Some(reason.into())),
                AuditOutcome::NotApplicable(reason) => (AuditVerdict::NotApplicable, Some(reason.into())),
            };
            let (id, title) = audit.get_names();
            let Some(audit_error) = audit_error else {
                self.audit_results.push((audit, AuditResult { id: id.into(), outcome: verdict, reason }));
                continue;
            };
            let violation_kind = audit_error.violation_kind();
            let failure = AuditResult { id: id.into(), outcome: AuditVerdict::Fail, reason: None };
            self.audit_results.extend(violation_kind.map(|_| (audit, failure)));
            self.record_error(audit_error, title);
            if matches!(violation_kind, None | Some(ViolationKind::ClaimTimedOut)) {
                return;
            }
        }
        if config.workload == WorkloadKind::Steady {
            self.strategy = Arc::new(self.strategy.with_default_completion());
        }
    }

    /// Returns the most severe outcome over the batch sizes, and the error that ended the audit.
    async fn run_audit(
        &mut self,
        context: RunContext<'_>,
        config: &BenchmarkConfig,
        audit: Audit,
    ) -> (AuditOutcome, Option<AuditError>) {
        let worker_count = config.worker_counts.iter().copied().max().unwrap_or(1);
        // The timed rounds check the batch sizes between the minimum and the maximum.
        let mut batch_sizes: Vec<_> =
            config.batch_sizes.iter().min().into_iter().chain(config.batch_sizes.iter().max()).collect();
        batch_sizes.dedup();
        let (lease, mut worst_outcome) = (Cell::new(self.lease), None);
        for &batch_size in batch_sizes {
            let run = async |fixture: &TableFixture<'_>| audit.run(fixture, worker_count, batch_size, &lease).await;
            let result = self.run_on_fixture(context, audit.get_purpose(), audit.get_names().1, run).await;
            self.lease = lease.get();
            match (result, worst_outcome) {
                (Ok(outcome), Some(earlier)) => worst_outcome = Some(outcome.merge(earlier)),
                (Ok(outcome), None) => worst_outcome = Some(outcome),
                (Err(error), earlier) => return (earlier.unwrap_or(AuditOutcome::Passed), Some(error)),
            }
        }
        (worst_outcome.unwrap_or(AuditOutcome::Skipped("no batch size was given")), None)
    }

    pub async fn run_timed_round(
        &mut self,
        context: RunContext<'_>,
        title: &str,
        config: &BenchmarkConfig,
        load_point: LoadPoint,
        index: usize,
    ) {
        if !self.is_correct() {
            return;
        }
        let purpose = if config.workload == WorkloadKind::Steady { Purpose::SteadyRound } else { Purpose::DrainRound };
        let run = async |fixture: &TableFixture<'_>| benchmark::run_round(fixture, config, load_point).await;
        match self.run_on_fixture(context, purpose, title, run).await {
            Ok(round) => self.round_statistics[index].merge(round),
            Err(audit_error) => self.record_error(audit_error, title),
        }
    }

    /// Runs `action` on a new table. Retries after an error that the query may not have caused.
    async fn run_on_fixture<T>(
        &mut self,
        context: RunContext<'_>,
        purpose: Purpose,
        title: &str,
        action: impl AsyncFn(&TableFixture<'_>) -> Result<T, AuditError>,
    ) -> Result<T, AuditError> {
        let mut has_timed_out = false;
        loop {
            let fixture = TableFixture::new(context, &self.strategy, &self.retry_counters, purpose, title);
            let can_complete = !self.strategy.complete.is_empty() && !self.strategy.completes_each_claim;
            let has_own_rows = !self.strategy.create.is_empty() || !self.strategy.seed.is_empty();
            match fixture.run_with_table(async |fixture| action(fixture).await).await {
                Err(AuditError::Execution(ExecutionError::BadSql(_)))
                    if has_own_rows && fixture.keys.has_seen_opaque_key() =>
                {
                    Arc::make_mut(&mut self.strategy).has_opaque_keys = true;
                }
                Err(AuditError::Violation(violation)) if violation.may_require_completion && can_complete => {
                    Arc::make_mut(&mut self.strategy).completes_each_claim = true;
                }
                // A slow disk, another client's lock, or a pause of this process may have caused the timeout.
                Err(audit_error)
                    if audit_error.violation_kind() == Some(ViolationKind::ClaimTimedOut) && !has_timed_out =>
                {
                    has_timed_out = true
                }
                attempt_result => {
                    self.had_transient_timeout |= has_timed_out && attempt_result.is_ok();
                    return attempt_result;
                }
            }
        }
    }

    fn record_error(&mut self, audit_error: AuditError, audit_title: &str) {
        match audit_error {
            AuditError::Execution(error) => self.error = Some(error),
            AuditError::Violation(violation) if self.violations.iter().any(|known| known.kind == violation.kind) => {}
            AuditError::Violation(mut violation) => {
                if violation.may_require_completion && self.strategy.complete.is_empty() {
                    violation.evidence.push(MISSING_COMPLETE_HINT.into());
                }
                self.violations
                    .push(Violation { summary: format!("{} ({audit_title})", violation.summary), ..violation });
            }
        }
    }

    pub fn build_result(
        &self,
        server_info: &ServerInfo,
        load_point: LoadPoint,
        index: usize,
        baseline: Option<&Self>,
    ) -> StrategyResult {
        let mut result = StrategyResult::new(&self.strategy, load_point);
        result.server = Some(server_info.version.clone());
        result.violations = self.violations.iter().map(Violation::format_with_evidence).collect();
        result.error.clone_from(&self.error);
        result.deadlock_count = self.retry_counters.load_deadlock_count();
        result.warnings.clone_from(&self.warnings);
        result.lease_seconds = self.lease.map(|lease| lease.to_nominal().as_secs_f64());
        for (audit, audit_result) in &self.audit_results {
            match (audit_result.outcome, audit.get_names().1, &audit_result.reason) {
                (AuditVerdict::Pass, title, _) => result.audits_passed.push(title.into()),
                (AuditVerdict::Skipped, title, Some(reason)) => {
                    result.audits_skipped.push(format!("{title}: {reason}"))
                }
                _ => {}
            }
            result.audits.push(audit_result.clone());
        }
        if self.had_transient_timeout {
            let seconds = CLAIM_TIMEOUT.as_secs();
            result
                .warnings
                .push(format!("a claim stalled for {seconds} s or more, but not when the audit was repeated"));
        }
        if result.deadlock_count > 0 {
            let summary =
                format!("deadlocks: {}, each retried; the application must do the same", result.deadlock_count);
            let victims = self.retry_counters.list_deadlock_victims().into_iter();
            result.warnings.push(victims.fold(summary, |text, statement| format!("{text}\naborted: {statement}")));
        }
        let notes = [
            (self.strategy.completes_each_claim && self.is_correct()).then_some(COMPLETION_NOTE),
            (self.strategy.has_opaque_keys && !(result.violations.is_empty() && self.warnings.is_empty()))
                .then_some(OPAQUE_KEYS_NOTE),
        ];
        let notes = result.note.as_deref().into_iter().chain(notes.into_iter().flatten());
        result.note = Some(notes.collect::<Vec<_>>().join(" ")).filter(|note| !note.is_empty());
        if self.is_correct() {
            result.is_correct = Some(true);
            result.claims_per_second = self.round_statistics[index].compute_median_rate();
            result.timing = self.round_statistics[index]
                .build_timing(baseline.and_then(|cas| cas.round_statistics[index].compute_median_rate()));
        } else if !self.violations.is_empty() {
            result.is_correct = Some(false);
        }
        result
    }
}
