//! Drives a session whose events a person sends.
//!
//! The `prompter` asks for one event at a time. The `handler` gives each request to the `matcher`, which takes the next
//! new event as that probe's.

mod handler;
mod matcher;
mod prompter;

use std::sync::Arc;

use hookproof_checks::history::{AbortReason, DeliveryId, History, InvalidationReason};
use tokio_util::sync::CancellationToken;

use self::handler::{ClassifiedRequest, ManualHandler};
use self::matcher::RequestMatch;
use self::prompter::Prompter;
use super::ConformOptions;
use super::check_timer::CheckTimer;
use super::progress_reporter::ProgressReporter;
use crate::producer::Target;
use crate::progress::Progress;
use crate::scheduler::manual::{EventIdentity, ManualScheduler};
use crate::session::{Command, Session, SessionConfig, SetupError, SubscriptionPolicy};

/// Once this many duplicates have answered one prompt, the producer's events are taken to be identical.
const MAX_DUPLICATE_COUNT: usize = 3;
/// Once this many probes have been discarded, the producer's retries are taken to be unrecognisable.
const MAX_DISCARDED_PROBE_COUNT: usize = 3;
const MAX_DESCRIPTION_CHARS: usize = 200;

pub async fn run(
    target: Target,
    config: &SessionConfig,
    options: &ConformOptions,
    progress: &Progress,
    interrupt: &CancellationToken,
) -> Result<History, SetupError> {
    let (mut session, receiver) = Session::open(target, config, SubscriptionPolicy::Shared)?;
    let (handler, producer) = (Arc::new(ManualHandler::new(&session)), session.executor.producer.clone());
    let (server, url) = (receiver.serve(handler.clone()), session.executor.correlator.build_run_url());
    let (mut has_started, mut timer) = (false, CheckTimer::new(&options.checks));
    let drive = async |session: &mut Session| {
        producer.start().await?;
        has_started = true;
        progress.log(&format!("register this URL with the producer: {url}"));
        session.ca_file.iter().for_each(|file| progress.log(&format!("the producer must trust {}", file.display())));
        let driver = Driver { session, handler: &handler, prompter: Prompter::new(progress), duplicate_count: 0 };
        Ok(driver.run_probes(options, progress, &mut timer).await.err())
    };
    let result = session.run_until_aborted(options.max_time, interrupt, drive).await;
    let check_durations = timer.into_durations();
    let history = session.stop(progress).await;
    server.stop().await;
    let abort_reason = match result {
        // The usual diagnosis is about triggers and markers.
        Err(SetupError::NoDelivery { output, .. }) if has_started => {
            let observed = format!("no event arrived at {url} within --max-time");
            return Err(SetupError::NoDelivery { observed, causes: Vec::new(), output });
        }
        result => result?,
    };
    Ok(producer.redact_record(History { abort_reason, check_durations, ..history }))
}

struct Driver<'a> {
    session: &'a mut Session,
    handler: &'a ManualHandler,
    prompter: Prompter<'a>,
    /// The duplicates that have arrived since the latest new event, while a prompt was open.
    duplicate_count: usize,
}

impl Driver<'_> {
    async fn run_probes(
        mut self,
        options: &ConformOptions,
        progress: &Progress,
        timer: &mut CheckTimer,
    ) -> Result<(), AbortReason> {
        let scheduler = ManualScheduler { checks: options.checks.clone(), max_concurrency: options.concurrency };
        let mut reporter = ProgressReporter::new(progress, options.checks.len());
        self.session.synchronize();
        loop {
            // Read after the history was synchronized, so that no verdict precedes a request that invalidates it.
            let (requests, identity) = {
                let mut state = self.handler.lock_state();
                (std::mem::take(&mut state.requests), state.matcher.get_identity())
            };
            requests.into_iter().try_for_each(|request| self.handle_request(request, identity))?;
            self.session.ensure_producer_is_running()?;
            let decision = scheduler.decide_commands(self.session.store(), identity);
            timer.set_running_checks(&decision.requirements.running_checks);
            if decision.is_completed {
                return Ok(());
            }
            let history = self.session.history();
            if let Some(delivery) = self.find_unprompted_delivery() {
                self.handler.lock_state().matcher.open_prompt(delivery);
                self.prompter.prompt_for_event(history, delivery, decision.expected_event_count, identity);
            }
            self.prompter.report_changes(history);
            reporter.report_progress(&decision.requirements, history);
            decision.commands.into_iter().for_each(|command| self.session.execute(command));
            self.session.wait_for_activity().await;
        }
    }

    /// The latest delivery, once its empty trigger has run. By then its requests are analysed with the secret.
    fn find_unprompted_delivery(&self) -> Option<DeliveryId> {
        let (delivery, _) = self.session.history().iter_deliveries().next_back()?;
        let has_trigger_ended = self.session.store().get_trigger(delivery)?.ended_at.is_some();
        (has_trigger_ended && !self.prompter.has_prompted(delivery)).then_some(delivery)
    }

    fn handle_request(&mut self, request: ClassifiedRequest, identity: EventIdentity) -> Result<(), AbortReason> {
        let redactor = self.session.executor.producer.redactor();
        let description: String = redactor.redact(&request.description).chars().take(MAX_DESCRIPTION_CHARS).collect();
        let has_stable_id = identity == EventIdentity::StableId;
        match request.class {
            Err(reason) => self.prompter.log_warning(&format!("ignored {description}: {reason}")),
            Ok(RequestMatch::NewEvent(delivery)) => {
                self.duplicate_count = 0;
                self.prompter.confirm_event(self.session.history(), delivery, &description);
            }
            Ok(RequestMatch::Duplicate(delivery)) if request.was_prompt_open => {
                self.duplicate_count += usize::from(!has_stable_id);
                if self.duplicate_count >= MAX_DUPLICATE_COUNT {
                    return Err(AbortReason::IdenticalEvents);
                }
                self.prompter.warn_of_repetition(delivery);
                if !has_stable_id && self.handler.lock_state().matcher.is_prompt_open() {
                    self.prompter.repeat_prompt();
                }
            }
            Ok(RequestMatch::Retry(delivery)) if request.was_prompt_open && !has_stable_id => {
                if self.session.history()[delivery].cancelled_at.is_some() {
                    self.prompter.warn_of_repetition(delivery);
                }
            }
            Ok(RequestMatch::Retry(_) | RequestMatch::Duplicate(_)) => {}
            Ok(RequestMatch::Unexpected) => {
                self.prompter.log_warning(&format!("ignored {description}: no prompt asked for this event"));
            }
            Ok(RequestMatch::PossibleRetry(delivery)) => {
                self.prompter.log_warning(&format!(
                    "{description} may be a changed retry of event {0} or another event, so event {0} is discarded",
                    delivery.0 + 1
                ));
                self.discard_probe(delivery);
                let deliveries = self.session.history().deliveries.iter();
                let discarded =
                    deliveries.filter(|probe| probe.invalidation == Some(InvalidationReason::AmbiguousRequest));
                if discarded.count() >= MAX_DISCARDED_PROBE_COUNT && !has_stable_id {
                    return Err(AbortReason::AmbiguousRequests);
                }
            }
            Ok(RequestMatch::Contradiction) => {
                let probes = self.session.history().iter_deliveries().filter(|(_, probe)| !probe.scenario.is_healthy());
                Vec::from_iter(probes.map(|(id, _)| id)).into_iter().for_each(|probe| self.discard_probe(probe));
                return Err(AbortReason::AmbiguousRequests);
            }
        }
        Ok(())
    }

    fn discard_probe(&mut self, delivery: DeliveryId) {
        self.session.execute(Command::Cancel(delivery, Some(InvalidationReason::AmbiguousRequest)));
    }
}
