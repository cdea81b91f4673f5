//! Measures the lease by bisection, and compares it with the strategy's `lease`.

use std::cell::Cell;
use std::time::{Duration, Instant};

use humantime::format_duration;

use super::behavior::TakeoverBehavior;
use super::scenario::{EXPIRY, LeaseScenario, NO_EXPIRY, ROW_NOT_CLAIMED};
use crate::audit::{AuditOutcome, CANNOT_ADD_ROWS};
use crate::claim_checker::MIN_LEASE_DURATION;
use crate::fixture::TableFixture;
use crate::violation::{AuditError, ViolationKind};
use crate::worker::Worker;

const MIN_AGE: Duration = Duration::from_millis(100);
/// Enough for a lease of a day in which milliseconds were taken for seconds.
const MAX_AGE: Duration = Duration::from_hours(1_001 * 24);
const MIN_RESOLUTION: Duration = Duration::from_millis(250);
/// The resolution is also at least this fraction of the lease.
const RESOLUTION_DIVISOR: u32 = 500;
/// A column may hold whole seconds.
const CLOCK_GRANULARITY: Duration = Duration::from_secs(1);
const CONFIRMED_ROW_COUNT: usize = 5;
const ROUND_UNITS_SECONDS: [f64; 5] = [86_400.0, 3_600.0, 60.0, 10.0, 1.0];

/// The ages of a lease between which it expires.
#[derive(Clone, Copy, Debug)]
pub struct LeaseBounds {
    pub live_age: Duration,
    pub expired_age: Duration,
}

impl LeaseBounds {
    /// An age just before the expiry, and one just after it.
    pub fn get_surrounding_ages(self) -> [Duration; 2] {
        let margin = CLOCK_GRANULARITY.min(self.live_age / 4);
        [self.live_age - margin, self.expired_age + margin]
    }

    /// The roundest duration that agrees with the bounds.
    pub fn to_nominal(self) -> Duration {
        let (live, expired) = (self.live_age.as_secs_f64(), self.expired_age.as_secs_f64());
        let round_to = |unit: f64| (live.midpoint(expired) / unit).round() * unit;
        let slack = CLOCK_GRANULARITY.min(self.live_age / 20).as_secs_f64();
        let rounded = ROUND_UNITS_SECONDS
            .map(round_to)
            .into_iter()
            .find(|seconds| (live - slack..=expired + slack).contains(seconds));
        Duration::from_millis((rounded.unwrap_or(round_to(0.1)) * 1_000.0).round() as u64)
    }
}

enum Probe {
    NotClaimed,
    Live,
    /// The real time that the probe took, by which the server's clock advanced too.
    Expired(Duration),
}

struct Prober<'a> {
    scenario: LeaseScenario<'a>,
    behavior: TakeoverBehavior,
    owner: Worker,
    other: Worker,
}

impl Prober<'_> {
    async fn probe_age(&mut self, age: Duration) -> Result<Probe, AuditError> {
        let Self { scenario, behavior, owner, other } = self;
        let started_at = Instant::now();
        let Some(held_claim) = scenario.claim_new_row(owner, Duration::ZERO).await? else {
            return Ok(Probe::NotClaimed);
        };
        match behavior.take_row(scenario, other, age).await? {
            Some(next_claim) => {
                scenario.release_row(other, next_claim).await.map(|()| Probe::Expired(started_at.elapsed()))
            }
            None => scenario.release_row(owner, held_claim).await.map(|()| Probe::Live),
        }
    }

    /// Each probe of the bisection had a row of its own, so its result means nothing if their leases differ.
    async fn is_same_for_other_rows(&mut self, min_lease: Duration, max_lease: Duration) -> Result<bool, AuditError> {
        let earlier_age = min_lease.saturating_sub(2 * CLOCK_GRANULARITY);
        for _ in 0..CONFIRMED_ROW_COUNT {
            if matches!(self.probe_age(max_lease + CLOCK_GRANULARITY).await?, Probe::Live) {
                return Ok(false);
            }
        }
        for _ in 0..if earlier_age.is_zero() { 0 } else { CONFIRMED_ROW_COUNT } {
            if matches!(self.probe_age(earlier_age).await?, Probe::Expired(elapsed) if earlier_age + elapsed + CLOCK_GRANULARITY < min_lease)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// An expired row may also be failed, or be put back in two stages. Only one that stays untouched has no lease.
    async fn report_no_expiry(&mut self) -> Result<AuditOutcome, AuditError> {
        let Self { scenario, behavior, owner, other } = self;
        let fixture = scenario.fixture;
        let Some(declared) = fixture.strategy.lease.filter(|_| fixture.can_shift_clock()) else {
            return AuditOutcome::skip_audit(NO_EXPIRY);
        };
        scenario.claim_new_row(owner, Duration::ZERO).await?;
        let rows_before = fixture.read_all_rows().await?;
        behavior.take_row(scenario, other, MAX_AGE).await?;
        if fixture.read_all_rows().await? != rows_before {
            return AuditOutcome::skip_audit("it needs an expired row to be claimable after one `reclaim`");
        }
        let summary =
            format!("`lease` is {}, but the row was untouched even 1,000 days later", format_duration(declared));
        Err(AuditError::from_violation(ViolationKind::LeaseMismatch, summary))
    }
}

pub async fn run_audit(
    fixture: &TableFixture<'_>,
    batch_size: usize,
    measured_lease: &Cell<Option<LeaseBounds>>,
) -> Result<AuditOutcome, AuditError> {
    let Some(mut scenario) = LeaseScenario::new(fixture) else { return AuditOutcome::skip_audit(CANNOT_ADD_ROWS) };
    let (mut owner, mut other) =
        (fixture.create_worker(1, batch_size).await?, fixture.create_worker(2, batch_size).await?);
    let behavior = TakeoverBehavior::detect(&mut scenario, &mut owner, &mut other).await?;
    let mut prober = Prober { scenario, behavior, owner, other };
    // The declared lease comes first, as a queue may give up on a row that is days old.
    let declared = fixture.strategy.lease;
    let (mut live_age, mut expiry, mut age) = (MIN_AGE, None, declared.map_or(EXPIRY, |declared| 2 * declared));
    let (expired_age, elapsed) = loop {
        match prober.probe_age(age).await? {
            Probe::NotClaimed => return AuditOutcome::skip_audit(ROW_NOT_CLAIMED),
            Probe::Live => live_age = age,
            Probe::Expired(elapsed) => expiry = Some((age, elapsed)),
        }
        age = match expiry {
            None if age < EXPIRY => EXPIRY,
            None if age < MAX_AGE => MAX_AGE,
            None => return prober.report_no_expiry().await,
            Some(expiry @ (expired_age, _))
                if expired_age - live_age <= MIN_RESOLUTION.max(live_age / RESOLUTION_DIVISOR) =>
            {
                break expiry;
            }
            Some((expired_age, _)) => {
                Duration::from_millis((live_age.as_millis() * expired_age.as_millis()).isqrt() as u64)
            }
        };
    };
    let (bounds, max_lease) = (LeaseBounds { live_age, expired_age }, expired_age + elapsed);
    if !prober.is_same_for_other_rows(live_age, max_lease).await? {
        return AuditOutcome::skip_audit(
            "the lease differs between rows; give every row of `seed` the same one, without jitter",
        );
    }
    measured_lease.set(Some(bounds));
    let measured = format_duration(bounds.to_nominal());
    match declared {
        _ if max_lease < MIN_LEASE_DURATION => Err(AuditError::from_violation(
            ViolationKind::LiveLeaseTaken,
            format!("the measured lease is {measured}, which is under 1 s"),
        )),
        Some(declared) if declared + CLOCK_GRANULARITY < live_age || declared > max_lease + CLOCK_GRANULARITY => {
            let summary = format!("the measured lease is {measured}, but `lease` is {}", format_duration(declared));
            Err(AuditError::from_violation(ViolationKind::LeaseMismatch, summary))
        }
        _ => Ok(AuditOutcome::Passed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_nominal_lease_is_the_roundest_within_the_bounds() {
        for (live, expired, expected) in [
            (599.2, 600.3, 600.0),
            (600.4, 601.5, 600.0),
            (14_390.0, 14_415.0, 14_400.0),
            (44.9, 45.1, 45.0),
            (2.4, 2.6, 2.5),
        ] {
            let [live_age, expired_age] = [live, expired].map(Duration::from_secs_f64);
            assert_eq!(LeaseBounds { live_age, expired_age }.to_nominal().as_secs_f64(), expected);
        }
    }
}
