//! The receiver's limits. Exceeding one is never a protocol violation.

use std::io::Write;
use std::thread::sleep;

use flate2::Compression;
use flate2::read::GzEncoder;
use hookproof::receiver::{Limits, RequestError};

use crate::fixture::*;

#[test]
fn exceeding_a_limit_is_not_a_protocol_violation() {
    let receiver = TestReceiver::new();
    let target = || "/200".to_owned();
    let chunked = |line: &str| prepend_request_line(&format!("Transfer-Encoding: chunked\n\n{line}\n"));
    let gzip_bomb = read_all(GzEncoder::new(&vec![0; MIB][..], Compression::fast())).repeat(65);
    for (request, status, expected_error) in [
        (build_post(&"a".repeat(MIB)).into(), 414, RequestError::HeadTooLarge { target: None }),
        (prepend_request_line(&"a".repeat(MIB)), 431, RequestError::HeadTooLarge { target: Some(target()) }),
        (prepend_request_line(&"A: b\r\n".repeat(257)), 431, RequestError::TooManyHeaders { target: target() }),
        (
            build_encoded_request("identity", &vec![0; 16 * MIB + 1]),
            413,
            RequestError::BodyTooLarge { target: target() },
        ),
        (chunked("fffffffffffffffff"), 413, RequestError::BodyTooLarge { target: target() }),
        (chunked(&format!("1;{}", "a".repeat(MIB))), 413, RequestError::ChunkLineTooLong { target: target() }),
        (build_encoded_request("gzip", &gzip_bomb), 413, RequestError::DecompressedBodyTooLarge { target: target() }),
        (build_encoded_request(&"gzip, ".repeat(5), b"x"), 415, RequestError::TooManyLayers { target: target() }),
    ] {
        assert_eq!(receiver.expect_error(receiver.send_and_shutdown(request), status), expected_error);
        assert_eq!(expected_error.get_violation(), None);
    }
    assert!(receiver.requests.try_recv().is_err());
}

#[test]
fn connections_over_the_limit_are_rejected_until_one_closes() {
    let receiver = TestReceiver::with_limits(Limits { max_connections: 1, ..Limits::default() });
    let mut first = receiver.send(build_post("200"));
    expect_text(&mut first, OK);
    assert_eq!(
        receiver.expect_error(receiver.send(build_post("200")), 503),
        RequestError::TooManyConnections { limit: 1 }
    );
    drop(first);
    assert!((0..50).any(|_| {
        sleep(SHORT_WAIT);
        read_until_fin(receiver.send_and_shutdown(build_post("200"))) == OK
    }));
}

#[test]
fn partial_request_memory_is_bounded_and_freed() {
    for (limit, request) in [
        (MIB, build_encoded_request("identity", &vec![0; 2 * MIB])),
        (20_000, prepend_request_line(&"a".repeat(60_000))),
    ] {
        let receiver = TestReceiver::with_limits(Limits { max_buffered_bytes: limit, ..Limits::default() });
        let error = receiver.expect_error(receiver.send(request), 503);
        assert_eq!(
            (error.get_violation(), error),
            (None, RequestError::TooMuchBuffered { target: Some("/200".into()), limit })
        );
        let mut open = Vec::new();
        for _ in 0..16 {
            open.push(receiver.send(build_encoded_request("identity", &vec![0; limit / 8])));
            expect_text(open.last_mut().unwrap(), OK);
        }
    }
}

#[test]
fn pipeline_overflow_closes_the_connection_after_the_response() {
    for (limits, count) in
        [(Limits::default(), 20_000), (Limits { max_buffered_bytes: 20_000, ..Limits::default() }, 2_000)]
    {
        let receiver = TestReceiver::with_limits(limits);
        let mut client = receiver.send(build_post("slow+1s"));
        receiver.wait_for_request();
        client.write_all(build_post("200").repeat(count).as_bytes()).unwrap();
        assert_eq!(read_until_fin(client), OK.replacen("\r\n", "\r\nConnection: close\r\n", 1));
    }
}
