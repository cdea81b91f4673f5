//! The durable queue. All retry state is in the delivery's row, so it persists across restarts.

mod admin;
mod connection;
mod error;
mod ingest;
mod location;
mod migrations;
mod ordering;
mod ownership;
mod postgresql;
mod queries;
mod session;
mod sqlite;
#[cfg(test)]
mod tests;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc, oneshot};
use tokio::time::{sleep, timeout};

use crate::defect::Defects;
use crate::records::*;
use connection::ReaderPool;
pub use connection::{Connection, Statement};
pub use error::StoreError;
use location::Backend;
pub use location::{DatabaseLocation, LocationError};
use session::Session;
use writer::{ResultSender, WriteRequest};

const READER_COUNT: u32 = 2;
/// The delay before an operation is repeated after a transient error.
const RETRY_INTERVAL: Duration = Duration::from_millis(50);
/// How often a PostgreSQL replica looks for the rows that other replicas added or left.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A handle on the queue. A write returns once it is on disk.
#[derive(Clone)]
pub struct Store {
    writer: mpsc::Sender<WriteRequest>,
    readers: ReaderPool,
    enqueue_signal: Arc<Notify>,
}

impl Store {
    pub async fn open(location: &DatabaseLocation, defects: Defects) -> Result<Self, StoreError> {
        let (session, readers) = match &location.0 {
            Backend::Sqlite(path) => {
                let (db, readers) = sqlite::open(path).await?;
                (Session::from_sqlite(db), ReaderPool::Sqlite(readers))
            }
            Backend::Postgresql(options) => {
                let (db, readers) = postgresql::open(options).await?;
                (Session::from_postgresql(db, *options.clone()), ReaderPool::Postgresql(readers))
            }
        };
        let (writer, requests) = mpsc::channel(writer::MAX_BATCH_SIZE);
        let enqueue_signal = Arc::new(Notify::new());
        tokio::spawn(writer::run_write_loop(session, requests, enqueue_signal.clone(), defects));
        Ok(Self { writer, readers, enqueue_signal })
    }

    /// Commits the pending writes and, for SQLite, moves the write-ahead log into the database file. Later calls on any
    /// handle fail.
    pub async fn close(&self) -> Result<(), StoreError> {
        self.readers.close().await;
        self.submit_write(WriteRequest::Close).await
    }

    /// Returns whether `command` changed a row.
    pub async fn execute_command(&self, command: AdminCommand) -> Result<bool, StoreError> {
        self.submit_write(|sender| WriteRequest::Admin(command, sender)).await
    }

    /// Stores all of `events`, or none.
    pub async fn publish(&self, events: Vec<Event>) -> Result<PublishResult, StoreError> {
        self.submit_write(|sender| WriteRequest::Publish(events, sender)).await
    }

    /// Resolves once a delivery may have been added or replayed since it last resolved.
    pub async fn wait_for_enqueue(&self) {
        let notified = self.enqueue_signal.notified();
        match self.readers {
            ReaderPool::Sqlite(_) => notified.await,
            ReaderPool::Postgresql(_) => drop(timeout(POLL_INTERVAL, notified).await),
        }
    }

    /// Claims nothing after a transient error. If that claim was committed, its rows return when their leases expire.
    pub async fn claim(&self, request: ClaimRequest) -> Result<ClaimBatch, StoreError> {
        match self.submit_write(|sender| WriteRequest::Claim(request, sender)).await {
            Err(error) if error.is_transient() => Ok(ClaimBatch { claims: Vec::new(), next_due: None }),
            result => result,
        }
    }

    /// Changes nothing if the worker has lost its lease, so it is safe to repeat the write after each transient error.
    pub async fn record_result(&self, result: AttemptResult) -> Result<(), StoreError> {
        loop {
            match self.submit_write(|sender| WriteRequest::Record(result.clone(), sender)).await {
                Err(error) if error.is_transient() => sleep(RETRY_INTERVAL).await,
                write_result => return write_result,
            }
        }
    }

    pub async fn find_delivery(&self, id: &str) -> Result<Option<Delivery>, StoreError> {
        Ok(admin::find_delivery(&self.readers, id).await?)
    }

    /// Returns up to `limit` dead deliveries with an id greater than `after`, in id order.
    pub async fn list_dead_letters(&self, after: &str, limit: u32) -> Result<Vec<Delivery>, StoreError> {
        Ok(admin::list_dead_letters(&self.readers, after, limit).await?)
    }

    pub async fn read_counters(&self) -> Result<Counters, StoreError> {
        Ok(admin::read_counters(&self.readers).await?)
    }

    async fn submit_write<T>(
        &self,
        build_request: impl FnOnce(ResultSender<T>) -> WriteRequest,
    ) -> Result<T, StoreError> {
        let (sender, receiver) = oneshot::channel();
        self.writer.send(build_request(sender)).await.map_err(|_| StoreError::Closed)?;
        receiver.await.map_err(|_| StoreError::Closed)?
    }
}
