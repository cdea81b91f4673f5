//! Finds the events that were acknowledged before an earlier event of their subscription.
//!
//! An event is earlier only if it was accepted before the other's trigger started: concurrent triggers have no order.

use super::event_store::{EventId, EventRecord};

#[derive(Debug, Default, PartialEq)]
pub struct OrderAnalysis {
    /// The delivered events that have a delivered predecessor.
    pub compared_count: usize,
    /// Each reordered event, with the predecessor that was acknowledged last.
    pub reordered_pairs: Vec<(EventId, EventId)>,
}

/// `records` is indexed by [`EventId`], and assigned to `subscription_count` subscriptions in round-robin order.
pub fn analyze_order(records: &[EventRecord], subscription_count: usize) -> OrderAnalysis {
    let mut analysis = OrderAnalysis::default();
    let get_record = |event: EventId| &records[event.0];
    for subscription_index in 0..subscription_count {
        let mut delivered: Vec<_> = (subscription_index..records.len())
            .step_by(subscription_count)
            .map(EventId)
            .filter(|&event| get_record(event).accepted_at.and(get_record(event).acknowledged_at).is_some())
            .collect();
        delivered.sort_unstable_by_key(|&event| get_record(event).acceptance_index);
        // For each prefix of `delivered`, the event that was acknowledged last.
        let last_acknowledged: Vec<_> = delivered
            .iter()
            .scan(None, |last: &mut Option<EventId>, &event| {
                *last = last.iter().copied().chain([event]).max_by_key(|&event| get_record(event).acknowledged_at);
                *last
            })
            .collect();
        for &event in &delivered {
            let record = get_record(event);
            let prefix_length =
                delivered.partition_point(|&other| get_record(other).acceptance_index < record.predecessor_count);
            let Some(&predecessor) = last_acknowledged[..prefix_length].last() else { continue };
            analysis.compared_count += 1;
            // The events of a batch have the same time, and are not reordered.
            if record.acknowledged_at < get_record(predecessor).acknowledged_at {
                analysis.reordered_pairs.push((event, predecessor));
            }
        }
    }
    analysis.reordered_pairs.sort_unstable();
    analysis
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use hookproof_checks::time::RunInstant;

    use super::*;

    /// Each row is `(predecessor_count, acceptance_index, seconds until the acknowledgement)`.
    fn analyze_rows(subscription_count: usize, rows: &[(u32, u32, Option<u64>)]) -> (usize, Vec<(usize, usize)>) {
        let records = rows.iter().map(|&(predecessor_count, acceptance_index, seconds)| EventRecord {
            predecessor_count,
            acceptance_index,
            accepted_at: Some(RunInstant::START),
            acknowledged_at: seconds.map(|seconds| RunInstant::from_elapsed(Duration::from_secs(seconds))),
            ..EventRecord::default()
        });
        let analysis = analyze_order(&Vec::from_iter(records), subscription_count);
        (analysis.compared_count, analysis.reordered_pairs.iter().map(|(event, other)| (event.0, other.0)).collect())
    }

    #[test]
    fn each_event_that_overtakes_a_predecessor_counts_once() {
        let rows = [(0, 0, Some(8)), (1, 1, Some(9)), (2, 2, Some(1)), (3, 3, Some(2)), (4, 4, Some(10))];
        assert_eq!(analyze_rows(1, &rows), (4, vec![(2, 1), (3, 1)]));
    }

    #[test]
    fn overlapping_triggers_have_no_order() {
        assert_eq!(analyze_rows(1, &[(0, 0, Some(2)), (0, 1, Some(1))]), (0, vec![]));
        assert_eq!(analyze_rows(1, &[(0, 2, Some(9)), (0, 0, Some(1)), (1, 1, Some(2))]), (1, vec![]));
    }

    #[test]
    fn other_subscriptions_batches_and_undelivered_events_are_not_overtaken() {
        assert_eq!(analyze_rows(2, &[(0, 0, Some(3)), (1, 1, Some(1)), (2, 2, Some(4)), (3, 3, Some(2))]), (2, vec![]));
        assert_eq!(analyze_rows(1, &[(0, 0, None), (1, 1, Some(1)), (2, 2, Some(1))]), (1, vec![]));
    }
}
