//! Accumulates the timed rounds of one strategy at one load point.

use std::time::Duration;

use crate::drain::ClaimMetrics;
use crate::{Sample, Timing};

#[derive(Default)]
pub struct RoundStatistics {
    /// The rate and the samples of each round.
    rounds: Vec<(f64, Vec<Sample>)>,
    row_count: usize,
    conflict_count: u64,
    metrics: ClaimMetrics,
}

impl RoundStatistics {
    pub fn from_round(
        row_count: usize,
        duration: Duration,
        conflict_count: u64,
        metrics: ClaimMetrics,
        samples: Vec<Sample>,
    ) -> Self {
        let rate = row_count as f64 / duration.as_secs_f64().max(1e-6);
        Self { rounds: vec![(rate, samples)], row_count, conflict_count, metrics }
    }

    pub fn merge(&mut self, other: Self) {
        self.rounds.extend(other.rounds);
        self.row_count += other.row_count;
        self.conflict_count += other.conflict_count;
        self.metrics.merge(&other.metrics);
    }

    /// The two middle rounds by rate, which are the same round if their number is odd.
    fn find_middle_rounds(&self) -> Option<[&(f64, Vec<Sample>); 2]> {
        let mut rounds = Vec::from_iter(&self.rounds);
        rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        Some([*rounds.get(rounds.len() / 2)?, rounds[(rounds.len() - 1) / 2]])
    }

    pub fn compute_median_rate(&self) -> Option<f64> {
        self.find_middle_rounds().map(|[upper, lower]| upper.0.midpoint(lower.0))
    }

    pub fn build_timing(&self, baseline: Option<f64>) -> Option<Timing> {
        let (median, [(_, samples), _]) = self.compute_median_rate().zip(self.find_middle_rounds())?;
        Some(Timing {
            round_rates: self.rounds.iter().map(|(rate, _)| *rate).collect(),
            p50_ms: self.metrics.get_latency_ms(0.5),
            p99_ms: self.metrics.get_latency_ms(0.99),
            lost_races_per_row: self.metrics.lost_race_count as f64 / self.row_count.max(1) as f64,
            conflict_count: self.conflict_count,
            ratio_to_cas: baseline.filter(|&baseline| baseline > 0.0).map(|baseline| median / baseline),
            samples: samples.clone(),
        })
    }
}
