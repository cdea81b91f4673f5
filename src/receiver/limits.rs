//! The receiver's memory limits and timeouts.

use std::time::Duration;

pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

/// The request line, headers and trailers together; also any one line of chunk framing.
pub const MAX_HEAD_BYTES: usize = 64 * KIB;
/// Headers and trailers together.
pub const MAX_HEADER_COUNT: usize = 256;
pub const MAX_BODY_BYTES: usize = 16 * MIB;
pub const MAX_DECOMPRESSED_BYTES: usize = 64 * MIB;
/// The maximum number of codings on one body.
pub const MAX_COMPRESSION_LAYERS: usize = 4;
/// Bounds the memory used for decompression.
pub const MAX_CONCURRENT_DECOMPRESSIONS: usize = 4;
pub const MAX_BUFFERED_BYTES: usize = 512 * MIB;
pub const MAX_CONNECTIONS: usize = 10_000;
/// The HTTP/2 streams of all connections together. Any others get a 503.
pub const MAX_STREAMS: usize = 10_000;
/// Concurrent connections over the limit that get a 503. Any others, and all TLS connections, are closed without a
/// response.
pub const MAX_REJECTED_CONNECTIONS: usize = 256;
/// The kernel lowers this to its own maximum.
pub const BACKLOG: i32 = 65_535;
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a write waits for a sender that doesn't read.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// The pipelined bytes that are buffered while a response is delayed.
pub const MAX_PIPELINED_BYTES: usize = 256 * KIB;
/// How long a half-closed connection stays open. The receiver cannot detect whether its sender has exited.
pub const HALF_CLOSED_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a closing connection waits for the sender's own close.
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);

/// The limits that are too costly to reach in a test, and so can be lowered.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_connections: usize,
    pub max_streams: usize,
    /// The total memory of incomplete requests on all connections.
    pub max_buffered_bytes: usize,
    pub request_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_connections: MAX_CONNECTIONS,
            max_streams: MAX_STREAMS,
            max_buffered_bytes: MAX_BUFFERED_BYTES,
            request_timeout: REQUEST_TIMEOUT,
        }
    }
}
