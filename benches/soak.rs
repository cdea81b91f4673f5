//! Measures the maximum throughput of `soak`, and checks its counts at 100,000 events.

mod support;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::{fs, io, thread};

use hookproof::report::soak::SoakReport;
use hookproof_checks::time::DisplayDuration;
use support::{Result, measure_median};

const EVENT_COUNT: usize = 100_000;
const DROPPING_POLICY: &str = "extends = 'recommended'\ndefects = ['drops-one-in-a-thousand']";

fn main() -> Result<()> {
    let directory = tempfile::tempdir()?;
    let relay = format!("[[trigger]]\npost = 'http://{}/'\nbody = \"{{{{url}}}}\\n\"", start_relay()?);
    fs::write(directory.path().join("relay.toml"), relay)?;
    fs::write(directory.path().join("dropper.toml"), DROPPING_POLICY)?;
    for (name, arguments, lost) in [
        ("a sender that does nothing else (goal: 10000/s)", "relay.toml --fault-rate 0", 0),
        ("the reference engine", "reference --fault-rate 0", 0),
        ("10% faults and five kills (goal: 200 MB)", "reference --kills 5", 0),
        ("an engine that drops one in a thousand", "reference:dropper.toml", EVENT_COUNT / 1_000),
    ] {
        let line = format!("soak --events {EVENT_COUNT} --seed 1 --json soak.json --target {arguments}");
        let cost = measure_median(directory.path(), &line, (lost > 0).into(), 1)?;
        let soak: SoakReport = serde_json::from_slice(&fs::read(directory.path().join("soak.json"))?)?;
        let latency = soak.latency_seconds.ok_or("nothing was delivered")?;
        println!(
            "soak: {name}: {:.0} delivered/s, p50 {}, p99 {}, {} lost, {} duplicates, {cost}",
            soak.delivered_per_second.unwrap_or_default(),
            DisplayDuration(latency.p50),
            DisplayDuration(latency.p99),
            soak.lost,
            soak.duplicates,
        );
        assert_eq!((soak.accepted, soak.delivered, soak.lost), (EVENT_COUNT, EVENT_COUNT - lost, lost));
    }
    Ok(())
}

/// A sender that posts to the URL in each request's body, and keeps both connections.
fn start_relay() -> io::Result<std::net::SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(thread::spawn(|| relay(client)))));
    Ok(address)
}

fn relay(client: TcpStream) -> io::Result<()> {
    let (mut client, mut receiver) = (BufReader::new(client), None);
    loop {
        let url = url::Url::parse(&read_body(&mut client)?).map_err(io::Error::other)?;
        let receiver = match &mut receiver {
            Some(receiver) => receiver,
            none => none.insert(BufReader::new(TcpStream::connect(url.authority())?)),
        };
        let request = format!("POST {} HTTP/1.1\r\nHost: bench\r\nContent-Length: 2\r\n\r\n{{}}", url.path());
        receiver.get_mut().write_all(request.as_bytes())?;
        read_body(receiver)?;
        client.get_mut().write_all(b"HTTP/1.1 204 No Content\r\n\r\n")?;
    }
}

fn read_body(stream: &mut BufReader<TcpStream>) -> io::Result<String> {
    let (mut line, mut length) = (String::new(), 0);
    while line != "\r\n" {
        line.clear();
        if stream.read_line(&mut line)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        } else if let Some(value) = line.to_ascii_lowercase().strip_prefix("content-length:") {
            length = value.trim().parse().map_err(io::Error::other)?;
        }
    }
    io::read_to_string(stream.take(length))
}
