//! Triggers many events concurrently on one subscription.

use std::time::Duration;

use crate::context::CheckContext;
use crate::history::Delivery;
use crate::scenario::{Action, Script};
use crate::termination::IdleWait;
use crate::time::{RunInstant, TimeRange};
use crate::verdict::{Inconclusive, Verdict};

/// A rate limiter may delay events until its next window.
pub const RATE_LIMIT_WINDOW: Duration = Duration::from_secs(60);

pub struct Burst<'a, 'h> {
    /// The events that the producer accepted. Rejecting some at ingest is correct behaviour.
    pub events: Vec<&'h Delivery>,
    /// From the start of the first trigger to the end of the last.
    pub trigger_range: TimeRange,
    subscription: &'a str,
}

impl<'a, 'h> Burst<'a, 'h> {
    pub fn send_events(
        context: &CheckContext<'h>,
        label: &str,
        subscription: &'a str,
        script: Script,
        count: usize,
    ) -> Result<Self, Inconclusive> {
        let record = context.execute_action(Action::Send {
            label: label.into(),
            recipient: subscription.into(),
            script,
            count,
        })?;
        let mut events = context.get_deliveries(record);
        let was_rejected = |event: &Delivery| event.was_lost() || event.exit.is_some_and(|exit| exit.code != Some(0));
        events.retain(|event| !event.attempts.is_empty() || !was_rejected(event));
        Ok(Self {
            events,
            trigger_range: TimeRange { from: record.started_at, to: record.get_last_activity() },
            subscription,
        })
    }

    /// Returns the sorted arrival times of first attempts. A request that carries several events counts once.
    pub fn get_arrival_times(&self) -> Vec<RunInstant> {
        let mut arrivals: Vec<_> =
            self.events.iter().filter_map(|event| Some(event.attempts.first()?.arrived_at)).collect();
        arrivals.sort();
        arrivals.dedup();
        arrivals
    }

    pub fn get_last_activity(&self) -> RunInstant {
        let attempts = self.events.iter().flat_map(|event| &event.attempts);
        attempts.map(|attempt| attempt.get_last_activity()).fold(self.trigger_range.to, RunInstant::max)
    }

    /// Waits for every event, and returns a FAIL if there is evidence that one never arrives.
    pub fn find_lost_event(
        &self,
        context: &CheckContext<'h>,
        is_limited: bool,
    ) -> Result<Option<Verdict>, Inconclusive> {
        let missing: Vec<_> = self.events.iter().filter(|event| event.attempts.is_empty()).collect();
        let Some(first) = missing.first() else { return Ok(None) };
        context.wait_for_duration(
            self.get_last_activity(),
            context.get_latency_threshold(),
            "the rest of the burst",
        )?;
        let extra_delay = if is_limited { RATE_LIMIT_WINDOW } else { Duration::ZERO };
        let evidence = IdleWait { extra_delay, ..IdleWait::new(self.get_last_activity(), self.subscription) }
            .confirm_termination(context, context.add_evidence(first))?;
        let count = format!("{} of its {} events had not arrived by then", missing.len(), self.events.len());
        Ok(Some(
            Verdict::fail("an accepted event of a burst never arrived").with_evidence(evidence).with_evidence(count),
        ))
    }
}
