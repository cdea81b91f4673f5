//! Faults in the producer itself. The `tracer` records an event's statements and stops it at a point, where the
//! `injector` kills or suspends the process, or interferes with its database connections.

mod injector;
mod tracer;

pub use injector::FaultInjector;
pub(super) use tracer::EventTracer;
