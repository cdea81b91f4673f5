//! Generates each event's faults, as a function of the seed and the event's number alone.

use std::time::Duration;

use fastrand::Rng;
use hookproof_checks::scenario::Script;
use hookproof_checks::scenario::ScriptedResponse::{self, Close, Reset, Status};

/// So that any producer that makes three attempts can deliver every event.
pub const MAX_FAULT_COUNT: usize = 2;
const RETRYABLE_FAULTS: [ScriptedResponse; 6] = [Status(500), Status(502), Status(503), Status(429), Reset, Close];

#[derive(Clone, Copy, Default)]
pub struct FaultGenerator {
    pub seed: u64,
    /// The probability that a first attempt fails, and then that the second does.
    pub rate: f64,
    /// With the probability `rate`, the response that follows the faults is delayed by this.
    pub response_delay: Option<Duration>,
}

impl FaultGenerator {
    pub fn generate_script(self, event_number: usize) -> Script {
        let hash_number = |number: u64| Rng::with_seed(number).u64(..);
        let mut rng = Rng::with_seed(hash_number(hash_number(self.seed).wrapping_add(event_number as u64)));
        // A `usize` would be drawn differently on a 32-bit machine.
        let draw_fault =
            || (rng.f64() < self.rate).then(|| RETRYABLE_FAULTS[usize::from(rng.u8(..RETRYABLE_FAULTS.len() as u8))]);
        let mut responses: Vec<_> = std::iter::from_fn(draw_fault).take(MAX_FAULT_COUNT).collect();
        responses.extend(self.response_delay.filter(|_| rng.f64() < self.rate).map(ScriptedResponse::Slow));
        Script::with_faults(responses)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count_faults(seed: u64, rate: f64) -> Vec<usize> {
        (0..20_000)
            .map(|event| {
                FaultGenerator { seed, rate, response_delay: None }.generate_script(event).iter_responses().count() - 1
            })
            .collect()
    }

    #[test]
    fn seed_determines_the_faults() {
        assert_eq!(count_faults(7, 0.1), count_faults(7, 0.1));
        assert_ne!(count_faults(7, 0.1), count_faults(8, 0.1));
    }

    #[test]
    fn faults_occur_at_the_rate_and_at_most_twice() {
        let [once, twice] =
            [1, 2].map(|minimum| count_faults(1, 0.1).into_iter().filter(|count| *count >= minimum).count());
        assert!((1_800..2_200).contains(&once) && (140..260).contains(&twice), "{once} {twice}");
        assert!(count_faults(1, 1.0).iter().all(|count| *count == MAX_FAULT_COUNT));
        assert!(count_faults(1, 0.0).iter().all(|count| *count == 0));
    }
}
