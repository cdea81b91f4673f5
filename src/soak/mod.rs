//! Sends many events through seeded faults, then accounts for each.
//!
//! The `load_generator` triggers events on the `subscriptions`, within the limits of `backpressure`. The `handler` answers their requests by
//! `faults`, and records them in the `event_store`. `drain` then waits until each has a `classification`, for which the
//! session may send control events. `statistics` builds the report, with the analysis of `ordering`.

mod backpressure;
mod classification;
mod context;
mod drain;
mod event_store;
mod faults;
mod handler;
mod load_generator;
mod ordering;
mod statistics;
mod subscriptions;

use std::sync::Arc;
use std::time::Duration;

use context::SoakContext;
pub use context::{MAX_EVENT_COUNT, MAX_PAYLOAD_BYTES, SoakOptions};
pub use faults::FaultGenerator;
use handler::SoakHandler;
pub use subscriptions::{MAX_SUBSCRIPTION_COUNT, SubscriptionLayout};
use tokio_util::sync::CancellationToken;

use crate::producer::Target;
use crate::progress::Progress;
use crate::report::RunMetadata;
use crate::report::soak::SoakReport;
use crate::session::{Session, SetupError, SubscriptionPolicy, calibrate_warp, run_preflight};

/// How long an event for a new subscription is awaited before another is triggered.
const RESEND_INTERVAL: Duration = Duration::from_secs(5);

/// Whatever the result, the producer's processes have been stopped when it returns.
pub async fn run(
    metadata: RunMetadata,
    target: Target,
    options: SoakOptions,
    progress: &Progress,
    interrupt: &CancellationToken,
) -> Result<SoakReport, SetupError> {
    let (mut session, receiver) = Session::open(target, &options.session, SubscriptionPolicy::Shared)?;
    let context = Arc::new(SoakContext::new(options, &session, receiver.get_listener_control(), progress.clone()));
    let _server = receiver.serve(Arc::new(SoakHandler::new(&context, &session)));
    let drive = async |session: &mut Session| {
        run_preflight(session, progress, Some(RESEND_INTERVAL)).await?;
        let warp_mode = calibrate_warp(session, progress).await;
        session.clock().set_warp_mode(warp_mode.with_fine_steps());
        let SoakOptions { event_count, faults, .. } = &context.options;
        progress.log_milestone(&format!("sending {event_count} events with --seed {}", faults.seed));
        Ok(match context.monitor(session, load_generator::generate_load(&context)).await {
            Ok(()) => drain::drain_events(&context, session).await.err(),
            Err(abort_reason) => Some(abort_reason),
        })
    };
    let result = session.run_until_aborted(context.options.max_time, interrupt, drive).await;
    // Before the producer is stopped, which may make it flush its queue.
    context.synchronize(&mut session);
    let report =
        result.map(|abort_reason| statistics::build_report(&context, session.history(), metadata, abort_reason));
    let cleanup_warnings = session.stop(progress).await.cleanup_warnings;
    report.map(|report| context.executor.producer.redact_record(SoakReport { cleanup_warnings, ..report }))
}
