//! Checks that need a multi-step workflow: bursts, several subscriptions, a changed receiver, a replay or a restart.
//!
//! `arrival`, `backlog`, `burst`, `event_id`, `rate_limit` and `redirect` hold steps that several of them share.

mod applies_secret_rotation;
mod arrival;
mod backlog;
mod blocks_private_addresses;
mod burst;
pub(crate) mod cloudevents_handshake;
mod drains_on_shutdown;
mod endpoint_isolation;
mod event_id;
#[cfg(test)]
mod fake_runner;
mod fans_out;
mod honours_rate_limit;
mod ingest_is_idempotent;
mod no_credentials_on_redirect;
mod no_duplicates_under_burst;
mod no_event_on_rollback;
pub mod no_exit_on_fault;
mod payload_is_intact;
mod preserves_order;
mod rate_limit;
mod recovers_after_outage;
mod redirect;
mod replays_dead_letters;
pub mod retries_on_refused;
mod reuses_connections_safely;
mod stops_after_unsubscribe;
mod survives_crash;
mod url_is_intact;
mod verifies_tls_certificate;

use crate::check::Check;

pub const CHECKS: &[&Check] = &[
    &endpoint_isolation::CHECK,
    &retries_on_refused::CHECK,
    &no_duplicates_under_burst::CHECK,
    &cloudevents_handshake::CHECK,
    &ingest_is_idempotent::CHECK,
    &fans_out::CHECK,
    &replays_dead_letters::CHECK,
    &survives_crash::CHECK,
    &stops_after_unsubscribe::CHECK,
    &honours_rate_limit::CHECK,
    &payload_is_intact::CHECK,
    &url_is_intact::CHECK,
    &verifies_tls_certificate::CHECK,
    &no_credentials_on_redirect::CHECK,
    &blocks_private_addresses::CHECK,
    &reuses_connections_safely::CHECK,
    &recovers_after_outage::CHECK,
    &no_exit_on_fault::CHECK,
    &drains_on_shutdown::CHECK,
    &applies_secret_rotation::CHECK,
    &preserves_order::CHECK,
    &no_event_on_rollback::CHECK,
];
