//! Sends one scripted response or fault over any protocol, and reports how the attempt ended.

use std::future::pending;
use std::time::Duration;

use hookproof_checks::history::{AttemptEnd, AttemptEndReason};
use hookproof_checks::scenario::{REDIRECT_PATH_SUFFIX, ResponseVariant, ScriptedResponse};
use hookproof_checks::time::RunInstant;
use tokio::task::coop::unconstrained;
use tokio_util::sync::CancellationToken;

use super::exchange::{Disconnect, Ending, Exchange};
use super::limits::{HALF_CLOSED_TIMEOUT, KIB, WRITE_TIMEOUT};
use super::response::{self, Header, Response, ResponseOptions};
use super::{RequestHandler, ResponsePlan};
use crate::clock::Clock;

/// Gives the sender time to read a partial response before the connection ends.
const DISCONNECT_DELAY: Duration = Duration::from_millis(150);
/// A sender that blocks a flood write for this long has stopped reading.
const FLOOD_WRITE_TIMEOUT: Duration = Duration::from_secs(5);
static FLOOD_CHUNK: [u8; 64 * KIB] = [b'x'; _];

/// `Err` if the attempt ended before its response was complete.
type WriteResult = Result<(AttemptEnd, Ending), AttemptEnd>;

/// Reports the attempt's end before the caller applies the returned ending, so that the report precedes any resulting
/// retry.
pub async fn send_scripted_response<H: RequestHandler>(
    exchange: &mut impl Exchange,
    handler: &H,
    clock: &Clock,
    plan: ResponsePlan<H::Token>,
    options: ResponseOptions,
) -> Ending {
    if !plan.keep_alive {
        exchange.disable_keep_alive();
    }
    let is_redirect = matches!(plan.response, ScriptedResponse::Variant(_, variant) if variant.is_redirect());
    let location = plan.token.as_ref().filter(|_| is_redirect).and_then(|token| handler.get_redirect_url(token));
    let gate = plan.token.as_ref().and_then(|token| handler.get_response_gate(token));
    let completion = CompletionGuard { handler, clock, token: plan.token };
    if let Some(gate) = gate {
        gate.cancelled().await;
    }
    let mut writer = ResponseWriter { exchange, clock, options, location, cancellation: plan.cancellation };
    let (end, ending) = writer.write_response(plan.response).await.unwrap_or_else(|end| (end, Ending::Cancel));
    completion.complete(end);
    if end.reason == AttemptEndReason::SenderHalfClosed {
        // A close from this side would be a different fault.
        writer.wait_for_end(Some(end.at + HALF_CLOSED_TIMEOUT)).await;
    }
    ending
}

/// Returns `token` to the handler exactly once, even if the task is dropped during a response.
struct CompletionGuard<'a, H: RequestHandler> {
    handler: &'a H,
    clock: &'a Clock,
    token: Option<H::Token>,
}

impl<H: RequestHandler> CompletionGuard<'_, H> {
    fn complete(mut self, end: AttemptEnd) {
        if let Some(token) = self.token.take() {
            self.handler.handle_response_end(token, end);
        }
    }
}

impl<H: RequestHandler> Drop for CompletionGuard<'_, H> {
    fn drop(&mut self) {
        if let Some(token) = self.token.take() {
            self.handler
                .handle_response_end(token, AttemptEnd { at: self.clock.now(), reason: AttemptEndReason::Cancelled });
        }
    }
}

struct ResponseWriter<'a, E> {
    exchange: &'a mut E,
    clock: &'a Clock,
    options: ResponseOptions,
    location: Option<String>,
    cancellation: Option<CancellationToken>,
}

impl<E: Exchange> ResponseWriter<'_, E> {
    async fn write_response(&mut self, response: ScriptedResponse) -> WriteResult {
        let options = self.options;
        let complete = match response {
            ScriptedResponse::Status(status) => options.build_complete(status, Vec::new(), None),
            ScriptedResponse::RetryAfter(status, seconds) => {
                options.build_complete(status, vec![build_retry_after(seconds)], None)
            }
            ScriptedResponse::RetryAtDate(status, _) => {
                // An HTTP date truncates to whole seconds, which `get_retry_after` compensates for.
                let now = self.clock.now();
                let [current_date, deadline] = [now, now + response.get_retry_after().unwrap_or_default()]
                    .map(|instant| httpdate::fmt_http_date(self.clock.to_system_time(instant)));
                options.build_complete(status, vec![("Date", current_date), build_retry_after(deadline)], None)
            }
            ScriptedResponse::Variant(status, variant) => {
                options.build_complete(status, self.build_variant_headers(variant), Some(variant))
            }
            ScriptedResponse::Slow(delay) => {
                let deadline = self.clock.now() + delay;
                self.wait_for_half_close(delay).await?;
                self.sleep_until(deadline).await?;
                options.build_complete(200, Vec::new(), None)
            }
            ScriptedResponse::Reset => return self.end_with(Ending::Disconnect(Disconnect::Reset)).await,
            ScriptedResponse::Close => return self.end_with(Ending::Disconnect(Disconnect::Close)).await,
            ScriptedResponse::GoAway => return self.end_with(Ending::Disconnect(Disconnect::GoAway)).await,
            ScriptedResponse::RefuseStream => return self.end_with(Ending::RefuseStream).await,
            ScriptedResponse::ResetStream => return self.end_with(Ending::ResetStream).await,
            ScriptedResponse::ResetAfterStatus => {
                return self.send_and_end(None, Ending::Disconnect(Disconnect::Reset)).await;
            }
            ScriptedResponse::Truncate => {
                return self
                    .send_and_end(Some(options.build_partial(200)), Ending::Disconnect(Disconnect::Close))
                    .await;
            }
            ScriptedResponse::ResetStreamAfterHeaders => {
                return self.send_and_end(Some(options.build_partial(200)), Ending::ResetStream).await;
            }
            ScriptedResponse::Stall => return self.send_and_hold(Some(options.build_partial(200))).await,
            ScriptedResponse::Hang => return self.send_and_hold(None).await,
            ScriptedResponse::Drip(status, delay) => return self.send_drip(status, delay).await,
            ScriptedResponse::Flood => return self.send_flood().await,
        };
        let at = self.exchange.send_response(&complete).await?;
        Ok((AttemptEnd { at, reason: AttemptEndReason::Completed }, Ending::Complete))
    }

    fn build_variant_headers(&self, variant: ResponseVariant) -> Vec<Header> {
        match variant {
            ResponseVariant::PastDate => vec![build_retry_after("Wed, 21 Oct 2015 07:28:00 GMT")],
            ResponseVariant::InvalidRetryAfter => vec![build_retry_after("soon")],
            // A cached redirect would also apply to later events.
            _ if variant.is_redirect() => vec![
                ("Location", self.location.as_deref().unwrap_or(REDIRECT_PATH_SUFFIX).into()),
                ("Cache-Control", "no-store".into()),
            ],
            _ => Vec::new(),
        }
    }

    /// Resets only the stream if a disconnect would also fail another request.
    async fn end_with(&mut self, ending: Ending) -> WriteResult {
        if matches!(ending, Ending::Disconnect(_)) && !self.exchange.wait_for_exclusive_use().await {
            return Ok((self.build_end(AttemptEndReason::SharedConnection), Ending::ResetStream));
        }
        Ok((self.build_end(AttemptEndReason::Completed), ending))
    }

    /// Sends `partial`, or without it only the status, and gives the sender time to read that before `ending`.
    async fn send_and_end(&mut self, partial: Option<Response>, ending: Ending) -> WriteResult {
        // These faults last a bounded time, and cancellation would turn them into a different fault.
        self.cancellation = None;
        self.wait_for_half_close(Duration::MAX).await?;
        let written_at = match partial {
            Some(response) => self.exchange.send_response(&response).await?,
            None => self.exchange.send_status().await?,
        };
        self.sleep_until(written_at + DISCONNECT_DELAY).await?;
        self.end_with(ending).await
    }

    async fn send_and_hold(&mut self, partial: Option<Response>) -> WriteResult {
        self.send_prefix(partial).await?;
        Err(self.hold_request().await)
    }

    async fn send_drip(&mut self, status: u16, delay: Duration) -> WriteResult {
        self.send_prefix(Some(self.options.build_partial(status))).await?;
        for _ in 0..response::MAX_DRIP_BYTES {
            self.sleep_until(self.clock.now() + delay).await?;
            self.exchange.send_data(b" ", false, WRITE_TIMEOUT).await?;
        }
        Err(self.hold_request().await)
    }

    async fn send_flood(&mut self) -> WriteResult {
        self.exchange.disable_keep_alive();
        // The transfer takes real time.
        let _inhibitor = self.clock.inhibit_jumps();
        self.exchange.send_response(&self.options.build_streaming(ScriptedResponse::FLOOD_BYTES)).await?;
        for remaining_count in (0..ScriptedResponse::FLOOD_BYTES / FLOOD_CHUNK.len()).rev() {
            self.exchange.send_data(&FLOOD_CHUNK, remaining_count == 0, FLOOD_WRITE_TIMEOUT).await?;
        }
        Ok((self.build_end(AttemptEndReason::Completed), Ending::Complete))
    }

    async fn hold_request(&mut self) -> AttemptEnd {
        self.wait_for_end(None).await.unwrap_or_else(|| self.build_end(AttemptEndReason::Cancelled))
    }

    async fn send_prefix(&mut self, partial: Option<Response>) -> Result<(), AttemptEnd> {
        self.wait_for_half_close(Duration::MAX).await?;
        let window_end = self.clock.now();
        if let Some(response) = partial {
            self.exchange.send_response(&response).await?;
        }
        if self.exchange.is_half_closed() {
            return Err(AttemptEnd { at: window_end, reason: AttemptEndReason::SenderHalfClosed });
        }
        Ok(())
    }

    /// Waits up to `max_wait` for a half-close. Nothing may be written before this, or a sender that closes after
    /// reading the status would be indistinguishable from one that half-closes.
    async fn wait_for_half_close(&mut self, max_wait: Duration) -> Result<(), AttemptEnd> {
        let Some(window) = E::HALF_CLOSE_WINDOW else { return Ok(()) };
        match self.wait_for_end(Some(self.clock.now() + window.min(max_wait))).await {
            Some(AttemptEnd { reason: AttemptEndReason::SenderClosed, .. }) if self.exchange.is_half_closed() => Ok(()),
            early_end => early_end.map_or(Ok(()), Err),
        }
    }

    async fn sleep_until(&mut self, deadline: RunInstant) -> Result<(), AttemptEnd> {
        self.wait_for_end(Some(deadline)).await.map_or(Ok(()), Err)
    }

    /// Returns `None` at `deadline`, or the attempt's end if the sender closes or `cancellation` fires first.
    async fn wait_for_end(&mut self, deadline: Option<RunInstant>) -> Option<AttemptEnd> {
        let clock = self.clock;
        // Unconstrained, because a sender that writes continuously would exhaust the task's cooperative budget.
        let reason = tokio::select! {
            biased;
            () = self.exchange.wait_for_sender_close() => AttemptEndReason::SenderClosed,
            () = await_if_some(self.cancellation.as_ref().map(CancellationToken::cancelled)) => AttemptEndReason::Cancelled,
            () = await_if_some(deadline.map(|deadline| unconstrained(clock.sleep_until(deadline)))) => return None,
        };
        Some(self.build_end(reason))
    }

    fn build_end(&self, reason: AttemptEndReason) -> AttemptEnd {
        AttemptEnd { at: self.clock.now(), reason }
    }
}

fn build_retry_after(value: impl ToString) -> Header {
    ("Retry-After", value.to_string())
}

async fn await_if_some(event: Option<impl Future<Output = ()>>) {
    match event {
        Some(event) => event.await,
        None => pending().await,
    }
}
