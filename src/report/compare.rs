//! The report of `hookproof compare`.

mod layout;

use std::borrow::Cow;

use hookproof_checks::{Outcome, registry};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::baseline::Baseline;
use super::{CheckResult, ConformReport, Schema};

/// Several producers, or several runs of one, side by side.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CompareReport {
    schema: Schema,
    /// The command line, with its secrets redacted.
    #[serde(default)]
    pub command: String,
    /// The checks whose outcome is not the same in all the runs that have them.
    pub differences: Vec<String>,
    /// The targets that could not be run, and so are not among the runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[serde(rename = "unreached")]
    pub failed_targets: Vec<FailedTarget>,
    /// Whole `conform` reports, in the order given.
    #[serde(serialize_with = "serialize_tagged_runs", deserialize_with = "deserialize_tagged_runs")]
    #[schemars(with = "Vec<TaggedRun>")]
    pub runs: Vec<ConformReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, thiserror::Error)]
#[error("{target} could not be run: {cause}")]
pub struct FailedTarget {
    pub target: String,
    /// The zero-based index among all targets of the comparison.
    #[serde(rename = "place")]
    pub index: usize,
    pub cause: String,
}

/// A run with a `kind` tag, so that it can be extracted and used as a report.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
enum TaggedRun<'a> {
    Conform(Cow<'a, ConformReport>),
}

fn serialize_tagged_runs<S: Serializer>(runs: &[ConformReport], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(runs.iter().map(|run| TaggedRun::Conform(Cow::Borrowed(run))))
}

fn deserialize_tagged_runs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<ConformReport>, D::Error> {
    Ok(Vec::deserialize(deserializer)?.into_iter().map(|TaggedRun::Conform(run)| run.into_owned()).collect())
}

impl CompareReport {
    pub fn new(command: String, runs: Vec<ConformReport>) -> Self {
        let mut compare = Self { schema: Schema, command, differences: Vec::new(), failed_targets: Vec::new(), runs };
        let has_different_outcomes = |id: &&str| {
            let outcomes: Vec<_> = compare.iter_outcomes(id).flatten().collect();
            outcomes.windows(2).any(|pair| pair[0] != pair[1])
        };
        compare.differences =
            compare.list_check_ids().into_iter().filter(has_different_outcomes).map(str::to_owned).collect();
        compare
    }

    pub fn reevaluate_checks(self) -> Self {
        let runs = self.runs.into_iter().map(ConformReport::reevaluate_checks).collect();
        Self { failed_targets: self.failed_targets, ..Self::new(self.command, runs) }
    }

    /// The run that decides the exit code: that of the last target, if it could be run.
    pub fn get_last_run_mut(&mut self) -> Option<&mut ConformReport> {
        self.get_gated_run_index().map(|index| &mut self.runs[index])
    }

    /// The index in `runs` of the run that decides the exit code.
    pub fn get_gated_run_index(&self) -> Option<usize> {
        let last_index = self.runs.len().checked_sub(1)?;
        self.failed_targets
            .iter()
            .all(|target| target.index != last_index + self.failed_targets.len())
            .then_some(last_index)
    }

    /// The ids of all checks in any run: `differences` first, and then in registry order.
    pub fn list_check_ids(&self) -> Vec<&str> {
        let mut ids: Vec<_> = self.runs.iter().flat_map(|run| &run.checks).map(|check| check.id.as_str()).collect();
        ids.sort_by_cached_key(|&id| {
            (!self.has_difference(id), registry::list_all().position(|check| check.id == id), id)
        });
        ids.dedup();
        ids
    }

    /// A name for each run. They are numbered if two are of the same target.
    pub fn build_labels(&self) -> Vec<String> {
        let names: Vec<_> = self.runs.iter().map(|run| &run.metadata.target).collect();
        let has_duplicates = names.iter().enumerate().any(|(index, name)| names[..index].contains(name));
        let label =
            |(name, number): (&String, usize)| if has_duplicates { format!("{name} ({number})") } else { name.clone() };
        names.into_iter().zip(1..).map(label).collect()
    }

    pub(super) fn iter_labelled_runs(&self) -> impl Iterator<Item = (String, &ConformReport)> {
        self.build_labels().into_iter().zip(&self.runs)
    }

    /// Each labelled run that has this check, with its verdict.
    pub(super) fn iter_check_results(&self, id: &str) -> impl Iterator<Item = (String, &ConformReport, &CheckResult)> {
        self.iter_labelled_runs().filter_map(move |(label, run)| Some((label, run, run.find_check(id)?)))
    }

    pub(super) fn iter_baselines(&self) -> impl Iterator<Item = &Baseline> {
        self.runs.iter().filter_map(|run| run.baseline.as_ref())
    }

    pub(super) fn has_difference(&self, id: &str) -> bool {
        self.differences.iter().any(|differing_id| differing_id == id)
    }

    fn iter_outcomes(&self, id: &str) -> impl Iterator<Item = Option<Outcome>> {
        self.runs.iter().map(move |run| run.find_check(id).map(|check| check.verdict.outcome))
    }
}
