//! Valid requests and complete responses.

use std::io::Write;
use std::time::Duration;

use flate2::Compression;
use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};
use hookproof::clock::Clock;
use hookproof::receiver::Receiver;
use hookproof_checks::history::AttemptEndReason;

use crate::fixture::*;

#[test]
fn a_connection_is_reused_and_each_request_is_timed_from_its_own_first_byte() {
    let receiver = TestReceiver::new();
    let mut client = receiver.send(build_post("200"));
    expect_text(&mut client, OK);
    assert!(!receiver.wait_for_request().request.is_connection_reused);
    assert_eq!(receiver.wait_for_end().reason, AttemptEndReason::Completed);

    let before = receiver.clock.now();
    client.write_all(b"POST /200 HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n").unwrap();
    expect_text(&mut client, "HTTP/1.1 100 Continue\r\n\r\n");
    let before_body = receiver.clock.now();
    client.write_all(b"hi").unwrap();
    expect_text(&mut client, OK);
    let second = receiver.wait_for_request();
    assert!(second.request.is_connection_reused && (before..=before_body).contains(&second.at));
    assert_eq!(second.request.body, b"hi");
}

#[test]
fn response_format_depends_on_request_and_status() {
    let receiver = TestReceiver::new();
    let json = "Content-Type: application/json\r\nContent-Length: 2\r\n\r\n";
    let handshake_headers = "WebHook-Allowed-Origin: *\r\nWebHook-Allowed-Rate: *\r\n";
    for (head, response) in [
        ("POST /204 HTTP/1.1", "204 No Content\r\n\r\n".to_owned()),
        ("POST /205 HTTP/1.1", "205 Reset Content\r\nContent-Length: 0\r\n\r\n".to_owned()),
        ("POST /304 HTTP/1.1", "304 Not Modified\r\n\r\n".to_owned()),
        ("HEAD /200 HTTP/1.1", format!("200 OK\r\n{json}")),
        ("PURGE /299 HTTP/1.1", format!("299 Unknown\r\n{json}{{}}")),
        ("PUT /429+3s HTTP/1.1", format!("429 Too Many Requests\r\nRetry-After: 3\r\n{json}{{}}")),
        ("POST /200 HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c", format!("200 OK\r\n{json}{{}}")),
        ("POST /204 HTTP/1.0\r\nConnection: Keep-Alive", "204 No Content\r\nConnection: keep-alive\r\n\r\n".to_owned()),
        ("OPTIONS /204 HTTP/1.1", "204 No Content\r\nAllow: POST\r\n\r\n".to_owned()),
        (
            "OPTIONS /204 HTTP/1.1\nWebHook-Request-Origin: a",
            format!("204 No Content\r\nAllow: POST\r\n{handshake_headers}\r\n"),
        ),
        ("OPTIONS /410 HTTP/1.1\nWebHook-Request-Origin: a", format!("410 Gone\r\n{json}{{}}")),
    ] {
        assert_eq!(
            read_until_fin(receiver.send_and_shutdown(format!("\r\n{head}\r\n\r\n"))),
            format!("HTTP/1.1 {response}")
        );
    }
}

#[test]
fn either_side_can_request_a_close_without_a_reset() {
    let receiver = TestReceiver::new();
    for head in ["HTTP/1.0", "HTTP/1.1\r\nConnection: close", "HTTP/1.1\r\nX-Last: yes"] {
        let client = receiver.send(format!("POST /204 {head}\r\n\r\n{}", "x".repeat(16 * MIB)));
        assert_eq!(read_until_fin(client), "HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n");
    }
}

#[test]
fn pipelined_requests_get_responses_in_order() {
    let receiver = TestReceiver::new();
    let mut client = receiver.send(build_post("slow+300ms") + &build_post("204"));
    let first = receiver.wait_for_request();
    client.write_all(build_post("200").as_bytes()).unwrap();
    expect_text(&mut client, &format!("{OK}HTTP/1.1 204 No Content\r\n\r\n{OK}"));
    assert!(receiver.wait_for_end().at - first.at >= Duration::from_millis(300));
}

#[test]
fn chunked_compressed_and_large_bodies_are_read() {
    let receiver = TestReceiver::new();
    let (plain, level) = (&b"hello"[..], Compression::fast());
    let chunked =
        "POST /200 HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;a=b\r\nhe\r\n3\r\nllo\r\n0\r\nT: 1\r\n\r\n";
    let largest = vec![b'x'; 16 * MIB];
    for (request, payload) in [
        (chunked.into(), plain),
        (build_encoded_request("GZIP", &read_all(GzEncoder::new(plain, level))), plain),
        (build_encoded_request("deflate", &read_all(ZlibEncoder::new(plain, level))), plain),
        (build_encoded_request("deflate", &read_all(DeflateEncoder::new(plain, level))), plain),
        (
            build_encoded_request("deflate, gzip", &read_all(GzEncoder::new(ZlibEncoder::new(plain, level), level))),
            plain,
        ),
        (build_encoded_request("utf-8", plain), plain),
        (build_encoded_request("identity", &largest), &largest),
    ] {
        expect_text(&mut receiver.send(request), OK);
        assert!(receiver.wait_for_request().request.get_payload() == payload);
    }
}

#[test]
fn transfer_coding_is_removed_from_the_body() {
    let (receiver, level) = (TestReceiver::new(), Compression::fast());
    let content = read_all(ZlibEncoder::new(&b"hello"[..], level));
    let sent = read_all(GzEncoder::new(&content[..], level));
    let head = "POST /200 HTTP/1.1\r\nContent-Encoding: deflate\r\nTransfer-Encoding: gzip, chunked\r\n\r\n";
    expect_text(
        &mut receiver.send([format!("{head}{:x}\r\n", sent.len()).as_bytes(), &sent, b"\r\n0\r\n\r\n"].concat()),
        OK,
    );
    let request = receiver.wait_for_request().request;
    assert_eq!((&request.body, request.get_payload()), (&content, &b"hello"[..]));
}

#[test]
fn port_in_use_is_reported() {
    let receiver = TestReceiver::new();
    let _runtime_guard = receiver.runtime.enter();
    let error = Receiver::bind(receiver.addr, Clock::start()).unwrap_err();
    assert_eq!(error.to_string(), format!("cannot listen on {}: the port is already in use", receiver.addr));
}

#[test]
fn a_tolerated_syntax_error_is_recorded() {
    let receiver = TestReceiver::new();
    for (header_lines, expected) in [
        ("A: b\tc\r\n\r\n", None),
        ("A: b\n\r\n", Some("a line ends in LF without CR")),
        ("A: b\r\n c\r\n\r\n", Some("a header line starts with whitespace (obsolete line folding)")),
        ("A : b\r\n\r\n", Some("a header has whitespace before its colon")),
        ("A: b\0\r\n\r\n", Some("a header has a control character")),
    ] {
        let _client = receiver.send(prepend_request_line(header_lines));
        assert_eq!(receiver.wait_for_request().request.syntax_error, expected, "{header_lines:?}");
    }
}
