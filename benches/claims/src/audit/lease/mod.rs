//! The audits that move the clock: what happens to a claimed row as its lease ages.

mod behavior;
pub mod completed_row;
pub mod duration;
pub mod heartbeat;
pub mod live_lease;
mod owner_race;
mod scenario;
pub mod stale_completion;
pub mod takeover;
