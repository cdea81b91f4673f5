//! Maps values onto an axis, and chooses its ticks.

use std::time::Duration;

use hookproof_checks::time::DisplayDuration;

/// The ratio of maximum to minimum from which a time axis is logarithmic.
const LOG_SCALE_RATIO: f64 = 100.0;
const MAX_STEP_COUNT: f64 = 5.0;
/// The least distance between ticks, in percent, at which their labels fit on a phone.
const MIN_TICK_SPACING: f64 = 13.0;
const TIME_STEPS: [f64; 14] =
    [15.0, 30.0, 60.0, 120.0, 300.0, 600.0, 900.0, 1800.0, 3600.0, 7200.0, 10_800.0, 21_600.0, 43_200.0, 86_400.0];
const TIME_MAGNITUDES: [f64; 8] = [0.1, 1.0, 10.0, 60.0, 600.0, 3600.0, 21_600.0, 86_400.0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Seconds,
    Count,
}

impl Unit {
    pub fn format_value(self, value: f64) -> String {
        match self {
            Self::Seconds => DisplayDuration(Duration::try_from_secs_f64(value).unwrap_or_default()).to_string(),
            Self::Count => format!("{value:.0}"),
        }
    }

    /// The smallest round step that is at least `min_step`.
    fn round_step(self, min_step: f64) -> f64 {
        let time_step = TIME_STEPS.into_iter().find(|step| *step >= min_step);
        let min_step = min_step.max(if self == Self::Count { 1.0 } else { 0.01 });
        let magnitude = 10f64.powf(min_step.log10().floor());
        let decimal_step =
            [1.0, 2.0, 5.0, 10.0].into_iter().map(|factor| factor * magnitude).find(|step| *step >= min_step);
        time_step.filter(|_| self == Self::Seconds && min_step > 10.0).or(decimal_step).unwrap_or(min_step)
    }
}

#[derive(Clone, Debug)]
pub struct Scale {
    pub unit: Unit,
    pub ticks: Vec<f64>,
    min: f64,
    max: f64,
    /// A logarithmic scale is nearly linear below this value, so that it can include zero.
    linear_threshold: Option<f64>,
}

impl Scale {
    /// From zero to a round number at or above `max`.
    pub fn new_linear(unit: Unit, max: f64) -> Self {
        let step = unit.round_step(max / MAX_STEP_COUNT);
        let step_count = (max / step).ceil().clamp(1.0, MAX_STEP_COUNT + 1.0);
        let ticks = (0..=step_count as u8).map(|index| f64::from(index) * step).collect();
        Self { unit, ticks, min: 0.0, max: step_count * step, linear_threshold: None }
    }

    /// For lengths of time in seconds: logarithmic if they span orders of magnitude.
    pub fn from_times(times: impl IntoIterator<Item = f64>) -> Self {
        // Times below `TIME_MAGNITUDES[0]`, such as an immediate retry, do not make the axis logarithmic.
        let durations = times.into_iter().map(|time| time.max(0.0));
        let (min, max) = durations.fold((f64::INFINITY, 0f64), |(min, max), time| {
            (if time < TIME_MAGNITUDES[0] { min } else { min.min(time) }, max.max(time))
        });
        if max < min * LOG_SCALE_RATIO {
            return Self::new_linear(Unit::Seconds, max.max(TIME_MAGNITUDES[0]));
        }
        let scale = Self { unit: Unit::Seconds, ticks: Vec::new(), min: 0.0, max, linear_threshold: Some(min / 2.0) };
        scale.with_ticks([0.0].into_iter().chain(TIME_MAGNITUDES).filter(|tick| *tick <= max))
    }

    /// From the first to the last of the ascending `counts`, with a tick at each count whose label fits.
    pub fn from_counts(counts: &[f64]) -> Self {
        let (min, max) = (counts.first().copied().unwrap_or(0.0), counts.last().copied().unwrap_or(0.0));
        let margin = ((max - min) * 0.04).max(0.2);
        let scale =
            Self { unit: Unit::Count, ticks: Vec::new(), min: min - margin, max: max + margin, linear_threshold: None };
        scale.with_ticks(counts.iter().copied())
    }

    fn with_ticks(mut self, candidates: impl Iterator<Item = f64>) -> Self {
        let min_spacing = if self.unit == Unit::Count { MIN_TICK_SPACING * 0.7 } else { MIN_TICK_SPACING };
        for tick in candidates {
            if self.ticks.last().is_none_or(|last| self.to_percent(tick) - self.to_percent(*last) >= min_spacing) {
                self.ticks.push(tick);
            }
        }
        self
    }

    /// The position of `value` on the axis, in percent.
    pub fn to_percent(&self, value: f64) -> f64 {
        let transform = |value: f64| self.linear_threshold.map_or(value, |threshold| (value / threshold).ln_1p());
        let fraction = (transform(value) - transform(self.min)) / (transform(self.max) - transform(self.min));
        if fraction.is_nan() { 0.0 } else { fraction.clamp(0.0, 1.0) * 100.0 }
    }

    /// The suffix that marks a logarithmic scale in a caption.
    pub fn get_caption_suffix(&self) -> &'static str {
        if self.linear_threshold.is_some() { " (log scale)" } else { "" }
    }

    pub fn format_tick(&self, tick: f64) -> String {
        if tick == 0.0 { "0".into() } else { self.unit.format_value(tick) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_labels(scale: &Scale) -> Vec<String> {
        scale.ticks.iter().map(|tick| scale.format_tick(*tick)).collect()
    }

    #[test]
    fn ticks_are_round() {
        assert_eq!(list_labels(&Scale::from_times([0.001, 1.0, 8.1])), ["0", "2 s", "4 s", "6 s", "8 s", "10 s"]);
        assert_eq!(list_labels(&Scale::from_times([3_600.0, 9_000.0]))[..3], ["0", "30 m", "1 h"]);
        assert_eq!(list_labels(&Scale::new_linear(Unit::Count, 14e3)), ["0", "5000", "10000", "15000"]);
    }

    #[test]
    fn log_scale_separates_intervals_from_seconds_to_hours() {
        let intervals = [5.0, 300.0, 1_800.0, 7_200.0, 36_000.0];
        let scale = Scale::from_times(intervals);
        assert_eq!(scale.get_caption_suffix(), " (log scale)");
        assert!(intervals.windows(2).all(|pair| scale.to_percent(pair[1]) - scale.to_percent(pair[0]) > 10.0));
    }

    #[test]
    fn every_value_maps_to_a_valid_percentage() {
        for scale in [Scale::from_times([]), Scale::from_counts(&[8.0]), Scale::new_linear(Unit::Count, f64::MAX)] {
            assert!([-1.0, 0.0, 8.0, f64::MAX].iter().all(|value| (0.0..=100.0).contains(&scale.to_percent(*value))));
        }
    }
}
