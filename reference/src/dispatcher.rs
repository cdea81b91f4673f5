//! The loop that claims due deliveries and runs their attempts concurrently.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::delivery::DeliveryClient;
use crate::descriptors;
use crate::error::EngineError;
use crate::records::{Claim, ClaimRequest};
use crate::store::{Store, StoreError};
use crate::time::Timestamp;

pub const MAX_IN_FLIGHT: usize = 512;
/// A row is claimed this long before it is due, so that the claim's fsync does not lengthen the retry interval.
const CLAIM_LEAD_TIME: Duration = Duration::from_millis(25);

/// Dispatches until `shutdown` resolves, then waits for the attempts in flight.
pub async fn run_dispatch_loop(
    store: Store,
    client: DeliveryClient,
    shutdown: impl Future<Output = ()>,
) -> Result<(), EngineError> {
    let lease = client.get_lease();
    let client = Arc::new(client);
    let max_in_flight = descriptors::get_connection_limit().min(MAX_IN_FLIGHT);
    let mut shutdown = pin!(shutdown);
    let mut workers = JoinSet::new();
    loop {
        while let Some(result) = workers.try_join_next() {
            result??;
        }
        // Claim only as many rows as can start now: a lease keeps running while its row waits in memory.
        let limit = max_in_flight - workers.len();
        let mut next_due = None;
        if limit > 0 {
            let batch = store
                .claim(ClaimRequest { due_by: Timestamp::now().add_duration(CLAIM_LEAD_TIME), lease, limit })
                .await?;
            next_due = batch.next_due;
            for claim in batch.claims {
                workers.spawn(process_claim(store.clone(), client.clone(), claim));
            }
        }
        tokio::select! {
            biased;
            () = &mut shutdown => break,
            () = store.wait_for_enqueue() => {}
            // A finished worker frees a slot, and may have scheduled a retry before `next_due`.
            Some(result) = workers.join_next() => result??,
            () = wait_until_claimable(next_due) => {}
        }
    }
    while let Some(result) = workers.join_next().await {
        result??;
    }
    Ok(())
}

async fn wait_until_claimable(due: Option<Timestamp>) {
    match due {
        Some(due) => sleep(due.get_remaining().saturating_sub(CLAIM_LEAD_TIME)).await,
        None => pending().await,
    }
}

async fn process_claim(store: Store, client: Arc<DeliveryClient>, claim: Claim) -> Result<(), StoreError> {
    let remaining = claim.next_attempt_at.get_remaining();
    if !remaining.is_zero() {
        sleep(remaining).await;
    }
    store.record_result(client.run_attempt(claim).await).await
}
