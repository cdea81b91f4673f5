//! Builds a soak's report from the event store.

use std::time::Duration;

use hookproof_checks::history::{AbortReason, History, ProcessRestart};
use hookproof_checks::time::{HumanDuration, RunInstant};

use super::classification::{EventOutcome, classify_event, revise_blocked_outcomes};
use super::context::SoakContext;
use super::event_store::{EventId, EventRecord, EventStore};
use super::ordering::analyze_order;
use crate::producer::StopMode;
use crate::report::RunMetadata;
use crate::report::soak::{
    ConnectionCounts, FailedTriggers, Latency, OrderSummary, ReorderedEvent, SoakReport, SoakSettings, TimelineSample,
    UndeliveredEvent,
};

const MAX_LISTED_REORDERED_EVENTS: usize = 100;
const TIMELINE_SAMPLE_COUNT: u32 = 40;
/// Assumed for a producer that guarantees no timeout.
const DEFAULT_PRODUCER_TIMEOUT: Duration = Duration::from_secs(1);

pub fn build_report(
    context: &SoakContext,
    history: &History,
    metadata: RunMetadata,
    abort_reason: Option<AbortReason>,
) -> SoakReport {
    let (options, events) = (&context.options, context.events.lock());
    let accepted = || events.records.iter().filter(|record| record.accepted_at.is_some());
    let started_at = events.records.iter().map(|record| record.scheduled_at).min().unwrap_or(context.now());
    let get_rate = |count: usize, until: Option<RunInstant>| {
        until.filter(|until| *until > started_at).map(|until| count as f64 / (until - started_at).as_secs_f64())
    };
    let to_relative_times =
        |times: &[RunInstant]| times.iter().map(|at| RunInstant::from_elapsed(*at - started_at)).collect();
    let last_delivery = accepted().filter_map(|record| record.acknowledged_at).max();
    let [dead_lettered_events, lost_events, undecided_events] =
        list_undelivered(context, history, &events, started_at, abort_reason.as_ref());
    let delivered_after_failure =
        events.records.iter().filter(|record| record.accepted_at.is_none() && record.acknowledged_at.is_some());
    SoakReport {
        schema: Default::default(),
        metadata,
        settings: SoakSettings {
            event_count: options.event_count,
            rate: options.rate,
            fault_rate: options.faults.rate,
            seed: options.faults.seed,
            subscription_count: Some(options.subscriptions.count.get()).filter(|count| *count > 1),
            payload_bytes: options.payload_bytes,
            concurrency: options.concurrency.get(),
            slow_response: options.faults.response_delay.map(HumanDuration),
            is_graceful: options.stop_mode == StopMode::Terminate,
        },
        accepted: events.accepted_count,
        delivered: events.delivered_count,
        dead_lettered: dead_lettered_events.len(),
        lost: lost_events.len(),
        undecided: undecided_events.len(),
        duplicates: accepted().map(|record| record.duplicate_count as usize).sum(),
        duplicated_event_count: accepted().filter(|record| record.duplicate_count > 0).count(),
        order: options.checks_order.then(|| summarize_order(context, &events)),
        connections: Some(ConnectionCounts {
            peak: events.peak_connection_count,
            at_end: context.listener.count_open_connections(),
        }),
        stalled_seconds: find_significant_stall(history).map(|stall| stall.as_secs_f64()),
        faults: events.fault_count,
        kill_times: to_relative_times(&events.kills),
        reset_times: to_relative_times(&events.resets),
        restarts: history
            .restarts
            .iter()
            .map(|restart| ProcessRestart { at: RunInstant::from_elapsed(restart.at - started_at), ..*restart })
            .collect(),
        protocol: history.get_protocol_usage(),
        warp: history.warp.clone(),
        failed_triggers: FailedTriggers {
            count: events.failed_trigger_count,
            delivered_count: delivered_after_failure.count().min(events.failed_trigger_count),
            last_error: events.last_trigger_error.clone(),
        },
        seconds: context.now() - started_at,
        accepted_per_second: get_rate(events.accepted_count, accepted().filter_map(|record| record.accepted_at).max()),
        delivered_per_second: get_rate(events.delivered_count, last_delivery),
        latency_seconds: compute_percentiles(accepted().filter_map(get_latency).collect()),
        abort_message: events.abort_message.clone(),
        abort_reason,
        strict: false,
        cleanup_warnings: Vec::new(),
        timeline: build_timeline(
            accepted(),
            started_at,
            last_delivery.unwrap_or(started_at).max(events.last_accepted_at),
        ),
        lost_events,
        dead_lettered_events,
        undecided_events,
    }
}

/// The dead-lettered, the lost and the undecided events.
fn list_undelivered(
    context: &SoakContext,
    history: &History,
    events: &EventStore,
    started_at: RunInstant,
    abort_reason: Option<&AbortReason>,
) -> [Vec<UndeliveredEvent>; 3] {
    let [mut dead_lettered, mut lost, mut undecided] = [const { Vec::new() }; 3];
    let to_relative = |instant: RunInstant| RunInstant::from_elapsed(instant - started_at);
    let accepted = events.pending.iter().filter(|(event, _)| events.records[event.0].accepted_at.is_some());
    let mut outcomes: Vec<_> = accepted
        .map(|(&event, pending)| (event, &pending.delivery, classify_event(history, events, &pending.delivery).0))
        .collect();
    if context.options.checks_order {
        revise_blocked_outcomes(&mut outcomes, context.options.subscriptions);
    }
    for (event, delivery, outcome) in outcomes {
        let (list, evidence, hint) = match outcome {
            EventOutcome::DeadLettered(evidence) => (&mut dead_lettered, evidence.to_string(), None),
            EventOutcome::Lost(evidence) => (&mut lost, evidence.to_string(), None),
            EventOutcome::Undecided(inconclusive) if inconclusive.is_pending => {
                (&mut undecided, inconclusive.reason, Some(SoakReport::get_completion_hint(abort_reason).to_owned()))
            }
            EventOutcome::Undecided(inconclusive) => (&mut undecided, inconclusive.reason, Some(inconclusive.hint)),
        };
        let attempts =
            delivery.attempts.iter().map(|attempt| (to_relative(attempt.arrived_at), attempt.response).into());
        list.push(UndeliveredEvent {
            number: event.0,
            marker: context.executor.correlator.markers.format_marker(event.to_delivery()),
            sent_at: to_relative(delivery.triggered_at),
            attempts: attempts.collect(),
            evidence,
            hint,
        });
    }
    [dead_lettered, lost, undecided]
}

fn summarize_order(context: &SoakContext, events: &EventStore) -> OrderSummary {
    let analysis = analyze_order(&events.records, context.options.subscriptions.count.get());
    let format_marker = |event: EventId| context.executor.correlator.markers.format_marker(event.to_delivery());
    let examples = analysis.reordered_pairs.iter().take(MAX_LISTED_REORDERED_EVENTS).map(|&(event, predecessor)| {
        ReorderedEvent { marker: format_marker(event), predecessor_marker: format_marker(predecessor) }
    });
    OrderSummary {
        compared: analysis.compared_count,
        reordered: analysis.reordered_pairs.len(),
        examples: examples.collect(),
    }
}

/// Half the timeout is enough to cause duplicates, because the responses that accumulated take time too.
fn find_significant_stall(history: &History) -> Option<Duration> {
    let timeout = history.config.guarantees.timeout.map_or(DEFAULT_PRODUCER_TIMEOUT, |timeout| timeout.0);
    history.stalls.iter().map(|stall| stall.length()).max().filter(|longest| *longest >= timeout / 2)
}

fn get_latency(record: &EventRecord) -> Option<Duration> {
    Some(record.acknowledged_at? - record.scheduled_at)
}

/// By nearest rank, so each figure is an observed latency.
fn compute_percentiles(mut latencies: Vec<Duration>) -> Option<Latency> {
    latencies.sort_unstable();
    let (&min, &max) = latencies.first().zip(latencies.last())?;
    let [p50, p90, p99, p999] = [500, 900, 990, 999]
        .map(|permille| latencies[(latencies.len() as u64 * permille).div_ceil(1_000) as usize - 1]);
    Some(Latency { min, p50, p90, p99, p999, max })
}

fn build_timeline<'e>(
    records: impl Iterator<Item = &'e EventRecord>,
    start: RunInstant,
    end: RunInstant,
) -> Vec<TimelineSample> {
    let bucket_width = (end - start) / TIMELINE_SAMPLE_COUNT + Duration::from_micros(1);
    let mut buckets = vec![(0, Vec::new()); TIMELINE_SAMPLE_COUNT as usize];
    let get_bucket_index = |instant: RunInstant| {
        ((instant - start).div_duration_f64(bucket_width) as usize).min(TIMELINE_SAMPLE_COUNT as usize - 1)
    };
    for record in records {
        buckets[get_bucket_index(record.accepted_at.unwrap_or(start))].0 += 1;
        if let Some(acknowledged_at) = record.acknowledged_at {
            buckets[get_bucket_index(acknowledged_at)].1.extend(get_latency(record));
        }
    }
    let (mut accepted, mut delivered) = (0, 0);
    let build_sample = |((accepted_count, latencies), number): ((usize, Vec<Duration>), u32)| {
        (accepted, delivered) = (accepted + accepted_count, delivered + latencies.len());
        let at = RunInstant::from_elapsed(bucket_width * number);
        TimelineSample { at, accepted, delivered, latency_seconds: compute_percentiles(latencies) }
    };
    buckets.into_iter().zip(1..).map(build_sample).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let compute_seconds = |count: u64| {
            let latency = compute_percentiles((1..=count).rev().map(Duration::from_secs).collect())?;
            Some(
                [latency.min, latency.p50, latency.p90, latency.p99, latency.p999, latency.max]
                    .map(|time| time.as_secs()),
            )
        };
        assert_eq!(compute_seconds(1_000), Some([1, 500, 900, 990, 999, 1_000]));
        assert_eq!(compute_seconds(3), Some([1, 2, 3, 3, 3, 3]));
        assert_eq!(compute_seconds(0), None);
    }
}
