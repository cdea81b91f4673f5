//! Repeats a task beside another.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::violation::{AuditError, CLAIM_TIMEOUT};

/// Runs `task` at each `interval` until `action` ends. A run that has begun is finished, so its connection stays usable.
pub async fn repeat_during<T>(
    interval: Duration,
    mut task: impl AsyncFnMut() -> Result<(), AuditError>,
    action: impl Future<Output = Result<T, AuditError>>,
) -> Result<T, AuditError> {
    let stop = CancellationToken::new();
    let mut repeat = std::pin::pin!(async {
        while stop.run_until_cancelled(sleep(interval)).await.is_some() {
            task().await?;
        }
        Ok::<_, AuditError>(())
    });
    let value = tokio::select! {
        value = action => value?,
        Err(error) = &mut repeat => return Err(error),
    };
    stop.cancel();
    timeout(CLAIM_TIMEOUT, repeat).await.map_err(|_| AuditError::from_timeout(CLAIM_TIMEOUT))??;
    Ok(value)
}
