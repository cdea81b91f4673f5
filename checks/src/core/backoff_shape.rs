//! Whether the retry interval grows.

use std::time::Duration;

use crate::check::Check;
use crate::context::CheckContext;
use crate::history::Delivery;
use crate::retry_sequence::{self, FIRST_SAMPLE_SIZE, MIN_INTERVAL_COUNT};
use crate::scenario::Scenario;
use crate::statistics::{get_mean, get_significance_level, get_variance, test_difference_above_zero};
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "backoff-shape",
    title: "The retry interval grows",
    probe: "Five sequences of 500 responses, the first unbounded, then 15 and 30 in all while neither test decides. \
            Early and late retry intervals are compared by Student's t-test, at an error rate of 1%. A schedule that \
            restarts is evaluated on its first cycle.",
    rule: &[
        (Outcome::Pass, "the later half of the intervals averages over 1.25 times the second, or 1.8 times the first"),
        (Outcome::Warn, "the later half averages under both"),
        (Outcome::Inconclusive, "neither is significant, or the growth is within one polling interval"),
        (Outcome::Fail, "in most sequences, three consecutive intervals are under 100 ms"),
        (Outcome::NotApplicable, "the producer never retries"),
    ],
    basis: "Standard Webhooks, \"Deliverability and reliability\"",
    advice: "Multiply the retry interval by about two after each failure, up to a cap, so that an overloaded \
                 receiver can recover.",
    evaluate,
};

const MIN_RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// The factor by which late intervals must exceed the second interval.
const MIN_GROWTH_OVER_SECOND: f64 = 1.25;
/// The factor for the first interval. It is larger, as polling alone can make the second one a whole tick longer.
const MIN_GROWTH_OVER_FIRST: f64 = 1.8;
/// A shorter interval may be processing time on a busy machine, and not a scheduled delay.
const MAX_LOAD_DELAY_SECONDS: f64 = 0.9;
/// Scheduling noise on one retry interval.
const NOISE_SECONDS: f64 = 0.05;

#[derive(PartialEq)]
enum Trend {
    Increasing,
    Constant,
    /// Late intervals are longer, but by no more than the producer's polling interval.
    WithinPolling,
    /// Late intervals are longer, but by no more than their jitter could explain.
    NotSignificant,
}

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let result = evaluate_growth(context);
    let preferred_delivery = context
        .history
        .iter_scenario(&Scenario::endless_500())
        .min_by_key(|delivery| !context.has_valid_timing(delivery));
    let intervals = preferred_delivery.map(Delivery::get_retry_intervals).unwrap_or_default();
    Ok(result.unwrap_or_else(Verdict::from).with_retry_intervals(&intervals))
}

fn evaluate_growth(context: &CheckContext<'_>) -> EvaluationResult {
    let history = context.history;
    let sample_sizes = retry_sequence::get_sample_sizes(context);
    let mut schedule = String::new();
    for &sample_size in sample_sizes {
        let sequences = retry_sequence::sample_sequences(context, sample_size)?;
        let cycles: Vec<_> = sequences.iter().map(|delivery| retry_sequence::get_first_cycle(delivery)).collect();
        let longest = cycles.iter().rev().max_by_key(|intervals| intervals.len()).cloned().unwrap_or_default();
        schedule = retry_sequence::format_intervals(&longest);
        let lacks_delay = |intervals: &&Vec<Duration>| {
            intervals
                .windows(MIN_INTERVAL_COUNT)
                .any(|window| window.iter().all(|interval| *interval < MIN_RETRY_INTERVAL))
        };
        let without_delay: Vec<_> = cycles.iter().rev().take(FIRST_SAMPLE_SIZE).filter(lacks_delay).collect();
        if let Some(intervals) = without_delay.last().filter(|_| without_delay.len() * 2 > FIRST_SAMPLE_SIZE) {
            return Ok(Verdict::fail(format!(
                "the producer retries with no delay: {}",
                retry_sequence::format_intervals(intervals)
            )));
        }

        let trend = test_trend(
            &retry_sequence::group_by_attempt(&cycles),
            history.estimate_polling_interval(),
            sample_sizes.len(),
        );
        let first_progress = retry_sequence::wait_for_intervals(context, &sequences[..1], usize::MAX);
        let sample_progress = retry_sequence::wait_for_intervals(context, &sequences, MIN_INTERVAL_COUNT);
        // Under load from other probes, processing time can look like a scheduled delay. A later sample separates the
        // two.
        let all_intervals: Vec<_> = cycles.iter().flatten().map(Duration::as_secs_f64).collect();
        let are_all_short = longest.len() >= MIN_INTERVAL_COUNT && get_mean(&all_intervals) < MAX_LOAD_DELAY_SECONDS;
        let may_lack_delay = !without_delay.is_empty() || (are_all_short && trend != Trend::Increasing);
        if sample_size == FIRST_SAMPLE_SIZE && sample_progress.is_ok() && may_lack_delay {
            continue;
        }
        // Observed growth is a pass even if the run is aborted before the schedule ends.
        if trend == Trend::Increasing && longest.len() >= MIN_INTERVAL_COUNT && sample_progress.is_ok() {
            let test = format!("t-test of {sample_size} events, at an error rate of 1%");
            return Ok(Verdict::pass(format!("the retry intervals grow: {schedule}")).with_evidence(test));
        }
        match (first_progress?.or(sample_progress?), longest.len()) {
            (None, 0) => return Ok(Verdict::not_applicable("the producer never retries a 500")),
            (Some(inconclusive), ..MIN_INTERVAL_COUNT) => return Err(inconclusive),
            (None, ..MIN_INTERVAL_COUNT) => {
                let hint = "This check needs four attempts: raise the producer's limit on attempts, or `--patience`.";
                return Err(Inconclusive::new(format!("too few retry intervals to show a trend: {schedule}"), hint)
                    .with_warp_hint(history));
            }
            _ if trend == Trend::Constant => {
                return Ok(retry_sequence::warn_of_even_intervals(
                    context,
                    &cycles,
                    format!("the retry intervals don't grow: {schedule}"),
                ));
            }
            _ if trend == Trend::WithinPolling => {
                return Err(Inconclusive::new(
                    format!(
                        "the retry intervals grow, but by no more than the producer's polling interval: {schedule}"
                    ),
                    "Configure longer retry intervals, or have the producer poll more often.",
                ));
            }
            _ => {}
        }
    }
    Err(Inconclusive::new(format!("jitter hides the trend: {schedule}"), "Let the producer make more attempts."))
}

/// Compares early and late intervals over all sequences, as under full jitter no single sequence need grow.
fn test_trend(by_attempt: &[Vec<f64>], polling_interval: Duration, sample_count: usize) -> Trend {
    // An immediate first retry comes from the HTTP library or a separate policy. The backoff starts after it.
    let has_immediate_retry = by_attempt.len() > MIN_INTERVAL_COUNT
        && by_attempt.first().is_some_and(|first| get_mean(first) < NOISE_SECONDS);
    let columns = &by_attempt[usize::from(has_immediate_retry)..];
    let [first, second, ..] = columns else { return Trend::Constant };
    let late = columns[columns.len().div_ceil(2)..].concat();
    let level = get_significance_level(sample_count * 2);
    let compare = |early: &[f64], growth: f64| {
        let (early_mean, late_mean) = (get_mean(early), get_mean(&late));
        // Without growth, late intervals vary as the early ones do. With it, they also differ from one another.
        let test = |difference: f64, variance: f64| {
            let error =
                (growth.powi(2) * get_variance(early) / early.len() as f64 + variance / late.len() as f64).sqrt();
            test_difference_above_zero(difference, error, early.len() - 1) < level
        };
        let null_variance = growth.powi(2) * get_variance(early);
        let threshold = (growth * early_mean).max(early_mean + NOISE_SECONDS);
        let polled_threshold = threshold.max(early_mean + NOISE_SECONDS + polling_interval.as_secs_f64());
        let is_below = |threshold: f64| test(threshold - late_mean, null_variance.max(get_variance(&late)));
        if test(late_mean - polled_threshold, null_variance) {
            Trend::Increasing
        } else if is_below(threshold) {
            Trend::Constant
        } else if late_mean <= polled_threshold && late_mean > threshold {
            Trend::WithinPolling
        } else {
            Trend::NotSignificant
        }
    };
    match [compare(second, MIN_GROWTH_OVER_SECOND), compare(first, MIN_GROWTH_OVER_FIRST)] {
        trends if trends.contains(&Trend::Increasing) => Trend::Increasing,
        [Trend::WithinPolling, _] => Trend::WithinPolling,
        trends if trends.contains(&Trend::NotSignificant) => Trend::NotSignificant,
        // Only the first interval starts between two ticks, so a poller's is shorter whatever its policy.
        [against_second, _] => against_second,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::Requirement;
    use crate::history::History;
    use crate::testing::*;

    fn build_history(intervals: &[f64]) -> History {
        build_run((0..5).map(|_| build_delivery("500", intervals).with_dead_status()))
    }

    #[test]
    fn growing_intervals_pass_and_are_reported() {
        let history = build_history(&[1.0, 2.0, 4.0, 8.0]);
        assert_verdict(&CHECK, &history, Outcome::Pass, "1 s, 2 s, 4 s, 8 s");
        assert_eq!(CHECK.get_verdict(&history).retry_intervals_seconds, Some(vec![1.0, 2.0, 4.0, 8.0]));
        for intervals in [
            &[1.0, 2.0, 3.0][..],
            &[1.0, 2.0, 2.0, 2.0, 2.0],
            &[0.0, 2.0, 4.0, 8.0],
            &[5.0, 5.0, 5.0, 60.0],
            &[0.05, 0.1, 0.2, 0.4],
        ] {
            assert_verdict(&CHECK, &build_history(intervals), Outcome::Pass, "grow");
        }
    }

    #[test]
    fn full_jitter_passes_without_a_monotonic_sequence() {
        let sequences = [
            [0.9, 0.3, 3.1, 2.2],
            [0.2, 1.7, 0.4, 7.5],
            [0.6, 1.1, 3.8, 0.9],
            [0.1, 0.8, 2.0, 1.5],
            [0.7, 1.9, 1.2, 6.0],
        ];
        let history = build_run(
            sequences.iter().cycle().take(15).map(|intervals| build_delivery("500", intervals).with_dead_status()),
        );
        assert_verdict(&CHECK, &history, Outcome::Pass, "grow");
    }

    #[test]
    fn restarting_schedule_is_evaluated_on_its_first_cycle() {
        let intervals = [0.5, 1.0, 2.0, 4.0, 8.0, 0.5, 1.0, 0.5, 0.5, 0.5, 0.5, 0.5];
        assert_verdict(&CHECK, &build_history(&intervals), Outcome::Pass, "4 s, 8 s 500");
    }

    #[test]
    fn constant_intervals_warn() {
        for intervals in [&[2.0, 2.1, 2.0, 2.15][..], &[0.0, 2.0, 2.0, 2.0], &[1.3, 2.0, 2.0, 2.0]] {
            assert_verdict(&CHECK, &build_history(intervals), Outcome::Warn, "don't grow");
        }
    }

    #[test]
    fn even_gaps_that_spared_the_first_event_may_be_a_queue() {
        let mut history = build_history(&[3.0, 3.1, 3.0, 2.9]);
        history.deliveries.insert(0, build_delivery("500,200", &[0.5]));
        let isolated = Requirement::Trigger { scenario: Scenario::endless_500().into_isolated(), total: 1 };
        assert_eq!(CHECK.get_progress(&history).0, Outcome::Inconclusive);
        assert!(CHECK.get_requirements(&history).contains(&isolated));
    }

    #[test]
    fn growth_of_one_polling_tick_is_inconclusive() {
        let build_polled_history = |intervals| {
            let mut history = build_history(intervals);
            history.deliveries.extend([build_canary(1.0), Delivery { triggered_at: at(0.0), ..build_canary(3.0) }]);
            history
        };
        assert_verdict(&CHECK, &build_polled_history(&[3.0, 3.0, 3.0, 6.0]), Outcome::Inconclusive, "poll more often");
        assert_verdict(&CHECK, &build_polled_history(&[1.0, 3.0, 3.0, 3.0]), Outcome::Warn, "don't grow");
    }

    #[test]
    fn insignificant_growth_requests_a_larger_sample() {
        let sequences = [[0.1, 0.2, 1.9], [1.9, 1.8, 1.0], [0.3, 0.4, 1.7], [1.5, 1.6, 1.2], [0.2, 0.3, 1.5]];
        let history = build_run(sequences.map(|intervals| build_delivery("500", &intervals).with_dead_status()));
        assert!(
            CHECK
                .get_requirements(&history)
                .contains(&Requirement::Trigger { scenario: Scenario::endless_500(), total: 15 })
        );
        assert_eq!(CHECK.get_verdict(&history).outcome, Outcome::Inconclusive);
    }

    #[test]
    fn three_immediate_retries_fail_despite_later_delays() {
        assert_verdict(&CHECK, &build_history(&[0.003, 0.002, 0.003, 1.0, 1.0]), Outcome::Fail, "no delay");
    }

    #[test]
    fn short_intervals_under_load_are_measured_again() {
        let mut history = build_history(&[0.21, 0.23, 0.28, 0.16]);
        assert_verdict(&CHECK, &history, Outcome::Inconclusive, "before this probe ran");
        history.deliveries.extend((0..10).map(|_| build_delivery("500", &[0.04, 0.02, 0.05, 0.04]).with_dead_status()));
        assert_verdict(&CHECK, &history, Outcome::Fail, "40 ms, 20 ms");
    }

    #[test]
    fn fewer_than_three_intervals_is_inconclusive() {
        assert_verdict(&CHECK, &build_history(&[1.0, 2.0]), Outcome::Inconclusive, "too few retry intervals");
    }

    #[test]
    fn does_not_apply_without_retries() {
        assert_verdict(&CHECK, &build_history(&[]), Outcome::NotApplicable, "never retries");
    }
}
