//! The background processes that commands left running.

use std::sync::Mutex;
use std::time::Duration;

use crate::producer::lock;
use crate::producer::os::child_process::ProcessGroup;

#[derive(Default)]
pub struct OrphanGroups(Mutex<Vec<ProcessGroup>>);

impl OrphanGroups {
    pub fn insert(&self, group: ProcessGroup) {
        let mut groups = lock(&self.0);
        groups.retain_mut(|orphan| !orphan.has_ended());
        groups.push(group);
    }

    pub async fn stop(&self, grace_period: Duration) {
        let mut groups = std::mem::take(&mut *lock(&self.0));
        futures_util::future::join_all(groups.iter_mut().map(|orphan| orphan.stop(grace_period))).await;
    }
}
