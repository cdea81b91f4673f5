//! Usage: PORT SECRET sleep|poll. POST a URL to it, and it delivers an event there on a 27-hour schedule.
//! It has only the standard library, so it signs nothing, and its timeout is the socket's own.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

const SCHEDULE: [u64; 7] = [5, 300, 1800, 7200, 18000, 36000, 36000];

fn number(head: &str, name: &str) -> u64 {
    head.to_lowercase().lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap_or(0)
}

fn read_message(stream: &TcpStream) -> Option<(String, Vec<u8>)> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while !head.ends_with("\r\n\r\n") {
        reader.read_line(&mut head).ok().filter(|length| *length > 0)?;
    }
    let mut body = vec![0; number(&head, "content-length:") as usize];
    reader.read_exact(&mut body).ok().map(|()| (head, body))
}

fn attempt(url: &str) -> Option<String> {
    let (host, path) = url.strip_prefix("http://")?.split_once('/')?;
    let mut stream = TcpStream::connect(host).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(15))).ok()?;
    write!(stream, "POST /{path} HTTP/1.1\r\nHost: {host}\r\nContent-Length: 2\r\n\r\n{{}}").ok()?;
    read_message(&stream).map(|(head, _)| head)
}

fn deliver(url: &str, polls: bool) {
    for gap in SCHEDULE {
        let head = attempt(url).unwrap_or_default();
        if matches!(head.get(9..12), Some("200" | "410")) {
            return;
        }
        let due = Instant::now() + Duration::from_secs(gap.max(number(&head, "retry-after:")));
        while let Some(left) = due.checked_duration_since(Instant::now()) {
            thread::sleep(if polls { Duration::from_secs(1) } else { left });
        }
    }
    attempt(url);
}

fn main() {
    let args: Vec<_> = std::env::args().collect();
    let polls = args[3] == "poll";
    for mut stream in TcpListener::bind(format!("127.0.0.1:{}", args[1])).unwrap().incoming().flatten() {
        if let Some((_, url)) = read_message(&stream) {
            thread::spawn(move || deliver(&String::from_utf8(url).unwrap(), polls));
            stream.write_all(b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n").unwrap();
        }
    }
}
