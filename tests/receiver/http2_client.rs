//! A blocking HTTP/2 client that shows each frame, and that can send invalid ones.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use crate::fixture::TestReceiver;

pub const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
pub const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;
/// `:status: 200` in HPACK's static table.
pub const STATUS_200: u8 = 0x88;

#[derive(Debug, PartialEq)]
pub struct Frame {
    pub frame_type: u8,
    pub flags: u8,
    pub stream_id: u32,
    pub payload: Vec<u8>,
}

impl Frame {
    pub fn new(frame_type: u8, flags: u8, stream_id: u32, payload: &[u8]) -> Self {
        Self { frame_type, flags, stream_id, payload: payload.into() }
    }

    pub fn from_reset(stream_id: u32, reason: h2::Reason) -> Self {
        Self::new(RST_STREAM, 0, stream_id, &u32::from(reason).to_be_bytes())
    }

    pub fn from_goaway(last_stream_id: u32) -> Self {
        Self::new(GOAWAY, 0, 0, [last_stream_id, 0].map(u32::to_be_bytes).as_flattened())
    }
}

pub struct FrameClient<T = TcpStream> {
    pub socket: T,
    next_stream_id: u32,
}

impl FrameClient {
    pub fn connect(receiver: &TestReceiver) -> Self {
        let socket = receiver.send("");
        socket.set_nodelay(true).unwrap();
        Self::new(socket)
    }
}

impl<T: Read + Write> FrameClient<T> {
    pub fn new(mut socket: T) -> Self {
        socket.write_all(PREFACE).unwrap();
        let mut client = Self { socket, next_stream_id: 1 };
        client.send_frame(&Frame::new(SETTINGS, 0, 0, b""));
        client
    }

    pub fn send_frame(&mut self, frame: &Frame) {
        let length = &(frame.payload.len() as u32).to_be_bytes()[1..];
        let bytes = [length, &[frame.frame_type, frame.flags], &frame.stream_id.to_be_bytes(), &frame.payload].concat();
        self.socket.write_all(&bytes).unwrap();
    }

    /// Opens a stream without ending it, and returns its id.
    pub fn send_head(&mut self, script_word: &str, headers: &[(&str, &str)]) -> u32 {
        let path = format!("/{script_word}");
        let pseudo_headers = [(":method", "POST"), (":scheme", "http"), (":authority", "x:1"), (":path", &path)];
        let mut block = Vec::new();
        for (name, value) in pseudo_headers.iter().chain(headers) {
            block.extend([&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat());
        }
        let stream_id = self.next_stream_id;
        self.next_stream_id += 2;
        self.send_frame(&Frame::new(HEADERS, END_HEADERS, stream_id, &block));
        stream_id
    }

    pub fn post(&mut self, script_word: &str) -> u32 {
        let stream_id = self.send_head(script_word, &[]);
        self.send_frame(&Frame::new(DATA, END_STREAM, stream_id, b"hi"));
        stream_id
    }

    pub fn read_any_frame(&mut self) -> io::Result<Frame> {
        let mut header = [0; 9];
        self.socket.read_exact(&mut header)?;
        let [l0, l1, l2, frame_type, flags, stream_id @ ..] = header;
        let mut payload = vec![0; u32::from_be_bytes([0, l0, l1, l2]) as usize];
        self.socket.read_exact(&mut payload)?;
        Ok(Frame { frame_type, flags, stream_id: u32::from_be_bytes(stream_id), payload })
    }

    /// Skips SETTINGS and WINDOW_UPDATE.
    pub fn read_frame(&mut self) -> io::Result<Frame> {
        loop {
            let frame = self.read_any_frame()?;
            if ![SETTINGS, WINDOW_UPDATE].contains(&frame.frame_type) {
                return Ok(frame);
            }
        }
    }

    /// Asserts that the next frames are a 200 head, and one DATA frame with `flags` and `body`.
    #[track_caller]
    pub fn expect_200(&mut self, stream_id: u32, flags: u8, body: &[u8]) {
        let head = self.read_frame().unwrap();
        assert_eq!((head.frame_type, head.stream_id, head.payload[0]), (HEADERS, stream_id, STATUS_200));
        assert_eq!(self.read_frame().unwrap(), Frame::new(DATA, flags, stream_id, body));
    }

    #[track_caller]
    pub fn expect_healthy_exchange(&mut self) {
        let stream_id = self.post("200");
        self.expect_200(stream_id, END_STREAM, b"{}");
    }
}
