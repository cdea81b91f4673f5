//! Fatal engine errors.

use std::io;
use std::net::SocketAddr;

use tokio::task::JoinError;

use crate::store::{DatabaseLocation, StoreError};

/// Why an engine could not start, or had to stop.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("cannot open {location}: {cause}")]
    Open { location: DatabaseLocation, cause: StoreError },
    #[error("cannot set up the HTTP client")]
    Client(#[from] reqwest::Error),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("a delivery worker crashed")]
    Worker(#[from] JoinError),
}
