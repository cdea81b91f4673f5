//! Forwards one connection in both directions, and applies the observer's holds.

use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio_util::sync::CancellationToken;

use super::decoder::{Context, Decoder, Direction, Event, Negotiation, Undecodable, create_decoder};
use super::marker::Marker;
use super::observer::Arming;
use super::statement::SentStatement;
use super::{ClientId, ConnectionId, Hold, ProxyState, Release, Statement, lock_mutex};

/// Further connections are reset.
const MAX_CONNECTION_COUNT: usize = 4096;
const BUFFER_BYTES: usize = 32 << 10;

pub struct Connection {
    id: ConnectionId,
    client: ClientId,
    /// `None` once the connection is undecodable.
    decoder: Mutex<Option<Box<dyn Decoder>>>,
    reset_token: CancellationToken,
}

/// The client's connection must be reset.
struct Aborted;

impl From<io::Error> for Aborted {
    fn from(_: io::Error) -> Self {
        Self
    }
}

impl Connection {
    pub fn spawn(mut stream: TcpStream, client: ClientId, state: &Arc<ProxyState>) {
        let id = ConnectionId(state.next_connection_id.fetch_add(1, Ordering::Relaxed));
        let decoder = Mutex::new(Some(create_decoder(state.upstream.protocol)));
        let connection = Arc::new(Self { id, client, decoder, reset_token: CancellationToken::new() });
        match lock_mutex(&state.connections).as_mut().filter(|connections| connections.len() < MAX_CONNECTION_COUNT) {
            Some(connections) => drop(connections.insert(id, connection.clone())),
            None => connection.reset(),
        }
        let state = state.clone();
        tokio::spawn(async move {
            let result = tokio::select! {
                biased;
                () = connection.reset_token.cancelled() => Err(Aborted),
                result = connection.serve(&mut stream, &state) => result,
            };
            if let Some(connections) = lock_mutex(&state.connections).as_mut() {
                connections.remove(&id);
            }
            if result.is_err() {
                let _ = stream.set_zero_linger();
            }
        });
    }

    pub fn id(&self) -> ConnectionId {
        self.id
    }

    pub fn client(&self) -> ClientId {
        self.client
    }

    pub fn reset(&self) {
        self.reset_token.cancel();
    }

    pub fn has_in_flight(&self, fingerprint: u32, marker: Option<&Marker>) -> bool {
        lock_mutex(&self.decoder).as_ref().is_some_and(|decoder| {
            decoder.list_in_flight().any(|statement| statement.compute_fingerprint(marker) == fingerprint)
        })
    }

    async fn serve(&self, client: &mut TcpStream, state: &ProxyState) -> Result<(), Aborted> {
        let mut server = TcpStream::connect(&state.upstream.address).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let first_bytes = self.decline_encryption(client).await?;
        let ((client_reader, client_writer), (server_reader, server_writer)) = (client.split(), server.split());
        tokio::try_join!(
            self.forward_bytes(Direction::Request, client_reader, server_writer, first_bytes, state),
            self.forward_bytes(
                Direction::Response,
                server_reader,
                client_writer,
                Vec::with_capacity(BUFFER_BYTES),
                state
            ),
        )?;
        Ok(())
    }

    /// Returns the bytes that were read from `client` and are for the server.
    async fn decline_encryption(&self, client: &mut TcpStream) -> io::Result<Vec<u8>> {
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        loop {
            let negotiation = lock_mutex(&self.decoder).as_ref().map(|decoder| decoder.negotiate_encryption(&buffer));
            match negotiation {
                Some(Negotiation::Decline { request_length, response }) => {
                    buffer.drain(..request_length);
                    client.write_all(response).await?;
                }
                Some(Negotiation::Incomplete) if client.read_buf(&mut buffer).await? > 0 => {}
                _ => return Ok(buffer),
            }
        }
    }

    /// A failed write ends only this direction, because the peer that closed may have sent a last message.
    async fn forward_bytes(
        &self,
        direction: Direction,
        mut reader: ReadHalf<'_>,
        mut writer: WriteHalf<'_>,
        mut buffer: Vec<u8>,
        state: &ProxyState,
    ) -> Result<(), Aborted> {
        while !buffer.is_empty() || reader.read_buf(&mut buffer).await? > 0 {
            let (mut forwarded_length, mut decoded_length) = (0, 0);
            while let Some((held_range, hold)) = self.find_hold(direction, &mut buffer, decoded_length, state) {
                self.check_reset()?;
                if writer.write_all(&buffer[forwarded_length..held_range.start]).await.is_err() {
                    return Ok(());
                }
                if hold.await == Ok(Release::Reset) {
                    return Err(Aborted);
                }
                self.check_reset()?;
                (forwarded_length, decoded_length) = (held_range.start, held_range.end);
            }
            self.check_reset()?;
            if writer.write_all(&buffer[forwarded_length..]).await.is_err() {
                return Ok(());
            }
            buffer.clear();
        }
        let _ = writer.shutdown().await;
        Ok(())
    }

    /// A reset may come from the observer or from another thread while this task is running.
    fn check_reset(&self) -> Result<(), Aborted> {
        if self.reset_token.is_cancelled() { Err(Aborted) } else { Ok(()) }
    }

    /// Decodes `buffer` from `offset` and reports its statements, until the observer holds one. The range is that of
    /// the request's last message, or of the whole response, as far as it is in `buffer`.
    fn find_hold(
        &self,
        direction: Direction,
        buffer: &mut [u8],
        mut offset: usize,
        state: &ProxyState,
    ) -> Option<(Range<usize>, Hold)> {
        while offset < buffer.len() {
            let arming = state.get_arming();
            let (message_range, event) = self.decode_event(direction, buffer, offset, arming.as_deref(), state)?;
            let arming = arming?;
            let (start, hold) = match event {
                Event::Request(sent) => {
                    (message_range.start, arming.observer.handle_request(&self.describe_statement(&sent, &arming)))
                }
                Event::Response(sent, result) => {
                    (offset, arming.observer.handle_response(&self.describe_statement(&sent, &arming), &result))
                }
            };
            offset = message_range.end;
            if let Some(hold) = hold {
                return Some((start..offset, hold));
            }
        }
        None
    }

    /// Decodes up to the next event, or without `arming` to the end of `buffer`.
    fn decode_event(
        &self,
        direction: Direction,
        buffer: &mut [u8],
        mut offset: usize,
        arming: Option<&Arming>,
        state: &ProxyState,
    ) -> Option<(Range<usize>, Event)> {
        let context = Context {
            arming_id: arming.map(|arming| arming.id),
            marker: arming.and_then(|arming| arming.marker.as_ref()),
            next_sequence_number: &state.next_sequence_number,
        };
        let mut decoder = lock_mutex(&self.decoder);
        while offset < buffer.len() {
            match decoder.as_mut()?.decode(direction, &mut buffer[offset..], context) {
                Ok((length, Some(event))) if arming.is_some() => return Some((offset..offset + length, event)),
                Ok((length, _)) => offset += length,
                Err(Undecodable) => {
                    *decoder = None;
                    state.undecoded_connection_count.fetch_add(1, Ordering::Relaxed);
                }
            }
        }
        None
    }

    fn describe_statement(&self, sent: &SentStatement, arming: &Arming) -> Statement {
        let marker = arming.marker.as_ref();
        Statement {
            client: self.client,
            connection: self.id,
            text: sent.source.describe(marker).text.clone(),
            fingerprint: sent.compute_fingerprint(marker),
            was_sent_before_arming: sent.arming_id != Some(arming.id),
            sequence_number: sent.sequence_number,
        }
    }
}
