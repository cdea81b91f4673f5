//! The report of `hookproof conform`.

mod layout;
mod notes;
mod settings;

use std::time::SystemTime;

use hookproof_checks::history::History;
use hookproof_checks::request::ProtocolUsage;
use hookproof_checks::{Check, Outcome, Requirement, Verdict, registry};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Schema;
use super::baseline::Baseline;
use crate::producer::Waivers;

const UNKNOWN_CHECK_NOTE: &str = "this version of hookproof has no such check, so the verdict is as it was saved";
const MISSING_PROBES_NOTE: &str =
    "the run lacks a probe that this version of hookproof makes, so the verdict is as it was saved";

/// What was tested, and how.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunMetadata {
    pub target: String,
    /// A remark about the target, such as that it is a model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The command line, with its secrets redacted.
    pub command: String,
    #[serde(with = "humantime_serde")]
    #[schemars(with = "String")]
    #[serde(rename = "started")]
    pub started_at: SystemTime,
}

/// One check's verdict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckResult {
    pub id: String,
    /// A specification's section, or "good practice".
    pub basis: String,
    #[serde(flatten)]
    pub verdict: Verdict,
    /// The reason under `[waive]`. A waived check has no effect on the exit code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiver: Option<String>,
}

/// The verdicts for one producer, and the history that they were derived from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConformReport {
    schema: Schema,
    #[serde(flatten)]
    pub metadata: RunMetadata,
    /// The HTTP versions of the requests. Absent in a run that was stored before they were recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<ProtocolUsage>,
    pub checks: Vec<CheckResult>,
    /// The checks that `--skip` left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "skipped")]
    pub skipped_check_ids: Vec<String>,
    /// Whether `--strict` was given.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub strict: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
    pub history: History,
}

impl ConformReport {
    pub fn from_history(metadata: RunMetadata, checks: &[&'static Check], history: History) -> Self {
        let checks = checks.iter().map(|check| CheckResult::from_check(check, &history)).collect();
        Self {
            schema: Schema,
            metadata,
            protocol: history.get_protocol_usage(),
            checks,
            skipped_check_ids: Vec::new(),
            strict: false,
            baseline: None,
            history,
        }
    }

    pub fn with_waivers(mut self, waivers: &Waivers) -> Self {
        self.checks.iter_mut().for_each(|check| check.waiver = waivers.get(check.id.as_str()).cloned());
        self
    }

    /// Evaluates the same checks again from `history`, with the current rules.
    pub fn reevaluate_checks(self) -> Self {
        let reevaluate_check = |saved: CheckResult| match registry::list_all().find(|check| check.id == saved.id) {
            None => saved.with_note(UNKNOWN_CHECK_NOTE),
            Some(check) if lacks_newer_probes(check, &saved.verdict, &self.history) => {
                saved.with_note(MISSING_PROBES_NOTE)
            }
            Some(check) => CheckResult { waiver: saved.waiver, ..CheckResult::from_check(check, &self.history) },
        };
        Self { checks: self.checks.into_iter().map(reevaluate_check).collect(), strict: false, baseline: None, ..self }
    }

    /// Whether no check was decided, or none of those that can fail the run.
    pub fn is_untested(&self) -> bool {
        let are_all_waived = self.iter_gated_checks().next().is_none();
        let mut checks = self.checks.iter().filter(|check| are_all_waived || check.waiver.is_none());
        checks.all(|check| check.verdict.outcome == Outcome::Inconclusive)
    }

    /// The checks that are not waived.
    pub fn iter_gated_checks(&self) -> impl Iterator<Item = &CheckResult> {
        self.checks.iter().filter(|check| check.waiver.is_none())
    }

    pub fn list_check_ids(&self) -> Vec<&str> {
        self.checks.iter().map(|check| check.id.as_str()).collect()
    }

    pub fn find_check(&self, id: &str) -> Option<&CheckResult> {
        self.checks.iter().find(|check| check.id == id)
    }

    /// The intervals of one observed retry sequence, in seconds. Empty if none was observed.
    pub fn get_retry_intervals(&self) -> &[f64] {
        self.checks.iter().find_map(|check| check.verdict.retry_intervals_seconds.as_deref()).unwrap_or_default()
    }
}

/// Whether `check` reads the deliveries by which an earlier version decided `saved`, and needs further ones.
fn lacks_newer_probes(check: &Check, saved: &Verdict, history: &History) -> bool {
    let current = check.get_verdict(history);
    saved.outcome != Outcome::Inconclusive
        && current.outcome == Outcome::Inconclusive
        && saved.deliveries.iter().any(|delivery| current.deliveries.contains(delivery))
        && check.get_requirements(history).iter().any(|requirement| matches!(requirement, Requirement::Trigger { .. }))
}

impl CheckResult {
    /// The reason for the waiver, if the verdict is one that needs it.
    pub fn get_applied_waiver(&self) -> Option<&str> {
        self.waiver.as_deref().filter(|_| self.verdict.outcome.needs_attention())
    }

    /// The reason for the waiver, if the check passes or does not apply.
    pub fn get_unneeded_waiver(&self) -> Option<&str> {
        self.waiver.as_deref().filter(|_| !self.verdict.outcome.needs_attention())
    }

    fn with_note(mut self, note: &str) -> Self {
        if !self.verdict.evidence.iter().any(|line| line == note) {
            self.verdict = self.verdict.with_evidence(note);
        }
        self
    }

    fn from_check(check: &Check, history: &History) -> Self {
        Self { id: check.id.into(), basis: check.basis.into(), verdict: check.get_verdict(history), waiver: None }
    }
}
