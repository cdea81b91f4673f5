//! A minimal unencrypted SQL Server (MS-TDS) stub that accepts a login and sends scripted responses.

use std::io;
use std::sync::{Arc, Mutex};

use hookproof_claims::db::Database;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const BATCH: u8 = 1;
const PROCEDURE_CALL: u8 = 3;
const LOGIN: u8 = 16;
const PRELOGIN: u8 = 18;
pub const PASSWORD: &str = "s3cret+/é";
pub const PASSWORD_IN_URL: &str = "s3cret+%2F%C3%A9";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    Batch(String),
    /// The statement of a call to `sp_executesql`.
    Call(String),
}

/// Returns the response tokens for a statement, or `None` to send no response.
pub type Script = fn(&str) -> Option<Vec<u8>>;

pub struct Stub {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Stub {
    pub async fn start(script: Script) -> Self {
        Self::start_on("127.0.0.1", script).await
    }

    pub async fn start_on(host: &str, script: Script) -> Self {
        let listener = TcpListener::bind((host, 0)).await.unwrap();
        let stub = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let requests = Arc::clone(&stub.requests);
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serve(socket, script, Arc::clone(&requests)));
            }
        });
        stub
    }

    pub fn build_database(&self, password: &str) -> Database {
        Database::from_url(&format!("sqlserver://sa:{password}@127.0.0.1:{}/q?encrypt=disable", self.port)).unwrap()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

async fn serve(mut socket: TcpStream, script: Script, requests: Arc<Mutex<Vec<Request>>>) -> io::Result<()> {
    loop {
        let (mut header, mut body) = ([0; 8], Vec::new());
        // The lowest bit of the status marks a message's last packet.
        while header[1] & 1 == 0 {
            socket.read_exact(&mut header).await?;
            let start = body.len();
            body.resize(start + usize::from(u16::from_be_bytes([header[2], header[3]])) - 8, 0);
            socket.read_exact(&mut body[start..]).await?;
        }
        let response = match header[0] {
            // A version, and no support for encryption.
            PRELOGIN => vec![0, 0, 11, 0, 6, 1, 0, 17, 0, 1, 0xff, 16, 0, 0, 0, 0, 0, 2],
            LOGIN => [build_login_response(&body), encode_done(0)].concat(),
            kind => {
                let request = parse_request(kind, &body[usize::from(body[0])..]);
                requests.lock().unwrap().push(request.clone());
                let (Request::Batch(sql) | Request::Call(sql)) = request;
                let Some(tokens) = script(&sql) else { continue };
                [tokens, encode_done(0)].concat()
            }
        };
        let [high, low] = (response.len() as u16 + 8).to_be_bytes();
        socket.write_all(&[&[4, 1, high, low, 0, 0, 1, 0], &response[..]].concat()).await?;
    }
}

fn build_login_response(body: &[u8]) -> Vec<u8> {
    let (start, length) = (read_u16(&body[44..]), read_u16(&body[46..]) * 2);
    let password: Vec<u8> = body[start..start + length].iter().map(|byte| (byte ^ 0xa5).rotate_left(4)).collect();
    if password != encode_utf16(PASSWORD) {
        return encode_error(18456, 14, "Login failed for user 'sa'.");
    }
    [vec![0xad], prefix_length(&[1, 0x74, 0, 0, 4, 0, 16, 0, 0, 0])].concat()
}

fn parse_request(kind: u8, body: &[u8]) -> Request {
    let text =
        |bytes: &[u8]| String::from_utf16_lossy(&bytes.chunks(2).map(|pair| read_u16(pair) as u16).collect::<Vec<_>>());
    match kind {
        BATCH => Request::Batch(text(body)),
        PROCEDURE_CALL => {
            // Past the procedure and its flags, and the first parameter's name, status, type, size and collation.
            let value = &body[6 + 1 + usize::from(body[6]) * 2 + 9..];
            Request::Call(text(match read_u16(value) {
                // Long text has eight bytes that say "unknown length", then a chunk with a length of four bytes.
                0xfffe => &value[12..12 + u32::from_le_bytes(value[8..12].try_into().unwrap()) as usize],
                length => &value[2..2 + length],
            }))
        }
        _ => panic!("unexpected packet of type {kind}"),
    }
}

#[derive(Clone, Copy)]
pub enum Cell {
    Int(i32),
    Bigint(Option<i64>),
    Text(&'static str),
}

/// Each column has a name, and a cell that shows its type.
pub fn encode_result_set(columns: &[(&str, Cell)], rows: &[&[Cell]]) -> Vec<u8> {
    let mut tokens = vec![0x81, columns.len() as u8, 0];
    for (name, sample) in columns {
        tokens.extend([0, 0, 0, 0, 1, 0]);
        tokens.extend_from_slice(match sample {
            Cell::Int(_) => &[0x38],
            Cell::Bigint(_) => &[0x26, 8],
            Cell::Text(_) => &[0xe7, 0, 1, 9, 4, 0xd0, 0, 0x34],
        });
        tokens.push(name.len() as u8);
        tokens.extend(encode_utf16(name));
    }
    for row in rows {
        tokens.push(0xd1);
        tokens.extend(row.iter().flat_map(|cell| match cell {
            Cell::Int(number) => number.to_le_bytes().to_vec(),
            Cell::Bigint(Some(number)) => [&[8], &number.to_le_bytes()[..]].concat(),
            Cell::Bigint(None) => vec![0],
            Cell::Text(text) => prefix_length(&encode_utf16(text)),
        }));
    }
    [tokens, encode_done(1)].concat()
}

pub fn encode_error(number: u32, severity: u8, message: &str) -> Vec<u8> {
    let length = (message.len() as u16).to_le_bytes();
    let body =
        [&number.to_le_bytes()[..], &[1, severity], &length, &encode_utf16(message), &[0, 0, 1, 0, 0, 0]].concat();
    [vec![0xaa], prefix_length(&body)].concat()
}

/// A status of 1 says that more follows.
fn encode_done(status: u8) -> Vec<u8> {
    [&[0xfd, status][..], &[0; 11]].concat()
}

fn prefix_length(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u16).to_le_bytes(), bytes].concat()
}

fn read_u16(bytes: &[u8]) -> usize {
    u16::from_le_bytes([bytes[0], bytes[1]]).into()
}

fn encode_utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}
