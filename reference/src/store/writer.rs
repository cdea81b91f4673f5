//! The single writer, with group commit: requests that arrive during one commit share the next transaction and fsync.

use std::iter::repeat;
use std::sync::Arc;

use tokio::sync::{Notify, mpsc, oneshot};

use super::connection::{Connection, Dialect};
use super::error::StoreError;
use super::session::Session;
use super::{admin, ingest, ordering, postgresql, queries};
use crate::defect::Defects;
use crate::records::*;

/// The maximum number of writes in one transaction, and the capacity of the request channel.
pub const MAX_BATCH_SIZE: usize = 1024;
/// How often a transaction is run if it is interrupted before its `COMMIT`: by a lost connection, a deadlock, or another
/// replica's insertion of the same idempotency key.
const MAX_TRANSACTION_ATTEMPTS: u32 = 3;

pub type ResultSender<T> = oneshot::Sender<Result<T, StoreError>>;

pub enum WriteRequest {
    Admin(AdminCommand, ResultSender<bool>),
    Publish(Vec<Event>, ResultSender<PublishResult>),
    Record(AttemptResult, ResultSender<()>),
    Claim(ClaimRequest, ResultSender<ClaimBatch>),
    Close(ResultSender<()>),
}

/// Runs until every [`Store`](super::Store) is dropped, or one is closed.
pub async fn run_write_loop(
    mut session: Session,
    mut requests: mpsc::Receiver<WriteRequest>,
    enqueue_signal: Arc<Notify>,
    defects: Defects,
) {
    let mut writes = Vec::new();
    while requests.recv_many(&mut writes, MAX_BATCH_SIZE).await > 0 {
        let mut batch = Batch::default();
        writes.drain(..).for_each(|write| batch.push(write));
        let commit_result = batch.commit(&mut session, &defects).await;
        // The writer notifies, because the publisher's request may have been cancelled by now.
        if !batch.events.inputs.is_empty() || !batch.commands.inputs.is_empty() {
            enqueue_signal.notify_one();
        }
        let close_sender = batch.close_sender.take();
        batch.send_results(commit_result);
        if let Some(sender) = close_sender {
            let _ = sender.send(session.close().await);
            return;
        }
    }
}

/// SQLite has no network to wait for, and its own busy timeout.
async fn apply_timeout<T>(dialect: Dialect, operation: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
    match dialect {
        Dialect::Sqlite => operation.await,
        Dialect::Postgresql => postgresql::with_timeout(operation).await,
    }
}

#[derive(Default)]
struct Batch {
    commands: WriteQueue<AdminCommand, bool>,
    events: WriteQueue<Vec<Event>, PublishResult>,
    results: WriteQueue<AttemptResult, ()>,
    claims: WriteQueue<ClaimRequest, ClaimBatch>,
    close_sender: Option<ResultSender<()>>,
}

struct BatchResults {
    command_results: Vec<bool>,
    publish_results: Vec<PublishResult>,
    claim_batches: Vec<ClaimBatch>,
}

impl Batch {
    fn push(&mut self, write: WriteRequest) {
        match write {
            WriteRequest::Admin(command, sender) => self.commands.push(command, sender),
            WriteRequest::Publish(events, sender) => self.events.push(events, sender),
            WriteRequest::Record(result, sender) => self.results.push(result, sender),
            WriteRequest::Claim(request, sender) => self.claims.push(request, sender),
            WriteRequest::Close(sender) => self.close_sender = Some(sender),
        }
    }

    async fn commit(&mut self, session: &mut Session, defects: &Defects) -> Result<BatchResults, StoreError> {
        let mut attempt_count = 1;
        loop {
            let db = session.acquire().await?;
            match apply_timeout(db.dialect(), self.execute_writes(db, defects)).await {
                // A `COMMIT` that fails may have taken effect, so only the caller knows if its write can be repeated.
                Ok(results) => match apply_timeout(db.dialect(), db.execute_raw("COMMIT")).await {
                    Ok(()) => return Ok(results),
                    Err(error) => return Err(session.roll_back(error).await),
                },
                Err(error) => match session.roll_back(error).await {
                    error if error.is_transient() && attempt_count < MAX_TRANSACTION_ATTEMPTS => attempt_count += 1,
                    error => return Err(error),
                },
            }
            defects.alter_interrupted_results(&mut self.results.inputs);
        }
    }

    /// Begins a transaction, and leaves it open.
    async fn execute_writes(&self, db: &mut Connection, defects: &Defects) -> sqlx::Result<BatchResults> {
        db.execute_raw(db.dialect().begin_statement()).await?;
        let mut changed_subscriptions =
            self.results.inputs.iter().filter_map(|result| result.ordered_subscription_id.clone()).collect();
        let mut command_results = Vec::new();
        for command in &self.commands.inputs {
            command_results.push(admin::execute_command(db, command, &mut changed_subscriptions).await?);
        }
        let publish_results =
            ingest::publish_batches(db, &self.events.inputs, &mut changed_subscriptions, defects).await?;
        queries::record_results(db, &self.results.inputs, defects).await?;
        ordering::promote_heads(db, &changed_subscriptions, defects).await?;
        if self.close_sender.is_some() {
            defects.before_close(db).await?;
        }
        // Claims run last, so that they include the rows that this batch made due.
        let mut claim_batches = Vec::new();
        for request in &self.claims.inputs {
            claim_batches.push(queries::claim_deliveries(db, request, defects).await?);
        }
        Ok(BatchResults { command_results, publish_results, claim_batches })
    }

    /// Call this only after the commit, so that no write is acknowledged before it is durable.
    fn send_results(self, commit_result: Result<BatchResults, StoreError>) {
        match commit_result {
            Ok(BatchResults { command_results, publish_results, claim_batches }) => {
                self.claims.send_outputs(claim_batches);
                self.commands.send_outputs(command_results);
                self.events.send_outputs(publish_results);
                self.results.send_outputs(repeat(()));
            }
            Err(error) => {
                self.claims.send_error(&error);
                self.commands.send_error(&error);
                self.events.send_error(&error);
                self.results.send_error(&error);
            }
        }
    }
}

/// The pending writes of one kind, each with its result sender. A dropped receiver is not an error.
struct WriteQueue<In, Out> {
    inputs: Vec<In>,
    senders: Vec<ResultSender<Out>>,
}

impl<In, Out> Default for WriteQueue<In, Out> {
    fn default() -> Self {
        Self { inputs: Vec::new(), senders: Vec::new() }
    }
}

impl<In, Out> WriteQueue<In, Out> {
    fn push(&mut self, input: In, sender: ResultSender<Out>) {
        self.inputs.push(input);
        self.senders.push(sender);
    }

    fn send_outputs(self, outputs: impl IntoIterator<Item = Out>) {
        for (sender, output) in self.senders.into_iter().zip(outputs) {
            let _ = sender.send(Ok(output));
        }
    }

    fn send_error(self, error: &StoreError) {
        for sender in self.senders {
            let _ = sender.send(Err(error.clone()));
        }
    }
}
