//! The core fifteen checks, one file each.

pub mod backoff_jitter;
pub mod backoff_shape;
pub mod cloudevents_structure;
pub mod gives_up_eventually;
pub mod honours_retry_after;
pub mod idempotency_key;
pub mod no_false_success_on_partial;
pub mod no_retry_on_permanent;
pub mod replay_protection;
pub mod retries_on_429;
pub mod retries_on_5xx;
pub mod retries_on_reset;
pub mod retries_on_timeout;
pub mod signature_present;
pub mod signature_verifies;
