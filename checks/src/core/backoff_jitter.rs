//! Whether events that fail together are retried at different times.

use std::time::Duration;

use crate::check::Check;
use crate::context::CheckContext;
use crate::history::{Delivery, History};
use crate::retry_sequence::{self, FIRST_SAMPLE_SIZE};
use crate::statistics::{VarianceRatio, get_median, get_robust_variance, get_significance_level, get_variance};
use crate::time::DisplayDuration;
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "backoff-jitter",
    title: "Retries of different events are spread out",
    probe: "Five sequences of 500 responses, then 15 and 30 while neither test decides. The second to fifth retry \
            intervals are compared by chi-squared tests of their variance, at an error rate of 1%.",
    rule: &[
        (Outcome::Pass, "at some retry, the standard deviation is above 1.2% of the interval and above 60 ms"),
        (
            Outcome::Warn,
            "the standard deviation is below that throughout, apart from outliers and one tick of a poller",
        ),
        (Outcome::Inconclusive, "neither is significant, as when the intervals are too short to show their jitter"),
        (Outcome::NotApplicable, "the producer never retries"),
    ],
    basis: "Standard Webhooks, \"Deliverability and reliability\"",
    advice: "Add jitter to each retry interval, such as 20% either way, so that events which failed together \
                 are not retried together.",
    evaluate,
};

/// The threshold, as a fraction of the interval: the standard deviation of a uniform jitter of 2% either way.
const MIN_RELATIVE_DEVIATION: f64 = 0.012;
/// The standard deviation that scheduling can cause on a busy machine.
const NOISE_SECONDS: f64 = 0.06;
/// The same on a machine so busy that hookproof was stalled.
const STALLED_NOISE_SECONDS: f64 = 0.15;
/// Jitter that has not appeared in this many retries is not waited for.
const MAX_RETRY_COUNT: usize = 5;
const MIN_COLUMN_SIZE: usize = 3;

/// The intervals before one retry in the different sequences, in seconds and in ascending order.
struct Column {
    retry_number: usize,
    intervals: Vec<f64>,
}

impl Column {
    fn get_range(&self) -> f64 {
        self.intervals.first().zip(self.intervals.last()).map_or(0.0, |(min, max)| max - min)
    }

    /// For the test that jitter is present. Outliers and a poller's second tick do not raise the robust variance.
    fn compare_with_noise(&self, history: &History, noise_seconds: f64) -> VarianceRatio {
        let median = get_median(&self.intervals);
        let threshold = (MIN_RELATIVE_DEVIATION * median)
            .max(noise_seconds)
            .max(history.estimate_polling_interval().as_secs_f64() / 2.0)
            + history.get_warp_error() * median / 2.0;
        let variance = get_variance(&self.intervals).min(get_robust_variance(&self.intervals));
        VarianceRatio { ratio: variance / threshold.powi(2), degrees_of_freedom: self.intervals.len() - 1 }
    }

    /// For the test that jitter is absent. Its threshold is never above that of [`Self::compare_with_noise`].
    fn compare_with_min_jitter(&self) -> VarianceRatio {
        let median = get_median(&self.intervals);
        // A jitter of 5% on a short interval is below the noise, but it is not absent.
        let threshold =
            (MIN_RELATIVE_DEVIATION * median).max((0.02 * median).clamp(NOISE_SECONDS / 2.0, NOISE_SECONDS));
        let clusters = self.split_at_tick().into_iter().map(|cluster| {
            // Load only lengthens an interval. Dropping the longest quarter scales a uniform variance by a known factor.
            let trimmed = &cluster[..cluster.len() - cluster.len() / 4];
            let variance = get_variance(trimmed) * (cluster.len() as f64 / trimmed.len() as f64).powi(2);
            VarianceRatio { ratio: variance / threshold.powi(2), degrees_of_freedom: trimmed.len() - 1 }
        });
        VarianceRatio::pool_samples(&Vec::from_iter(clusters))
    }

    /// A fixed schedule behind a poller falls on two ticks. Splits there, unless the tick could hide a jitter of 15%.
    fn split_at_tick(&self) -> Vec<&[f64]> {
        let intervals = &self.intervals[..];
        let steps = intervals.array_windows().zip(1..).map(|([shorter, longer], index)| (longer - shorter, index));
        let is_tick = |&(step, _): &(f64, usize)| {
            intervals.len() > FIRST_SAMPLE_SIZE && step > 0.6 * self.get_range() && step <= get_median(intervals) / 7.0
        };
        match steps.max_by(|a, b| a.0.total_cmp(&b.0)).filter(is_tick) {
            Some((_, index)) => vec![&intervals[..index], &intervals[index..]],
            None => vec![intervals],
        }
    }

    fn describe_spread(&self) -> String {
        let [min, max] = [self.intervals.first(), self.intervals.last()]
            .map(|seconds| DisplayDuration(Duration::from_secs_f64(seconds.copied().unwrap_or_default())));
        format!("retry {} came after {min} to {max}", self.retry_number)
    }
}

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let history = context.history;
    let mut description = String::new();
    let sample_sizes = retry_sequence::get_sample_sizes(context);
    for &sample_size in sample_sizes {
        let sequences = retry_sequence::sample_sequences(context, sample_size)?;
        let cycles: Vec<_> = sequences.iter().map(|delivery| retry_sequence::get_first_cycle(delivery)).collect();
        let columns = build_columns(&cycles);
        let level = get_significance_level(sample_sizes.len() * (MAX_RETRY_COUNT - 1));
        let jittered = find_jittered_column(history, &sequences, &columns, level);
        // The first retry counts only if there is no second.
        if let Some(column) = jittered.filter(|column| column.retry_number > 1) {
            return Ok(build_pass_verdict(column, sample_size));
        }

        let unfinished = retry_sequence::wait_for_intervals(context, &sequences, MAX_RETRY_COUNT)?;
        let Some(widest) = columns.iter().max_by(|a, b| a.get_range().total_cmp(&b.get_range())) else {
            return unfinished.map_or_else(|| Ok(Verdict::not_applicable("the producer never retries a 500")), Err);
        };
        if let Some(inconclusive) = unfinished.filter(|_| widest.retry_number == 1) {
            return Err(inconclusive);
        }
        // A queue of retries spreads the first intervals too, and their shorter successors then read as a new cycle.
        let has_second_retry = sequences.iter().any(|sequence| sequence.attempts.len() > 2);
        if let Some(column) = jittered.filter(|_| !has_second_retry) {
            return Ok(build_pass_verdict(column, sample_size));
        }
        let ratios: Vec<_> = columns.iter().map(Column::compare_with_min_jitter).collect();
        if VarianceRatio::pool_samples(&ratios).test_below_one() < level
            && ratios.iter().all(|column| column.ratio < 1.0)
        {
            let range = DisplayDuration(Duration::from_secs_f64(widest.get_range()));
            let warning = format!("no jitter: the retry intervals of {sample_size} events differ by at most {range}");
            return Ok(retry_sequence::warn_of_even_intervals(context, &cycles, warning));
        }
        description = format!("{} for {sample_size} events", widest.describe_spread());
    }
    Err(Inconclusive::new(
        format!("{description}, which may be jitter, noise or polling"),
        "Configure longer retry intervals for the test.",
    ))
}

fn build_columns(cycles: &[Vec<Duration>]) -> Vec<Column> {
    let numbered = retry_sequence::group_by_attempt(cycles).into_iter().zip(1..=MAX_RETRY_COUNT);
    let mut columns: Vec<_> = numbered.map(|(intervals, retry_number)| Column { retry_number, intervals }).collect();
    columns.retain(|column| column.intervals.len() >= MIN_COLUMN_SIZE);
    // A poller's first interval depends on where in its tick the event came. Later ones start on a tick.
    if columns.len() > 1 {
        columns.remove(0);
    }
    columns
}

fn find_jittered_column<'c>(
    history: &History,
    sequences: &[&Delivery],
    columns: &'c [Column],
    significance_level: f64,
) -> Option<&'c Column> {
    let was_stalled =
        sequences.iter().any(|sequence| !history.stalls.get_overlap(sequence.get_attempt_range()).is_zero());
    let noise_seconds = if was_stalled { STALLED_NOISE_SECONDS } else { NOISE_SECONDS };
    let is_jittered =
        |column: &&Column| column.compare_with_noise(history, noise_seconds).test_above_one() < significance_level;
    columns.iter().filter(is_jittered).max_by(|a, b| a.get_range().total_cmp(&b.get_range()))
}

fn build_pass_verdict(column: &Column, sample_size: usize) -> Verdict {
    Verdict::pass(column.describe_spread())
        .with_evidence(format!("chi-squared test of {sample_size} events, at an error rate of 1%"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::context::Requirement;
    use crate::history::Coupling;
    use crate::scenario::Scenario;
    use crate::testing::*;

    /// Builds a history of `count` deliveries by cycling through `sequences`.
    fn build_history<const RETRIES: usize>(sequences: &[[f64; RETRIES]], count: usize) -> History {
        build_run(
            sequences.iter().cycle().take(count).map(|intervals| build_delivery("500", intervals).with_dead_status()),
        )
    }

    #[test]
    fn equal_intervals_warn_on_the_first_sample() {
        assert_verdict(&CHECK, &build_history(&[[1.0, 2.0, 4.0]], 5), Outcome::Warn, "no jitter");
    }

    #[test]
    fn jittered_intervals_pass() {
        let sequences = [[1.0, 2.0, 3.3], [1.1, 2.1, 4.6], [0.9, 1.9, 4.0], [1.0, 2.0, 3.7], [1.0, 2.1, 4.4]];
        assert_verdict(&CHECK, &build_history(&sequences, 5), Outcome::Pass, "retry 3 came after 3.30 s to 4.60 s");
    }

    #[test]
    fn single_retry_can_show_jitter() {
        assert_verdict(&CHECK, &build_history(&[[1.0], [1.4], [1.9], [1.2], [1.7]], 5), Outcome::Pass, "retry 1");
    }

    #[test]
    fn noise_and_outliers_are_not_jitter() {
        let sequences = [[1.06, 2.27, 4.18], [1.06, 2.05, 4.09], [1.0, 2.06, 4.9], [1.02, 2.05, 4.1], [1.0, 2.06, 4.1]];
        assert_verdict(&CHECK, &build_history(&sequences, 30), Outcome::Warn, "no jitter");
    }

    #[test]
    fn two_ticks_of_a_poller_are_not_jitter() {
        let history = |count| build_history(&[[2.0, 4.0, 8.0], [2.3, 4.5, 8.5]], count);
        assert!(
            CHECK
                .get_requirements(&history(5))
                .contains(&Requirement::Trigger { scenario: Scenario::endless_500(), total: 15 })
        );
        assert_verdict(&CHECK, &history(15), Outcome::Warn, "no jitter");
    }

    #[test]
    fn coarse_ticks_that_may_hide_jitter_are_inconclusive() {
        let history = build_history(&[[1.0, 2.0, 4.0], [2.0, 3.0, 5.0]], 30);
        assert_verdict(&CHECK, &history, Outcome::Inconclusive, "polling");
    }

    #[test]
    fn jitter_on_very_short_intervals_is_inconclusive() {
        let sequences =
            [[0.05, 0.1, 0.2], [0.06, 0.15, 0.26], [0.07, 0.2, 0.34], [0.08, 0.12, 0.3], [0.09, 0.18, 0.22]];
        assert_verdict(&CHECK, &build_history(&sequences, 30), Outcome::Inconclusive, "longer retry intervals");
    }

    #[test]
    fn serial_producer_gets_short_sequences() {
        let serial = History { coupling: Coupling::BlockedByFailures, ..build_run([]) };
        let short = Scenario::plain("500,500,500,200".parse().unwrap());
        assert!(CHECK.get_requirements(&serial).contains(&Requirement::Trigger { scenario: short, total: 4 }));
    }

    #[test]
    fn does_not_apply_without_retries() {
        assert_verdict(&CHECK, &build_history(&[[]], 5), Outcome::NotApplicable, "never retries");
        assert_verdict(
            &CHECK,
            &build_run((0..5).map(|_| build_delivery("500", &[]))),
            Outcome::Inconclusive,
            "longest_gap",
        );
    }
}
