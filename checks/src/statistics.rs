//! The hypothesis tests by which jitter and growth are decided.
//!
//! A check compares one quantity with one threshold, and needs a significant result on either side of it.
//! So a producer near the threshold is inconclusive, and does not alternate between pass and warn.

use statrs::distribution::{ChiSquared, ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// The bound on the probability that a verdict is on the wrong side of its threshold.
pub const ERROR_RATE: f64 = 0.01;

/// The level of each of `test_count` tests that share [`ERROR_RATE`] (the Bonferroni correction).
pub fn get_significance_level(test_count: usize) -> f64 {
    ERROR_RATE / test_count.max(1) as f64
}

/// A sample variance, as a multiple of the variance that it is tested against.
#[derive(Clone, Copy, Debug)]
pub struct VarianceRatio {
    pub ratio: f64,
    pub degrees_of_freedom: usize,
}

impl VarianceRatio {
    pub fn pool_samples(samples: &[Self]) -> Self {
        let degrees_of_freedom = samples.iter().map(|sample| sample.degrees_of_freedom).sum::<usize>();
        let total: f64 = samples.iter().map(|sample| sample.ratio * sample.degrees_of_freedom as f64).sum();
        Self { ratio: total / degrees_of_freedom.max(1) as f64, degrees_of_freedom }
    }

    /// The p-value of the chi-squared test for the true ratio being above 1.
    pub fn test_above_one(self) -> f64 {
        self.get_cumulative_probability().map_or(1.0, |probability| 1.0 - probability)
    }

    /// The p-value of the chi-squared test for the true ratio being below 1.
    pub fn test_below_one(self) -> f64 {
        self.get_cumulative_probability().unwrap_or(1.0)
    }

    fn get_cumulative_probability(self) -> Option<f64> {
        let freedom = self.degrees_of_freedom as f64;
        let distribution = ChiSquared::new(freedom).ok().filter(|_| self.ratio.is_finite())?;
        Some(distribution.cdf(self.ratio * freedom))
    }
}

/// The p-value of Student's one-sided t-test for the true value of `difference` being above 0.
pub fn test_difference_above_zero(difference: f64, standard_error: f64, degrees_of_freedom: usize) -> f64 {
    let statistic = difference / standard_error.max(1e-9);
    let distribution = StudentsT::new(0.0, 1.0, degrees_of_freedom as f64).ok().filter(|_| statistic.is_finite());
    distribution.map_or(1.0, |distribution| distribution.sf(statistic))
}

/// The mean, or 0 for no values.
pub fn get_mean(values: &[f64]) -> f64 {
    if values.is_empty() { 0.0 } else { values.mean() }
}

/// The unbiased sample variance, or 0 for fewer than two values.
pub fn get_variance(values: &[f64]) -> f64 {
    if values.len() < 2 { 0.0 } else { values.variance().max(0.0) }
}

/// The lower median of `sorted`, which is always one of its values.
pub fn get_median(sorted: &[f64]) -> f64 {
    sorted.get(sorted.len().saturating_sub(1) / 2).copied().unwrap_or_default()
}

/// The variance estimated from the median absolute deviation, which ignores up to half of the values.
pub fn get_robust_variance(sorted: &[f64]) -> f64 {
    const NORMAL_SCALE: f64 = 1.4826;
    let median = get_median(sorted);
    let mut deviations: Vec<_> = sorted.iter().map(|value| (value - median).abs()).collect();
    deviations.sort_by(f64::total_cmp);
    (NORMAL_SCALE * get_median(&deviations)).powi(2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn p_values_match_published_critical_values() {
        let chi_squared = |statistic: f64| VarianceRatio { ratio: statistic / 4.0, degrees_of_freedom: 4 };
        assert!((chi_squared(13.277).test_above_one() - 0.01).abs() < 1e-4);
        assert!((chi_squared(0.297).test_below_one() - 0.01).abs() < 1e-4);
        assert!((test_difference_above_zero(3.747, 1.0, 4) - 0.01).abs() < 1e-4);
    }

    #[test]
    fn test_without_degrees_of_freedom_is_not_significant() {
        assert_eq!(VarianceRatio::pool_samples(&[]).test_below_one(), 1.0);
        assert_eq!(test_difference_above_zero(5.0, 0.0, 0), 1.0);
    }

    #[test]
    fn robust_variance_ignores_outliers_and_a_second_tick() {
        assert_eq!(get_robust_variance(&[4.0, 4.0, 4.0, 4.4, 9.0]), 0.0);
        assert_eq!(get_robust_variance(&[4.0, 4.0, 4.0, 5.0, 5.0, 5.0]), 0.0);
    }
}
