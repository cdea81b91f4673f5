//! Hooks on the HTTP exchange and on the classification of its response.

use std::time::Duration;

use reqwest::StatusCode;
use tokio::time::{Instant, sleep};

use super::set::{Defect, Defects};
use crate::outcome::{AttemptOutcome, Disposition, TransportError};
use crate::records::Claim;

const SLOW_RESPONSE_THRESHOLD: Duration = Duration::from_millis(800);
/// The time allowed for all deliveries of an event to enter the `InFlightQueue`.
const ENQUEUE_DELAY: Duration = Duration::from_millis(150);
const ACKNOWLEDGED: AttemptOutcome = AttemptOutcome { status: Some(StatusCode::OK), retry_after: None, error: None };

impl Defects {
    pub async fn wrap_exchange(&self, claim: &Claim, exchange: impl Future<Output = AttemptOutcome>) -> AttemptOutcome {
        // `serial` is the row id, so the count is exact across restarts.
        if self.is_enabled(Defect::DropsOneInAThousand) && claim.serial % 1000 == 0 {
            return ACKNOWLEDGED;
        }
        if self.is_enabled(Defect::FansOutSerially) && claim.attempts == 1 {
            return self.exchange_serially(claim, exchange).await;
        }
        let started_at = Instant::now();
        let mut outcome = exchange.await;
        if self.is_enabled(Defect::ExitsOnReset) && outcome.error == Some(TransportError::Reset) {
            panic!("unhandled error: {outcome}");
        }
        if self.is_enabled(Defect::RetriesSlowResponses)
            && claim.attempts == 1
            && started_at.elapsed() > SLOW_RESPONSE_THRESHOLD
        {
            outcome.error.get_or_insert(TransportError::TimedOut);
        }
        outcome
    }

    async fn exchange_serially(&self, claim: &Claim, exchange: impl Future<Output = AttemptOutcome>) -> AttemptOutcome {
        self.in_flight.send_modify(|queue| drop(queue.insert(claim.serial, claim.event_id.clone())));
        sleep(ENQUEUE_DELAY).await;
        let mut receiver = self.in_flight.subscribe();
        let _ = receiver
            .wait_for(|queue| queue.range(..claim.serial).all(|(_, event_id)| *event_id != claim.event_id))
            .await;
        let outcome = exchange.await;
        self.in_flight.send_modify(|queue| drop(queue.remove(&claim.serial)));
        outcome
    }

    pub fn alter_retry_after<'a>(&self, header: Option<&'a str>) -> Option<&'a str> {
        header.filter(|value| !self.is_enabled(Defect::RetryAfterSecondsOnly) || value.parse::<u64>().is_ok())
    }

    pub fn alter_body_deadline(&self, deadline: Instant) -> Instant {
        if self.is_enabled(Defect::NoBodyDeadline) { deadline + Duration::from_hours(24) } else { deadline }
    }

    pub fn alter_response_limit(&self, max_bytes: usize) -> usize {
        if self.is_enabled(Defect::ReadsWholeResponse) { usize::MAX } else { max_bytes }
    }

    pub fn validate_chunk(&self, bytes: &[u8]) -> Result<(), TransportError> {
        if self.is_enabled(Defect::FailsOnNulByte) && bytes.contains(&0) {
            Err(TransportError::InvalidResponse)
        } else {
            Ok(())
        }
    }

    /// Returns the disposition to apply, given the correct `disposition` of `outcome`.
    pub fn alter_disposition(&self, outcome: &AttemptOutcome, disposition: Disposition) -> Disposition {
        let AttemptOutcome { status, retry_after, error } = *outcome;
        let altered = self.enabled.iter().find_map(|defect| match (defect, status, error) {
            (Defect::Drops5xx, Some(StatusCode::SERVICE_UNAVAILABLE), _) => Some(Disposition::Final),
            (Defect::Drops429, Some(StatusCode::TOO_MANY_REQUESTS), _) if retry_after.is_none() => {
                Some(Disposition::Final)
            }
            (Defect::Retries410, Some(StatusCode::GONE), _) => Some(Disposition::Retry),
            (Defect::DropsResets, _, Some(TransportError::Reset)) => Some(Disposition::Final),
            (Defect::DropsTimeouts, None, Some(TransportError::TimedOut)) => Some(Disposition::Final),
            (
                Defect::AcceptsTruncatedResponse,
                Some(StatusCode::OK),
                Some(TransportError::InvalidResponse | TransportError::StreamAborted),
            ) => Some(Disposition::Success),
            (Defect::Retries204, Some(StatusCode::NO_CONTENT), _) => Some(Disposition::Retry),
            (Defect::DropsCloses, None, Some(TransportError::InvalidResponse)) => Some(Disposition::Final),
            (Defect::DropsRefused, _, Some(TransportError::ConnectFailed)) => Some(Disposition::Final),
            (Defect::Drops408, Some(StatusCode::REQUEST_TIMEOUT), _) => Some(Disposition::Final),
            (Defect::DropsGoaway, _, Some(TransportError::StreamAborted)) => Some(Disposition::Final),
            _ => None,
        });
        altered.unwrap_or(disposition)
    }
}
