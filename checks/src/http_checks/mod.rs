//! Checks of HTTP behaviour that need only an event and a script of responses.

pub mod accepts_any_2xx;
pub mod assertions;
mod bounded_response_read;
pub mod client_error_policy;
pub mod redirect_keeps_payload;
mod retries_are_intact;
pub mod retries_on_close;
mod retries_on_goaway;
mod retry_after_forms;
pub mod schedule_as_promised;
mod secret_is_not_sent;
mod signs_awkward_payloads;
pub mod stalled_body_times_out;
mod survives_odd_responses;
mod timestamp_is_fresh;
mod well_formed_request;

use crate::check::Check;

pub const CHECKS: &[&Check] = &[
    &accepts_any_2xx::CHECK,
    &signs_awkward_payloads::CHECK,
    &retries_are_intact::CHECK,
    &timestamp_is_fresh::CHECK,
    &redirect_keeps_payload::CHECK,
    &stalled_body_times_out::CHECK,
    &survives_odd_responses::CHECK,
    &bounded_response_read::CHECK,
    &retry_after_forms::CHECK,
    &retries_on_close::CHECK,
    &retries_on_goaway::CHECK,
    &schedule_as_promised::CHECK,
    &well_formed_request::CHECK,
    &secret_is_not_sent::CHECK,
    &client_error_policy::CHECK,
];
