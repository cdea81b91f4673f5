//! The search that the three `no-loss` checks share: one fault at each point, until a loss is confirmed.

use std::time::Duration;

use super::coverage::Coverage;
use super::event_life::{EventLife, StepPoint};
use super::fault_probe::{FaultProbe, MAX_TRY_COUNT, describe_unreached_point, format_label};
use super::finding::{add_database_notes, add_stack_trace, confirm_finding, describe_point};
use super::recovery::{Loss, wait_for_resumption};
use crate::context::CheckContext;
use crate::scenario::{Action, ConcurrencyClass, Fault, FaultKind, Scenario};
use crate::time::{DisplayDuration, RunInstant};
use crate::verdict::{EvaluationResult, Inconclusive, Verdict};

pub const RULE_PASS: &str = "every accepted event is delivered, and so are later events";
pub const RULE_FAIL: &str = "twice at one point, an accepted event is never delivered, or delivery does not resume";
const RECONNECT_ADVICE: &str =
    "Reconnect to the database after an error, and keep each worker loop running through it.";
/// A lease up to this long would expire during later faults, so each event waits it out before the next is sent.
const MAX_SERIAL_LEASE: Duration = Duration::from_secs(5);

pub struct LossSearch<'a, 'h> {
    context: &'a CheckContext<'h>,
    life: &'a EventLife<'h>,
    kind: FaultKind,
    /// Completes "an accepted event was lost in …".
    fault_name: &'static str,
    /// The subscription of the next event. A new one follows each restart.
    subscription: String,
    coverage: Coverage,
}

impl<'a, 'h> LossSearch<'a, 'h> {
    pub fn start(
        context: &'a CheckContext<'h>,
        check_id: &'static str,
        life: &'a EventLife<'h>,
        kind: FaultKind,
        fault_name: &'static str,
    ) -> Result<Self, Inconclusive> {
        context.start_workflow(check_id, ConcurrencyClass::Last)?;
        context.create_verified_subscription("A")?;
        Ok(Self { context, life, kind, fault_name, subscription: "A".into(), coverage: Coverage::default() })
    }

    pub fn search_points(mut self, points: &[StepPoint]) -> EvaluationResult {
        let context = self.context;
        let verdict = match self.find_confirmed_loss(points)? {
            Some(finding) => finding,
            None => {
                self.prepare_next_check()?;
                self.life.example.inspect(|example| _ = context.add_evidence(example));
                self.coverage.build_pass(context, &format!("no accepted event was lost in {}", self.fault_name))?
            }
        };
        Ok(add_database_notes(context, verdict))
    }

    fn find_confirmed_loss(&mut self, points: &[StepPoint]) -> Result<Option<Verdict>, Inconclusive> {
        let context = self.context;
        // Events that wait for a long lease wait together, after the last fault.
        let is_lease_long = context.history.config.guarantees.lease.is_none_or(|lease| lease.0 > MAX_SERIAL_LEASE);
        let usual_delay = context.get_latency_threshold() + self.life.retry_interval.unwrap_or_default() * 2;
        let (mut deferred, mut last_resumed_at) = (Vec::new(), RunInstant::START);
        for (point_index, &point) in points.iter().enumerate() {
            let mut labels = (0..MAX_TRY_COUNT).map(|try_index| format_label(point_index, try_index));
            let Some(probe) = labels.find_map(|label| self.run_probe(&label, point, false).transpose()).transpose()?
            else {
                let location = describe_point(self.life, point);
                self.coverage.unreached.push(describe_unreached_point(context, point_index, location));
                continue;
            };
            self.coverage.tested_count += 1;
            let loss = match wait_for_resumption(context, probe, &self.subscription)? {
                Err(loss) => Some(loss),
                Ok(resumption) => {
                    last_resumed_at = resumption.at;
                    if is_lease_long && !resumption.is_delivered_within(context, usual_delay)? {
                        deferred.push((point, probe, resumption));
                        continue;
                    }
                    let loss = resumption.find_lost_event(context, resumption.at, &self.subscription)?;
                    // The statements that complete these events must not be taken for the next one's.
                    let delay = self.life.get_completion_delay();
                    context.wait_for_duration(
                        resumption.get_last_acknowledgement(),
                        delay,
                        "the delivery to be recorded",
                    )?;
                    loss
                }
            };
            if let Some(finding) = self.confirm_loss(point, probe, loss)? {
                return Ok(Some(finding));
            }
        }
        for (point, mut probe, resumption) in deferred {
            let mut loss = resumption.find_lost_event(context, last_resumed_at, &self.subscription)?;
            // A later restart may have released the event, by the exit of its holder or by recovery at start-up.
            let is_rescued = match self.kind {
                FaultKind::Crash => resumption.get_last_acknowledgement() <= last_resumed_at,
                _ => context.history.restarts.iter().any(|restart| resumption.may_be_rescued_by(restart.at)),
            };
            if loss.is_none() && is_rescued {
                match self.run_probe_alone(&format!("{}, alone", probe.get_label()), point, false)? {
                    Some(result) => (probe, loss) = result,
                    None => {
                        self.coverage.tested_count -= 1;
                        self.coverage.unreached.push(describe_point(self.life, point));
                    }
                }
            }
            if let Some(finding) = self.confirm_loss(point, probe, loss)? {
                return Ok(Some(finding));
            }
        }
        Ok(None)
    }

    /// Returns the finding for `loss`, if another event with the same fault is lost too.
    fn confirm_loss(
        &mut self,
        point: StepPoint,
        probe: FaultProbe<'h>,
        loss: Option<Loss<'h>>,
    ) -> Result<Option<Verdict>, Inconclusive> {
        let (Some(loss), context) = (loss, self.context) else { return Ok(None) };
        let verdict = self.build_finding(point, probe, &loss);
        self.restart_producer(probe)?;
        // A fault that stops one worker shows only once it has stopped that of every process.
        for number in 1..=MAX_TRY_COUNT.max(context.history.config.process_names.len()) {
            let label = format!("repetition {number} of {}", probe.get_label());
            if let Some((second, Some(_))) = self.run_probe_alone(&label, point, true)? {
                self.restart_producer(second)?;
                self.rule_out_exhausted_retries(&loss)?;
                return Ok(Some(confirm_finding(context, verdict, [probe, second])));
            }
        }
        self.coverage.unconfirmed.get_or_insert(verdict.summary);
        Ok(None)
    }

    /// As [`Self::run_probe`], and waits for the event with no further fault.
    fn run_probe_alone(
        &self,
        label: &str,
        point: StepPoint,
        is_confirmation: bool,
    ) -> Result<Option<(FaultProbe<'h>, Option<Loss<'h>>)>, Inconclusive> {
        let Some(probe) = self.run_probe(label, point, is_confirmation)? else { return Ok(None) };
        let loss = match wait_for_resumption(self.context, probe, &self.subscription)? {
            Ok(resumption) => resumption.find_lost_event(self.context, resumption.at, &self.subscription)?,
            Err(loss) => Some(loss),
        };
        Ok(Some((probe, loss)))
    }

    /// Returns `None` if the event did not reach `point`.
    fn run_probe(
        &self,
        label: &str,
        StepPoint { point, .. }: StepPoint,
        is_confirmation: bool,
    ) -> Result<Option<FaultProbe<'h>>, Inconclusive> {
        let script = self.life.build_script(point.attempt_count);
        FaultProbe::run(
            self.context,
            label,
            &self.subscription,
            script,
            Fault { kind: self.kind, point, is_confirmation },
        )
    }

    /// Follows each loss, as a stopped worker would otherwise be blamed on every later event.
    fn restart_producer(&mut self, probe: FaultProbe<'h>) -> Result<(), Inconclusive> {
        let label = format!("the restart after {}", probe.get_label());
        self.context.execute_action(Action::Restart { label: label.clone() })?;
        self.subscription = format!("a subscription made after {label}");
        self.context.create_verified_subscription(&self.subscription).map(drop)
    }

    /// A fault may use up an attempt, which loses the event only if it was the last.
    fn rule_out_exhausted_retries(&self, loss: &Loss<'_>) -> Result<(), Inconclusive> {
        let schedule = self.context.history.config.guarantees.schedule.as_ref();
        let Loss::Event { event, .. } = loss else { return Ok(()) };
        if event.attempts.is_empty() || schedule.is_some_and(|intervals| intervals.len() > 1) {
            return Ok(());
        }
        let script = Scenario::with_failures(2).script;
        let control = self.context.send_event(&format!("control for {}", event.marker), &self.subscription, script)?;
        let waiting_for = "a second retry, without which a lost event may only have had its last attempt";
        self.context.wait_until(control.get_acknowledgement_time(), control.triggered_at, waiting_for).map(drop)
    }

    /// Leaves no worker stopped, and no event whose redelivery could be taken for the next check's event.
    fn prepare_next_check(&self) -> Result<(), Inconclusive> {
        let (context, history) = (self.context, self.context.history);
        let actions = &context.get_workflow()?.1.actions;
        let last_probe = actions.iter().rfind(|record| matches!(record.action, Action::EndTrace(_)));
        let last_fault_end = last_probe.map(|record| record.started_at).unwrap_or_default();
        if self.kind != FaultKind::Crash {
            context.execute_action(Action::Restart { label: "the last restart".into() })?;
        }
        let is_claim_marked =
            self.life.iter_statements().any(|step| step.record.attempt_count == 1 && step.record.key.has_marker);
        match history.config.guarantees.lease.filter(|_| history.database.is_some() && !is_claim_marked) {
            Some(lease) if lease.0 <= history.config.idle_timeout.duration => {
                context.wait_for_duration(last_fault_end, lease.0, "the last leases to expire")
            }
            _ => Ok(()),
        }
    }

    fn build_finding(&self, point: StepPoint, probe: FaultProbe<'_>, loss: &Loss<'_>) -> Verdict {
        let fault = format!("{} {}", self.fault_name, describe_point(self.life, point));
        let (verdict, consequence) = match loss {
            Loss::Event { event, evidence } => {
                let subject = if std::ptr::eq(*event, probe.event) {
                    "the accepted event"
                } else {
                    "an event that was accepted after the fault"
                };
                (
                    Verdict::fail(format!("an accepted event was lost in {fault}")),
                    format!("{subject} was never delivered; {evidence}"),
                )
            }
            Loss::DeliveryStopped(duration) => (
                Verdict::fail(format!("delivery did not resume, having stopped in {fault}"))
                    .with_advice(RECONNECT_ADVICE),
                format!(
                    "no event was delivered for {}, until hookproof restarted the producer",
                    DisplayDuration(*duration)
                ),
            ),
        };
        add_stack_trace(self.context, verdict, self.life, point, probe).with_evidence(consequence)
    }
}
