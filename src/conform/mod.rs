//! Drives a session by the scheduler's decisions, until the checks have all that they require.

mod check_timer;
mod manual;
mod progress_reporter;

use std::num::NonZeroUsize;
use std::time::Duration;

use check_timer::CheckTimer;
use hookproof_checks::Check;
use hookproof_checks::history::{AbortReason, History};
use hookproof_checks::registry::EXIT_CHECK;
use progress_reporter::ProgressReporter;
use tokio_util::sync::CancellationToken;

use crate::producer::Target;
use crate::progress::Progress;
use crate::scheduler::{PendingRequirements, RunStatus, Scheduler};
use crate::session::{
    Session, SessionConfig, SetupError, SubscriptionPolicy, calibrate_warp, run_preflight, subscription_cache,
};

#[derive(Clone)]
pub struct ConformOptions {
    pub checks: Vec<&'static Check>,
    /// The checks that `--skip` left out.
    pub skipped_checks: Vec<&'static Check>,
    pub session: SessionConfig,
    /// The most probes in flight at once. Without it, as many as is shown to be safe.
    pub concurrency: Option<NonZeroUsize>,
    /// Real time, for the whole run.
    pub max_time: Duration,
}

/// Whatever the result, the producer's processes have been stopped when it returns.
pub async fn run(
    target: Target,
    options: &ConformOptions,
    progress: &Progress,
    interrupt: &CancellationToken,
) -> Result<History, SetupError> {
    let mut config =
        SessionConfig { is_serial: options.concurrency == Some(NonZeroUsize::MIN), ..options.session.clone() };
    if target.is_manual() {
        return manual::run(target, &config, options, progress, interrupt).await;
    }
    config.endpoint.has_second_origin = true;
    let (mut session, receiver) = Session::open(target, &config, SubscriptionPolicy::PerProbe)?;
    let (server, producer) = (receiver.serve(session.router.clone()), session.executor.producer.clone());
    let (mut history_at_exit, mut timer) = (None, CheckTimer::new(&options.checks));
    let drive = async |session: &mut Session| {
        run_preflight(session, progress, subscription_cache::get_resend_interval(session)).await?;
        let requirements =
            PendingRequirements::from_checks(&options.checks, session.history(), &mut Default::default());
        subscription_cache::detect_cache(session, requirements.count_queued_probes(), progress).await;
        let warp_mode = calibrate_warp(session, progress).await;
        let scheduler = Scheduler::new(options.checks.clone(), options.concurrency, warp_mode);
        let abort_reason =
            run_probes(session, scheduler, ProgressReporter::new(progress, options.checks.len()), &mut timer)
                .await
                .err();
        let has_exited =
            matches!(abort_reason, Some(AbortReason::ProducerExited(_))) && producer.find_exited_process().is_some();
        if !has_exited || options.checks.iter().all(|check| check.id != EXIT_CHECK.id) {
            return Ok(abort_reason);
        }
        // The other checks keep the history as it is now, because a restart would distort what they observe.
        history_at_exit = Some(History { abort_reason: abort_reason.clone(), ..session.history().clone() });
        progress.log("A process of the producer has exited, so it is restarted, and each socket fault is tried alone.");
        if !session.resume_after_exit().await {
            return Ok(abort_reason);
        }
        let scheduler = Scheduler::new(vec![EXIT_CHECK], options.concurrency, warp_mode);
        Ok(run_probes(session, scheduler, ProgressReporter::new(progress, 1), &mut timer).await.err())
    };
    let result = session.run_until_aborted(options.max_time, interrupt, drive).await;
    let check_durations = timer.into_durations();
    let history = session.stop(progress).await;
    server.stop().await;
    let history = History { abort_reason: result?, ..history };
    Ok(producer.redact_record(match history_at_exit {
        Some(at_exit) => History {
            cleanup_warnings: history.cleanup_warnings.clone(),
            after_exit: Some(Box::new(history)),
            check_durations,
            ..at_exit
        },
        None => History { check_durations, ..history },
    }))
}

async fn run_probes(
    session: &mut Session,
    mut scheduler: Scheduler,
    mut reporter: ProgressReporter<'_>,
    timer: &mut CheckTimer,
) -> Result<(), AbortReason> {
    session.synchronize();
    loop {
        session.ensure_producer_is_running()?;
        let decision = scheduler.decide_commands(session.store());
        session.clock().set_warp_mode(decision.warp_mode);
        timer.set_running_checks(&decision.requirements.running_checks);
        if decision.status == RunStatus::Running {
            reporter.report_progress(&decision.requirements, session.history());
        }
        decision.commands.into_iter().for_each(|command| session.execute(command));
        match decision.status {
            RunStatus::Running => {
                subscription_cache::replenish_spares(session, decision.requirements.count_queued_probes()).await;
                session.wait_for_activity().await;
            }
            RunStatus::Completed => return Ok(()),
            RunStatus::Aborted(reason) => return Err(reason),
        }
    }
}
