//! The ids by which deliveries and workflows refer to one another.

use std::ops::Index;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Delivery, History, Workflow};

/// An index into the history's deliveries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct DeliveryId(pub usize);

impl DeliveryId {
    /// The healthy event with which every run starts.
    pub const FIRST: Self = Self(0);
}

/// An index into the history's workflows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WorkflowId(pub usize);

/// An index into the target's `[[process]]` tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ProcessId(pub usize);

impl History {
    /// Returns `None` for an id that a saved run names but lacks.
    pub fn get_delivery(&self, id: DeliveryId) -> Option<&Delivery> {
        self.deliveries.get(id.0)
    }

    pub fn get_next_delivery_id(&self) -> DeliveryId {
        DeliveryId(self.deliveries.len())
    }

    pub fn iter_deliveries(&self) -> impl DoubleEndedIterator<Item = (DeliveryId, &Delivery)> {
        self.deliveries.iter().enumerate().map(|(index, delivery)| (DeliveryId(index), delivery))
    }

    pub fn iter_workflows(&self) -> impl Iterator<Item = (WorkflowId, &Workflow)> {
        self.workflows.iter().enumerate().map(|(index, workflow)| (WorkflowId(index), workflow))
    }
}

/// For a live run, whose ids are never read from a file.
impl Index<DeliveryId> for History {
    type Output = Delivery;

    fn index(&self, id: DeliveryId) -> &Delivery {
        &self.deliveries[id.0]
    }
}
