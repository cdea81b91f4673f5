//! Shows which checks have finished, and what the others are waiting for.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use hookproof_checks::history::{Attempt, Coupling, History};
use hookproof_checks::scenario::Action;
use hookproof_checks::time::DisplayDuration;
use hookproof_checks::{Inconclusive, Outcome};

use crate::progress::Progress;
use crate::scheduler::PendingRequirements;

pub struct ProgressReporter<'a> {
    progress: &'a Progress,
    check_count: usize,
    logged_outcomes: HashMap<&'static str, Outcome>,
    logged_coupling: Coupling,
    has_logged_warp_failure: bool,
    /// The awaited things whose hint has been shown.
    logged_hints: HashSet<&'static str>,
}

impl<'a> ProgressReporter<'a> {
    pub fn new(progress: &'a Progress, check_count: usize) -> Self {
        Self {
            progress,
            check_count,
            logged_outcomes: HashMap::new(),
            logged_coupling: Coupling::NotObserved,
            has_logged_warp_failure: false,
            logged_hints: HashSet::new(),
        }
    }

    pub fn report_progress(&mut self, requirements: &PendingRequirements, history: &History) {
        // Another check's probe may yet decide an inconclusive check, so only the report shows `?`.
        for &(check, outcome) in
            requirements.finished_checks.iter().filter(|(_, outcome)| *outcome != Outcome::Inconclusive)
        {
            if self.logged_outcomes.insert(check.id, outcome) != Some(outcome) {
                self.progress.log_milestone(&format!("{outcome:4} {}", check.id));
            }
        }
        if std::mem::replace(&mut self.logged_coupling, history.coupling) != history.coupling {
            self.progress.log(history.coupling.get_description());
        }
        if let Some(failure) = history.get_warp_failure()
            && !std::mem::replace(&mut self.has_logged_warp_failure, true)
        {
            self.progress.log(&format!("{failure}, so the run goes on in real time"));
        }
        for (awaited, Inconclusive { reason, hint, .. }) in &requirements.hints {
            if self.logged_hints.insert(awaited) {
                let idle_timeout = DisplayDuration(history.config.idle_timeout.duration);
                self.progress.log(&format!(
                    "Waiting up to {idle_timeout} for {awaited}. Without it the verdict will be `?`, as {reason}. {hint}"
                ));
            }
        }
        let warped_time = history.warp.as_ref().map(|warp| {
            let [warped, real] = [history.observed_until.elapsed(), warp.real_time].map(DisplayDuration);
            format!(", {warped} of producer time in {real}")
        });
        let finished_count = requirements.finished_checks.len();
        let headline =
            format!("{finished_count} of {} checks done{}", self.check_count, warped_time.unwrap_or_default());
        self.progress.show_status(&headline, &list_pending_work(requirements, history));
    }
}

fn list_pending_work(requirements: &PendingRequirements, history: &History) -> Vec<String> {
    let awaited = requirements.awaited.iter().map(|(&id, waiting_for)| {
        let delivery = &history[id];
        let since = delivery.attempts.last().map_or(delivery.triggered_at, Attempt::get_last_activity);
        let waited = DisplayDuration(Duration::from_secs((history.observed_until - since).as_secs()));
        format!("{}: waiting for {waiting_for} ({waited} so far)", delivery.scenario)
    });
    let queued_count = requirements.count_queued_probes();
    let running = history.workflows.iter().filter(|workflow| workflow.ended_at.is_none());
    let mut lines: Vec<_> =
        awaited.chain((queued_count > 0).then(|| format!("{queued_count} more to start"))).collect();
    lines.extend(running.map(|workflow| {
        let traced_label = workflow.actions.iter().rev().find_map(|record| match &record.action {
            Action::Trace { label, .. } => Some(format!(", at {label}")),
            _ => None,
        });
        format!("running {}{}", workflow.name, traced_label.unwrap_or_default())
    }));
    lines.dedup();
    lines
}
