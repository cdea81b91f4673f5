//! The HTTP exchange. One attempt is one request under one deadline, with no implicit retry or redirect.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::iter::successors;
use std::num::IntErrorKind;
use std::time::{Duration, SystemTime};

use reqwest::header::RETRY_AFTER;
use reqwest::{Client, Request, Response, redirect, retry};
use tokio::time::{Instant, timeout_at};

use crate::address_guard::BlockedAddressError;
use crate::defect::Defects;
use crate::descriptors;
use crate::outcome::{AttemptOutcome, TransportError};
use crate::settings::{RootCertificates, Settings};

/// A response counts as complete after this many body bytes, which bounds the bandwidth that a receiver can use.
const MAX_RESPONSE_BYTES: usize = 64 * 1024;
/// An idle connection holds a descriptor that an attempt to another host may need.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// All attempts to a host share one HTTP/2 connection, so a dead one must be detected and replaced.
const HTTP2_PING_INTERVAL: Duration = Duration::from_secs(10);

pub fn build_client(settings: &Settings, defects: &Defects) -> reqwest::Result<Client> {
    let create_builder = || {
        let mut builder = Client::builder()
            .user_agent(concat!("hookproof-reference/", env!("CARGO_PKG_VERSION")))
            .no_proxy()
            .pool_idle_timeout(POOL_IDLE_TIMEOUT)
            .http2_initial_stream_window_size(MAX_RESPONSE_BYTES as u32)
            .http2_keep_alive_interval(HTTP2_PING_INTERVAL)
            // Following a 301, 302 or 303 turns the POST into a GET, whose 200 would be counted as a delivery.
            .redirect(redirect::Policy::none())
            .retry(retry::never());
        if settings.http2_prior_knowledge {
            builder = builder.http2_prior_knowledge();
        }
        if let Some(guard) = &settings.address_guard {
            builder = builder.dns_resolver(guard.clone());
        }
        defects.alter_client_builder(builder, settings.address_guard.clone())
    };
    match &settings.root_certificates {
        Some(RootCertificates(certificates)) => create_builder().tls_certs_only(certificates.clone()).build(),
        // A minimal container has no root certificates, and can still deliver over plain HTTP.
        None => create_builder().build().or_else(|_| create_builder().tls_certs_only([]).build()),
    }
}

/// `timeout` covers connecting up to the last byte of the body, so that a slow response cannot block a worker.
pub async fn send_request(client: &Client, request: Request, timeout: Duration, defects: &Defects) -> AttemptOutcome {
    let deadline = Instant::now() + timeout;
    let response = match run_with_deadline(deadline, async {
        defects.execute_request(client, request).await.map_err(classify_error)
    })
    .await
    {
        Ok(response) => response,
        Err(error) => return error.into(),
    };
    let retry_after = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
    AttemptOutcome {
        status: Some(response.status()),
        retry_after: defects
            .alter_retry_after(retry_after)
            .and_then(|value| parse_retry_after(value, SystemTime::now())),
        error: run_with_deadline(defects.alter_body_deadline(deadline), drain_body(response, defects)).await.err(),
    }
}

async fn run_with_deadline<T>(
    deadline: Instant,
    future: impl Future<Output = Result<T, TransportError>>,
) -> Result<T, TransportError> {
    timeout_at(deadline, future).await.unwrap_or(Err(TransportError::TimedOut))
}

/// Reads the body, to verify that it is complete and to return the connection to the pool.
async fn drain_body(mut response: Response, defects: &Defects) -> Result<(), TransportError> {
    let mut length = 0;
    while length <= defects.alter_response_limit(MAX_RESPONSE_BYTES)
        && let Some(chunk) = response.chunk().await.map_err(classify_error)?
    {
        defects.validate_chunk(&chunk)?;
        length += chunk.len();
    }
    Ok(())
}

fn classify_error(error: reqwest::Error) -> TransportError {
    let iter_sources = || successors(error.source(), |&source| source.source());
    let is_reset = iter_sources().filter_map(|source| source.downcast_ref::<io::Error>()).any(|io| {
        matches!(io.kind(), ErrorKind::ConnectionReset | ErrorKind::ConnectionAborted | ErrorKind::BrokenPipe)
    });
    if error.is_timeout() {
        TransportError::TimedOut
    } else if iter_sources().any(|source| source.is::<BlockedAddressError>()) {
        TransportError::AddressBlocked
    } else if is_reset {
        TransportError::Reset
    } else if error.is_connect() && descriptors::is_exhausted(&error) {
        TransportError::NoDescriptor
    } else if error.is_connect() {
        TransportError::ConnectFailed
    } else if iter_sources().filter_map(|source| source.downcast_ref::<h2::Error>()).any(h2::Error::is_remote) {
        TransportError::StreamAborted
    } else {
        TransportError::InvalidResponse
    }
}

/// RFC 9110 §10.2.3: whole seconds or a date. Anything else is ignored.
fn parse_retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    match value.parse() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(error) if *error.kind() == IntErrorKind::PosOverflow => Some(Duration::MAX),
        Err(_) => Some(httpdate::parse_http_date(value).ok()?.duration_since(now).unwrap_or_default()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = httpdate::parse_http_date("Tue, 05 Jan 2027 12:00:00 GMT").unwrap();
        for (value, expected) in [
            ("7", Some(Duration::from_secs(7))),
            ("99999999999999999999999", Some(Duration::MAX)),
            ("Tue, 05 Jan 2027 12:01:30 GMT", Some(Duration::from_secs(90))),
            ("Tue, 05 Jan 2027 11:00:00 GMT", Some(Duration::ZERO)),
            ("-3", None),
            ("soon", None),
        ] {
            assert_eq!(parse_retry_after(value, now), expected, "{value}");
        }
    }
}
