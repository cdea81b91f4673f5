//! What `conform` and `soak` share: a producer and a receiver that know of each other, and the history of their run.
//!
//! ```text
//! Command ─▶ store ─▶ Task ─▶ executor ─▶ producer ─▶ receiver ─▶ router
//!              ▲                  │                                  │
//!              └──────────────────┴────────── Observation ───────────┘
//! ```
//!
//! The `lifecycle` owns the three and moves the messages between them. Only the `store` writes the history.

mod challenge;
mod command;
mod config;
mod correlation;
mod diagnosis;
mod error;
mod executor;
mod faults;
mod lifecycle;
mod markers;
mod observation;
mod preflight;
mod router;
mod stalls;
mod store;
pub mod subscription_cache;
mod subscription_table;
mod warp_calibration;

pub use command::{ActionId, Command, Operation, SubscriptionId, Task};
pub use config::SessionConfig;
pub use correlation::{Correlation, Correlator, RUN_PATH};
pub use error::SetupError;
pub use executor::{Executor, ORDINARY_TEXT};
pub use faults::FaultInjector;
pub use lifecycle::Session;
pub use observation::{DeliveryUpdate, Observation};
pub use preflight::{TRIGGER_FAILURE_GRACE, run_preflight};
pub use router::{AttemptId, RequestRouter, describe_request};
pub use store::{DeliveryStore, TriggerState};
pub use subscription_table::SubscriptionPolicy;
pub use warp_calibration::calibrate_warp;
