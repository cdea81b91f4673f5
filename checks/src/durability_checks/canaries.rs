//! The healthy events that show when the producer works again.

use std::time::Duration;

use crate::context::CheckContext;
use crate::history::Delivery;
use crate::time::RunInstant;
use crate::verdict::Inconclusive;

const TRIGGER_RETRY_DELAY: Duration = Duration::from_millis(100);
/// No guarantee bounds a reconnection, so the idle timeout does. That of a warped run is far longer than needed.
const MAX_WARPED_RECONNECT_TIMEOUT: Duration = Duration::from_hours(1);

pub struct Canary<'h> {
    pub event: &'h Delivery,
    pub is_accepted: bool,
}

/// Sends healthy events at growing intervals, until one has arrived or the producer has had time to reconnect.
pub fn send_canaries<'h>(
    context: &CheckContext<'h>,
    probe_label: &str,
    since: RunInstant,
    subscription: &str,
) -> Result<Vec<Canary<'h>>, Inconclusive> {
    let idle_timeout = context.history.config.idle_timeout;
    let timeout =
        idle_timeout.duration.min(if idle_timeout.is_explicit { Duration::MAX } else { MAX_WARPED_RECONNECT_TIMEOUT });
    let mut canaries = Vec::new();
    loop {
        let label = format!("canary {} after {probe_label}", canaries.len() + 1);
        let (record, event) = context.try_send_healthy_event(&label, subscription)?;
        let (is_accepted, sent_at) = (record.error.is_none(), record.get_last_activity());
        canaries.push(Canary { event, is_accepted });
        let elapsed = record.started_at - since;
        let delay = elapsed.max(if is_accepted { context.get_latency_threshold() } else { TRIGGER_RETRY_DELAY });
        // A later arrival must not end the loop at an earlier canary, or the next evaluation would miss the rest.
        let has_arrived = |canary: &Canary<'_>| is_acknowledged_by(canary.event, sent_at + delay);
        if canaries.iter().any(has_arrived) || elapsed >= timeout {
            return Ok(canaries);
        }
        context.wait_for_duration(sent_at, delay.min(timeout - elapsed), "delivery to resume")?;
    }
}

pub fn is_acknowledged_by(event: &Delivery, deadline: RunInstant) -> bool {
    event.get_acknowledgement_time().is_some_and(|at| at <= deadline)
}
