//! Buffered I/O on one connection, with graceful close and reset.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::pin::pin;
use std::time::Duration;

use hookproof_checks::history::{AttemptEnd, AttemptEndReason};
use hookproof_checks::time::RunInstant;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::limits::{DRAIN_TIMEOUT, KIB, MAX_PIPELINED_BYTES, WRITE_TIMEOUT};
use super::memory_budget::MemoryReservation;
use super::registry::Registration;
use super::transport::Transport;
use crate::clock::Clock;

const MIN_READ_BYTES: usize = 4 * KIB;
const BULK_READ_BYTES: usize = 64 * KIB;

/// The state of the sender's writing side.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReadState {
    Open,
    /// The sender sent a FIN, and may still be reading.
    Eof,
    Failed,
}

pub struct BufferedStream<'a, T> {
    transport: T,
    pub clock: &'a Clock,
    read_buffer: Vec<u8>,
    consumed_bytes: usize,
    write_buffer: Vec<u8>,
    reservation: MemoryReservation<'a>,
    registration: &'a Registration,
    /// When the oldest unconsumed byte was read.
    pub read_at: RunInstant,
    pub read_state: ReadState,
    /// Whether pipelined bytes were discarded, so that no further request can be read.
    pub has_overflowed: bool,
}

impl<'a, T: Transport> BufferedStream<'a, T> {
    pub fn new(
        transport: T,
        clock: &'a Clock,
        reservation: MemoryReservation<'a>,
        registration: &'a Registration,
    ) -> Self {
        Self {
            transport,
            clock,
            read_buffer: Vec::new(),
            consumed_bytes: 0,
            write_buffer: Vec::new(),
            reservation,
            registration,
            read_at: RunInstant::START,
            read_state: ReadState::Open,
            has_overflowed: false,
        }
    }

    /// Reading from it bypasses the unconsumed bytes.
    pub fn get_transport(&mut self) -> &mut T {
        &mut self.transport
    }

    /// Passes the unconsumed bytes to `parse`, and keeps those that it leaves.
    pub fn consume<R>(&mut self, parse: impl FnOnce(&mut &[u8]) -> R) -> R {
        let mut unread = &self.read_buffer[self.consumed_bytes..];
        let result = parse(&mut unread);
        self.consumed_bytes = self.read_buffer.len() - unread.len();
        result
    }

    /// Discards any unconsumed bytes, and frees the memory used by a large request.
    pub fn clear_buffer(&mut self) {
        self.read_buffer.clear();
        self.consumed_bytes = 0;
        self.read_buffer.shrink_to(MIN_READ_BYTES);
        self.reservation.resize(0);
    }

    /// Reserves `parser_bytes` plus the size of `read_buffer`. Returns false if that exceeds the budget.
    pub fn reserve_memory(&mut self, parser_bytes: usize) -> bool {
        self.reservation.resize(parser_bytes + self.read_buffer.capacity().saturating_sub(MIN_READ_BYTES))
    }

    /// Reads once. Safe to cancel.
    pub async fn fill_buffer(&mut self) {
        let read_size = if self.read_buffer.len() >= MIN_READ_BYTES { BULK_READ_BYTES } else { MIN_READ_BYTES };
        self.read_buffer.drain(..self.consumed_bytes);
        self.consumed_bytes = 0;
        self.read_buffer.reserve(read_size);
        let was_empty = self.read_buffer.is_empty();
        match self.transport.read_buf(&mut self.read_buffer).await {
            Ok(0) => self.read_state = ReadState::Eof,
            Ok(_) if was_empty => self.read_at = self.clock.now(),
            Ok(_) => {}
            // TLS reports a FIN without `close_notify` as `UnexpectedEof`.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.read_state = ReadState::Eof,
            Err(_) => self.read_state = ReadState::Failed,
        }
        if self.read_state != ReadState::Open {
            self.registration.mark_closed();
        }
    }

    /// Reads until EOF or an error, and buffers pipelined bytes. Safe to cancel.
    pub async fn wait_for_eof(&mut self) {
        while self.read_state == ReadState::Open {
            let pipelined = self.read_buffer.len() - self.consumed_bytes;
            self.has_overflowed |= pipelined > MAX_PIPELINED_BYTES || (pipelined > 0 && !self.reserve_memory(0));
            if pipelined == 0 || self.has_overflowed {
                self.clear_buffer();
            }
            self.fill_buffer().await;
        }
    }

    /// Writes the output of `compose`. Returns the time of the last write, or the attempt's end if the write failed.
    pub async fn send(&mut self, compose: impl FnOnce(&mut Vec<u8>)) -> Result<RunInstant, AttemptEnd> {
        self.send_with_timeout(WRITE_TIMEOUT, compose).await
    }

    pub async fn send_with_timeout(
        &mut self,
        timeout: Duration,
        compose: impl FnOnce(&mut Vec<u8>),
    ) -> Result<RunInstant, AttemptEnd> {
        self.write_buffer.clear();
        compose(&mut self.write_buffer);
        let clock = self.clock;
        let mut write = pin!(async {
            self.transport.write_all(&self.write_buffer).await?;
            self.transport.flush().await
        });
        // Read the clock before each poll: a write wakes the sender, which may run before this thread resumes.
        let timed = poll_fn(|context| {
            let at = clock.now();
            write.as_mut().poll(context).map(|written| (at, written))
        });
        // Biased, so that the timer is armed only if the write has to wait.
        tokio::select! {
            biased;
            (at, written) = timed => written.map(|()| at).map_err(|_| AttemptEnd { at, reason: AttemptEndReason::SenderClosed }),
            () = clock.sleep(timeout) => Err(AttemptEnd { at: clock.now(), reason: AttemptEndReason::Cancelled }),
        }
    }

    /// Sends a FIN, then drains the input, because closing a socket with unread bytes would send a reset.
    pub async fn close(mut self) {
        let clock = self.clock;
        let drain = async {
            if self.transport.shutdown().await.is_ok() {
                self.registration.mark_closed();
                while self.read_state == ReadState::Open {
                    self.clear_buffer();
                    self.fill_buffer().await;
                }
            }
        };
        // Poll the timer first, because a sender that writes continuously would starve it.
        tokio::select! {
            biased;
            () = clock.sleep(DRAIN_TIMEOUT) => {}
            () = drain => {}
        }
    }

    pub fn reset(self) {
        // This fails only if the connection is already gone.
        let _ = self.transport.tcp().set_zero_linger();
    }
}
