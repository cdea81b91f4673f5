//! The frames that `h2` has no way to send or to report (RFC 9113 section 4.1).

/// The start of a client's preface, which the HTTP/1 parser reads as a request line.
pub const PREFACE_LINE: &[u8] = b"PRI * HTTP/2.0\r\n";
pub const HEADER_BYTES: usize = 9;
pub const HEADERS: u8 = 0x1;
pub const RST_STREAM: u8 = 0x3;
const GOAWAY: u8 = 0x7;
/// `:status: 200` in HPACK's static table.
const STATUS_200: u8 = 0x88;

pub struct FrameHeader {
    pub payload_bytes: usize,
    pub frame_type: u8,
    pub stream_id: u32,
}

impl From<[u8; HEADER_BYTES]> for FrameHeader {
    fn from([l0, l1, l2, frame_type, _flags, stream_id @ ..]: [u8; HEADER_BYTES]) -> Self {
        let payload_bytes = u32::from_be_bytes([0, l0, l1, l2]) as usize;
        Self { payload_bytes, frame_type, stream_id: u32::from_be_bytes(stream_id) }
    }
}

/// Writes a GOAWAY with NO_ERROR whose last stream is the client's one before `unprocessed_stream_id`.
pub fn write_goaway(buffer: &mut Vec<u8>, unprocessed_stream_id: u32) {
    let payload = [unprocessed_stream_id.saturating_sub(2), h2::Reason::NO_ERROR.into()].map(u32::to_be_bytes);
    write_frame(buffer, GOAWAY, 0, payload.as_flattened());
}

/// Writes a HEADERS frame with only the status, and without END_HEADERS.
pub fn write_incomplete_headers(buffer: &mut Vec<u8>, stream_id: u32) {
    write_frame(buffer, HEADERS, stream_id, &[STATUS_200]);
}

fn write_frame(buffer: &mut Vec<u8>, frame_type: u8, stream_id: u32, payload: &[u8]) {
    let [_, length @ ..] = (payload.len() as u32).to_be_bytes();
    buffer.extend([&length[..], &[frame_type, 0], &stream_id.to_be_bytes(), payload].concat());
}
