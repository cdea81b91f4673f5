//! Tells the user on stderr when to send an event, and what became of each request.

use std::time::Duration;

use hookproof_checks::history::{DeliveryId, History};
use hookproof_checks::time::RunInstant;

use crate::progress::Progress;
use crate::report::format_count;
use crate::scheduler::manual::EventIdentity;

/// A shorter time between an event and the next prompt is not announced.
const MIN_ANNOUNCED_PAUSE: Duration = Duration::from_millis(500);
/// Other clients of a public URL must not scroll the prompt away.
const MAX_WARNINGS_PER_PROMPT: usize = 5;

pub struct Prompter<'a> {
    progress: &'a Progress,
    /// The delivery of the latest prompt.
    prompted: Option<DeliveryId>,
    announced_event_count: usize,
    /// When the latest event arrived, until the next prompt or the request to wait.
    paused_since: Option<RunInstant>,
    warning_count: usize,
    logged_rejection_at: Option<RunInstant>,
    has_explained_content_identity: bool,
}

impl<'a> Prompter<'a> {
    pub fn new(progress: &'a Progress) -> Self {
        Self {
            progress,
            prompted: None,
            announced_event_count: 0,
            paused_since: None,
            warning_count: 0,
            logged_rejection_at: None,
            has_explained_content_identity: false,
        }
    }

    pub fn has_prompted(&self, delivery: DeliveryId) -> bool {
        self.prompted >= Some(delivery)
    }

    pub fn prompt_for_event(
        &mut self,
        history: &History,
        delivery: DeliveryId,
        event_count: usize,
        identity: EventIdentity,
    ) {
        if self.prompted.is_none() {
            self.progress.log(&format!(
                "these checks need {}, or more if a result is unclear. Send one at each prompt, and none in between",
                format_count(event_count, "event")
            ));
        } else if event_count > self.announced_event_count {
            let added = format_count(event_count - self.announced_event_count, "more event");
            self.progress.log(&format!("the checks need {added} to decide"));
        }
        if identity == EventIdentity::Content && !std::mem::replace(&mut self.has_explained_content_identity, true) {
            self.progress.log(
                "no usable event id was found, so each event's body must differ, and events are tested one at a \
                 time. If there is an id, name it with `--event-id`",
            );
        }
        if delivery.0.checked_sub(1).is_some_and(|index| history.deliveries[index].scenario.may_disable_endpoint()) {
            self.progress.log("if the last event has made the producer disable the endpoint, enable it again");
        }
        (self.prompted, self.announced_event_count, self.paused_since, self.warning_count) =
            (Some(delivery), event_count, None, 0);
        self.repeat_prompt();
    }

    pub fn repeat_prompt(&self) {
        if let Some(delivery) = self.prompted {
            self.progress.log(&format!(">>> send event {} of {} now", delivery.0 + 1, self.announced_event_count));
        }
    }

    pub fn confirm_event(&mut self, history: &History, delivery: DeliveryId, description: &str) {
        let script = &history[delivery].scenario.script;
        self.progress.log(&format!("event {} arrived ({description}), and gets {script}", delivery.0 + 1));
        self.paused_since = Some(history.observed_until);
    }

    pub fn warn_of_repetition(&mut self, delivery: DeliveryId) {
        let number = delivery.0 + 1;
        self.log_warning(&format!(
            "a request repeats event {number}. If you sent it, send one with another id or body"
        ));
    }

    pub fn log_warning(&mut self, warning: &str) {
        self.warning_count += 1;
        if self.warning_count <= MAX_WARNINGS_PER_PROMPT {
            self.progress.log(warning);
        }
    }

    /// Announces a pause between prompts, and a request that the receiver rejected, which may have been the user's.
    pub fn report_changes(&mut self, history: &History) {
        if self.paused_since.take_if(|since| history.observed_until - *since > MIN_ANNOUNCED_PAUSE).is_some() {
            self.progress.log("send nothing until the next prompt");
        }
        if let Some(rejected) = history.rejected_requests.last()
            && self.logged_rejection_at.replace(rejected.at) != Some(rejected.at)
        {
            self.log_warning(&format!("rejected a request: {}", rejected.reason));
        }
    }
}
