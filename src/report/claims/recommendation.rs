//! Recommends a strategy for one server from its results.

use hookproof_claims::{AuditVerdict, Strategy, StrategyResult, Timing};

use super::table::{format_ratio, get_rate_range, get_timing};
use super::{describe_load_point, format_strategy_names, remove_duplicates};

#[derive(Clone, Copy)]
struct TimedResult<'a> {
    result: &'a StrategyResult,
    timing: &'a Timing,
    claims_per_second: f64,
}

impl TimedResult<'_> {
    /// Whether the rate ranges overlap. With one round there is no range, and any difference may be noise.
    fn ties_with(&self, faster: &Self) -> bool {
        get_rate_range(self.timing)
            .zip(get_rate_range(faster.timing))
            .is_none_or(|(range, other)| range.end() >= other.start())
    }

    /// Whether it skipped an audit that `other` ran, and not the reverse. Its rate then pays for less.
    fn does_less_than(&self, other: &Self) -> bool {
        let skips_audit_of = |result: &StrategyResult, other: &StrategyResult| {
            let was_run = |id: &String| {
                other
                    .audits
                    .iter()
                    .any(|audit| audit.id == *id && matches!(audit.outcome, AuditVerdict::Pass | AuditVerdict::Warn))
            };
            result.audits.iter().any(|audit| audit.outcome == AuditVerdict::Skipped && was_run(&audit.id))
        };
        skips_audit_of(self.result, other.result) && !skips_audit_of(other.result, self.result)
    }

    fn has_no_warnings(&self) -> bool {
        self.result.warnings.is_empty()
    }

    fn format_name(&self) -> String {
        let speedup = self.timing.ratio_to_cas.filter(|_| self.result.strategy != Strategy::BASELINE);
        let speedup = speedup.map(|speedup| format!(" ({} `cas`)", format_ratio(speedup))).unwrap_or_default();
        format!("`{}`{speedup}", self.result.strategy)
    }
}

/// One line for each timed load point, and one for the incorrect strategies.
pub fn build_recommendations(server: &str, results: &[&StrategyResult]) -> Vec<String> {
    let incorrect: Vec<_> = results.iter().copied().filter(|result| result.is_correct == Some(false)).collect();
    // A race that was detected at one load point exists at all of them.
    let is_correct = |result: &&StrategyResult| incorrect.iter().all(|other| other.strategy != result.strategy);
    let mut lines = Vec::new();
    for load_point in remove_duplicates(results.iter().map(|result| result.load_point())) {
        let candidates = results.iter().copied().filter(is_correct).filter(|result| result.load_point() == load_point);
        let (mut timed, mut untimed) = (Vec::new(), Vec::new());
        for result in candidates {
            match get_timing(result).zip(result.claims_per_second) {
                Some((timing, claims_per_second)) => timed.push(TimedResult { result, timing, claims_per_second }),
                None => untimed.push(result),
            }
        }
        timed.sort_by(|a, b| b.claims_per_second.total_cmp(&a.claims_per_second));
        let untimed_note =
            if untimed.is_empty() { String::new() } else { format!(" Not timed: {}.", format_strategy_names(untimed)) };
        lines.extend(
            recommend_strategy(&timed)
                .map(|choice| format!("{server}, with {}: {choice}{untimed_note}", describe_load_point(load_point))),
        );
    }
    if !incorrect.is_empty() {
        lines.push(format!("{server}: do not use {}, which failed an audit.", format_strategy_names(incorrect)));
    }
    if lines.is_empty() {
        lines.push(format!("{server}: none, as nothing was timed."));
    }
    lines
}

/// `all` holds correct strategies, the fastest first.
fn recommend_strategy(all: &[TimedResult]) -> Option<String> {
    let (lesser, timed): (Vec<TimedResult>, Vec<_>) =
        all.iter().partition(|timed| all.iter().any(|other| timed.does_less_than(other)));
    let fastest = timed.first()?;
    let tied: Vec<_> = timed.iter().filter(|other| other.ties_with(fastest)).collect();
    let all_tied = format_strategy_names(tied.iter().map(|timed| timed.result));
    let recommended = tied.iter().copied().find(|timed| timed.has_no_warnings()).unwrap_or(fastest);
    let mut sentences = vec![match tied.len() {
        _ if all.len() == 1 => {
            format!("{} is correct, and no other strategy was timed.", recommended.format_name())
        }
        1 => format!("use {}.", recommended.format_name()),
        _ if tied.iter().any(|timed| get_rate_range(timed.timing).is_none()) => {
            format!(
                "{} was fastest, but one round cannot distinguish that from noise; pass `--rounds 3`.",
                fastest.format_name()
            )
        }
        _ => format!("use {}. {all_tied} tie, as their spreads overlap.", recommended.format_name()),
    }];
    for TimedResult { result, .. } in tied.iter().filter(|timed| !timed.has_no_warnings()) {
        let warnings = result.warnings.iter().filter_map(|warning| warning.lines().next());
        let warnings: Vec<_> = warnings.map(|line| line.trim_end_matches(['.', ':'])).collect();
        sentences.push(format!("Warning for `{}`: {}.", result.strategy, warnings.join("; ")));
    }
    if let Some(without_warnings) =
        timed.iter().find(|timed| timed.has_no_warnings()).filter(|_| !recommended.has_no_warnings())
    {
        sentences.push(format!("The fastest with no warning is {}.", without_warnings.format_name()));
    }
    if !lesser.is_empty() {
        let names = format_strategy_names(lesser.iter().map(|timed| timed.result));
        sentences.push(format!("Left out for skipping audits that another strategy ran: {names}."));
    }
    Some(sentences.join(" "))
}
