//! The reference webhook delivery engine of hookproof: a REST API in front of a durable SQLite or PostgreSQL queue.
//!
//! An event passes through `api` (accepted), `store` (committed), `dispatcher` (claimed when due) and `delivery`
//! (signed, sent, and retried according to the [`Policy`]). All deliberate bugs are in `defect`.
//!
//! ```no_run
//! # async fn run() -> Result<(), Box<dyn std::error::Error>> {
//! use hookproof_reference::{DatabaseLocation, Engine, Policy, Settings};
//!
//! let policy = Policy::from_built_in("recommended").ok_or("no such policy")?;
//! let location = DatabaseLocation::from_sqlite_path("queue.db");
//! let engine = Engine::bind(policy, Settings::default(), "127.0.0.1:0".parse()?, location).await?;
//! println!("listening on {}", engine.local_addr());
//! engine.serve(tokio::signal::ctrl_c()).await?;
//! # Ok(())
//! # }
//! ```

mod address_guard;
mod api;
mod columns;
mod config;
mod defect;
mod delivery;
mod descriptors;
mod dispatcher;
mod engine;
mod envelope;
mod error;
mod jitter;
mod outcome;
mod policy;
mod records;
mod settings;
mod signature;
mod store;
mod time;

pub use address_guard::{AddressGuard, AllowedHost, InvalidHostError};
pub use engine::Engine;
pub use error::EngineError;
pub use policy::Policy;
pub use settings::{RootCertificates, Settings};
pub use store::{DatabaseLocation, LocationError, StoreError};
