//! Whether the producer loses events or leaks connections when the receiver keeps them alive.

use std::ops::ControlFlow::{self, Break, Continue};
use std::ops::Range;
use std::time::Duration;

use super::backlog::{Loss, find_loss, is_delivered};
use super::burst::{Burst, RATE_LIMIT_WINDOW};
use crate::check::Check;
use crate::context::CheckContext;
use crate::history::{Delivery, ObservationKind};
use crate::scenario::{Action, ConcurrencyClass, ResponseVariant, Script, ScriptedResponse};
use crate::termination::IdleWait;
use crate::time::{HumanDuration, RunInstant};
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "reuses-connections-safely",
    title: "Kept-alive connections lose no event, and do not accumulate",
    probe: "32 events, of which 8 first get a 500 with a body, are sent without keep-alive and then with it. More \
            follow, up to 256, while the open connections grow. Then the idle ones are closed, and one more is sent.",
    rule: &[
        (Outcome::Pass, "every event is delivered, and the number of open connections levels off"),
        (Outcome::Warn, "open connections still grow with the events after 128"),
        (Outcome::Fail, "a retry or an event is missing that comes without keep-alive"),
        (Outcome::NotApplicable, "each event is sent by a command of its own"),
    ],
    basis: "RFC 9112 sections 9.3 and 9.5; good practice",
    advice: "Share one HTTP client, read or close the body of every response, and retry a request that fails on a \
             connection that was idle.",
    evaluate,
};

const CONTROL_WORKFLOW: &str = "reuses-connections-safely, without keep-alive";
const FAILURES: [ScriptedResponse; 2] =
    [ScriptedResponse::Status(500), ScriptedResponse::Variant(500, ResponseVariant::Large)];
const ROUND_EVENT_COUNT: usize = 8;
/// The connections are counted after each of these rounds. A pool for each of a hundred workers has filled by the last.
const STAGES: [Range<usize>; 5] = [0..2, 2..4, 4..8, 8..16, 16..32];
const CONTROL_ROUNDS: Range<usize> = 0..4;
/// A leak on one kind of failure leaves a connection open for one event in eight.
const MAX_EVENTS_PER_LEAK: usize = 10;
/// Time for a close to reach the other side, so that it does not race with a count or a request.
const CLOSE_DELAY: Duration = Duration::from_millis(200);
/// Longer than the 5 s after which several libraries close an idle connection.
const IDLE_CLOSE_DELAY: Duration = Duration::from_secs(6);

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    if context.history.config.is_command_producer {
        return Ok(Verdict::not_applicable("each event is sent by a command of its own, which shares no connection"));
    }
    let probe = Probe { context, expects_retries: context.query_without_evidence(CheckContext::is_known_to_retry)? };
    context.start_workflow(CONTROL_WORKFLOW, ConcurrencyClass::Shared)?;
    context.create_verified_subscription("A")?;
    if let Some(loss) = probe.send_rounds(CONTROL_ROUNDS)? {
        return Err(Inconclusive::new(
            format!("an event is missing even without keep-alive ({})", loss.evidence),
            "Correct what `no-duplicates-under-burst` and `survives-odd-responses` report first.",
        ));
    }
    context.end_workflow(CONTROL_WORKFLOW);

    context.start_workflow(CHECK.id, ConcurrencyClass::BesideIdle)?;
    context.create_verified_subscription("A")?;
    context.execute_action(Action::KeepConnectionsAlive)?;
    let verdict = match probe.measure_growth()? {
        Continue(verdict) => verdict,
        Break(failure) => return Ok(failure),
    };
    let closed_at = context.execute_action(Action::CloseIdleConnections)?.get_last_activity();
    context.wait_for_duration(closed_at, CLOSE_DELAY, "the close to arrive")?;
    let event =
        context.send_event("after the idle connections were closed", "A", Script::repeat(ScriptedResponse::OK))?;
    Ok(match probe.find_loss(&[event], event.triggered_at, is_delivered)? {
        Some(loss) => Verdict::fail("an event is lost after the receiver has closed an idle connection")
            .with_evidence(loss.evidence),
        None => verdict,
    })
}

struct Probe<'a, 'h> {
    context: &'a CheckContext<'h>,
    expects_retries: bool,
}

impl<'h> Probe<'_, 'h> {
    /// Sends events until the number of open connections levels off. `Break` holds a FAIL.
    fn measure_growth(&self) -> Result<ControlFlow<Verdict, Verdict>, Inconclusive> {
        let mut counts: Vec<(usize, usize)> = Vec::new();
        for (index, rounds) in STAGES.into_iter().enumerate() {
            let describe_counts = |counts: &[(usize, usize)]| {
                let parts =
                    counts.iter().map(|(event_count, open_count)| format!("{open_count} after {event_count} events"));
                format!("open connections: {}", parts.collect::<Vec<_>>().join(", "))
            };
            if let Some(loss) = self.send_rounds(rounds.clone())? {
                self.require_kept_connection(&loss)?;
                let missing = if loss.events[0].attempts.is_empty() { "an event" } else { "a retry" };
                let failure = Verdict::fail(format!(
                    "{missing} is missing if connections are kept alive, but not if they are closed"
                ))
                .with_evidence(loss.evidence);
                return Ok(Break(if counts.is_empty() {
                    failure
                } else {
                    failure.with_evidence(describe_counts(&counts))
                }));
            }
            let is_last = index + 1 == STAGES.len();
            let (event_count, added_count) = (rounds.end * ROUND_EVENT_COUNT, rounds.len() * ROUND_EVENT_COUNT);
            let open_count = self.count_connections(
                &format!("after {event_count} events"),
                if is_last { IDLE_CLOSE_DELAY } else { CLOSE_DELAY },
            )?;
            let growth = counts.last().map(|(_, previous)| open_count.saturating_sub(*previous));
            counts.push((event_count, open_count));
            if growth.is_some_and(|growth| growth * MAX_EVENTS_PER_LEAK < added_count) {
                let summary = format!(
                    "{event_count} events are delivered with keep-alive, and open connections level off at {open_count}"
                );
                return Ok(Continue(Verdict::pass(summary).with_evidence(describe_counts(&counts))));
            }
            if is_last {
                let summary =
                    format!("open connections keep growing: {open_count} after {event_count} events and their retries");
                return Ok(Continue(Verdict::warn(summary).with_evidence(describe_counts(&counts))));
            }
        }
        Err(Inconclusive::new("no connection was counted", "Repeat the run."))
    }

    /// Keep-alive can't be the cause of `loss` if the producer has closed each connection after its one request.
    fn require_kept_connection(&self, loss: &Loss<'_>) -> Result<(), Inconclusive> {
        let actions = self.context.get_workflow()?.1.actions.iter();
        let mut requests =
            actions.flat_map(|record| self.context.get_deliveries(record)).flat_map(Delivery::iter_requests);
        if requests.any(|request| request.is_connection_reused)
            || self.count_connections("after the loss", CLOSE_DELAY)? > 0
        {
            return Ok(());
        }
        Err(Inconclusive::new(
            format!("an event is missing, but the producer kept no connection ({})", loss.evidence),
            "Find out whether a quota or a count of failures disabled the endpoint, and lift it for the test.",
        ))
    }

    /// Sends each round once the previous one has arrived, and then waits for the retries.
    fn send_rounds(&self, rounds: Range<usize>) -> Result<Option<Loss<'h>>, Inconclusive> {
        let (mut events, mut since) = (Vec::new(), RunInstant::START);
        for round in rounds {
            let failing = FAILURES.map(|failure| (Script::with_faults([failure]), 1));
            let healthy = (Script::repeat(ScriptedResponse::OK), ROUND_EVENT_COUNT - FAILURES.len());
            for (script, count) in failing.into_iter().chain([healthy]) {
                let burst = Burst::send_events(self.context, &format!("round {}", round + 1), "A", script, count)?;
                since = burst.trigger_range.to;
                events.extend(burst.events);
            }
            if let Some(loss) = self.find_loss(&events, since, |event| !event.attempts.is_empty())? {
                return Ok(Some(loss));
            }
        }
        self.find_loss(&events, since, |event| is_delivered(event) || !self.expects_retries)
    }

    /// An exhausted pool stops canaries too, so the control workflow stands in for them.
    fn find_loss(
        &self,
        events: &[&'h Delivery],
        since: RunInstant,
        is_complete: impl Fn(&Delivery) -> bool,
    ) -> Result<Option<Loss<'h>>, Inconclusive> {
        find_loss(self.context, events, since, is_complete, |event, idle_since| {
            IdleWait { extra_delay: RATE_LIMIT_WINDOW, ..IdleWait::without_canary(idle_since) }
                .confirm_termination(self.context, event)
        })
    }

    fn count_connections(&self, label: &str, delay: Duration) -> Result<usize, Inconclusive> {
        let record = self
            .context
            .execute_action(Action::CountConnections { label: label.into(), delay: HumanDuration(delay) })?;
        let count =
            self.context.history.iter_observations(record.started_at).find_map(|observation| match observation.kind {
                ObservationKind::OpenConnections(count) => Some(count),
                _ => None,
            });
        count.ok_or_else(|| Inconclusive::new("the saved run lacks the count of connections", "Repeat the run."))
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;

    /// The control workflow has 33 events. `count_open` gets the number of events since then.
    fn build_runner(count_open: fn(usize) -> usize) -> FakeRunner {
        FakeRunner::new(&CHECK).with_retries(0.5).with_observations(move |action, event_count| {
            matches!(action, Action::CountConnections { .. })
                .then(|| ObservationKind::OpenConnections(count_open(event_count - 34)))
        })
    }

    #[test]
    fn a_pool_that_fills_passes() {
        build_runner(|_| 0).assert_outcome(Outcome::Pass, "32 events are delivered");
        build_runner(|event_count| event_count.min(64)).assert_outcome(Outcome::Pass, "level off at 64");
    }

    #[test]
    fn a_leak_on_every_event_or_on_one_kind_of_failure_warns() {
        build_runner(|event_count| event_count).assert_outcome(Outcome::Warn, "256 after 256 events");
        build_runner(|event_count| event_count / 8).assert_outcome(Outcome::Warn, "growing: 32 after 256");
    }

    #[test]
    fn loss_fails_only_with_keep_alive() {
        let stop_at =
            |limit| move |event: &TriggeredEvent| if event.index < limit { event.list_attempts(0.5) } else { vec![] };
        build_runner(|_| 2).with_schedule(stop_at(40)).assert_outcome(Outcome::Fail, "an event is missing if");
        build_runner(|_| 0).with_schedule(stop_at(40)).assert_outcome(Outcome::Inconclusive, "kept no connection");
        build_runner(|_| 2).with_schedule(stop_at(20)).assert_outcome(Outcome::Inconclusive, "even without keep-alive");
        build_runner(|_| 2)
            .with_schedule(|event| if event.index < 34 { event.list_attempts(0.5) } else { vec![0.0] })
            .assert_outcome(Outcome::Fail, "a retry is missing");
        build_runner(|_| 2)
            .with_arrivals("were closed", &[])
            .assert_outcome(Outcome::Fail, "closed an idle connection");
    }

    #[test]
    fn a_command_is_not_applicable() {
        let mut runner = FakeRunner::new(&CHECK);
        runner.history.config.is_command_producer = true;
        runner.assert_outcome(Outcome::NotApplicable, "a command of its own");
    }
}
