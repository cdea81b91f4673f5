//! A stand-alone fault receiver.
//!
//! `handler` responds with the script entry for the request's attempt number, which `attempt_tracker` computes.
//! Analysis and output run on the `printer` thread, so that a slow terminal never delays a response.

mod attempt_tracker;
mod counters;
mod handler;
mod json_format;
mod log_format;
mod printer;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hookproof_checks::request::Selector;
use hookproof_checks::scenario::Script;
use tokio_util::sync::CancellationToken;

use self::counters::ListenCounters;
use self::handler::ListenHandler;
use crate::receiver::Receiver;

/// How long writing the summary may block on stdout.
const SUMMARY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Settings {
    pub script: Script,
    pub secret: Option<String>,
    pub endpoint_id: Option<String>,
    pub event_id: Option<Selector>,
    pub is_quiet: bool,
    /// Each line of stdout is a JSON object.
    pub is_json: bool,
    /// The receiver's URL, without a final slash.
    pub base_url: String,
    /// Whether `base_url` came from `--advertise`. It then overrides the `Host` header, which a tunnel may have
    /// rewritten.
    pub is_advertised: bool,
}

/// Serves until `interrupt` is cancelled, then prints a summary. Also returns when stdout is closed. An error is a
/// stdout write error, and its message includes the summary.
pub async fn run(receiver: Receiver, settings: Settings, interrupt: &CancellationToken) -> io::Result<()> {
    let counters = Arc::new(ListenCounters::new(&settings.script));
    let (queue, mut print_result) = printer::start(settings.clone(), Arc::clone(&counters));
    let handler = Arc::new(ListenHandler::new(settings, Arc::clone(&counters), queue.clone()));
    let server = receiver.with_challenge_handler(Arc::clone(&handler).into_challenge_handler()).serve(handler);
    let result = tokio::select! {
        result = &mut print_result => result,
        () = interrupt.cancelled() => {
            drop(server);
            queue.finish();
            let build_timeout_error = |_| Ok(Err(io::Error::other("timed out writing the summary to stdout")));
            tokio::time::timeout(SUMMARY_TIMEOUT, print_result).await.unwrap_or_else(build_timeout_error)
        }
    };
    match result.map_err(io::Error::other)? {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.map_err(|error| io::Error::other(format!("{error}\n{counters}"))),
    }
}
