//! The exact bytes of each response variant.

use std::time::{Duration, SystemTime};

use hookproof_checks::history::AttemptEndReason;
use hookproof_checks::scenario::ScriptedResponse;

use crate::fixture::*;

fn fetch_response(receiver: &TestReceiver, script_word: &str) -> Vec<u8> {
    read_all(receiver.send(format!("POST /{script_word} HTTP/1.1\r\nConnection: close\r\n\r\n")))
}

#[test]
fn each_variant_is_sent_with_a_correct_content_length() {
    let receiver = TestReceiver::new();
    for (script_word, expected_bytes) in [
        ("200+empty", &b"Content-Length: 0\r\n"[..]),
        ("200+text", b"text/plain"),
        ("500+nul", b"\0"),
        ("200+bad-utf8", b"\xff"),
        ("200+large", b"Content-Length: 300009\r\n"),
        ("200+hints", b"\r\n\r\nHTTP/1.1 200 OK\r\n"),
        ("200+no-reason", b"HTTP/1.1 200 \r\n"),
        ("429+past-date", b"Retry-After: Wed, 21 Oct 2015"),
        ("503+junk", b"Retry-After: soon\r\n"),
        ("302+location", b"Location: /moved\r\n"),
    ] {
        let response = fetch_response(&receiver, script_word);
        assert!(memchr::memmem::find(&response, expected_bytes).is_some(), "{script_word}");
        let body_length = response.len() - memchr::memmem::rfind(&response, b"\r\n\r\n").unwrap() - 4;
        assert!(
            String::from_utf8_lossy(&response).contains(&format!("Content-Length: {body_length}\r\n")),
            "{script_word}"
        );
    }
}

#[test]
fn retry_after_date_is_not_before_the_scripted_delay() {
    let (before, receiver) = (SystemTime::now(), TestReceiver::new());
    let response = String::from_utf8(fetch_response(&receiver, "429+date+30s")).unwrap();
    let date = response.lines().find_map(|line| line.strip_prefix("Retry-After: ")).unwrap();
    let retry_at = httpdate::parse_http_date(date).unwrap();
    assert!(before + Duration::from_secs(30) <= retry_at && retry_at <= SystemTime::now() + Duration::from_secs(32));
}

#[test]
fn a_drip_stops_one_byte_short() {
    let receiver = TestReceiver::new();
    let mut client = receiver.send(build_post("200+drip+1ms"));
    expect_text(&mut client, &format!("{PARTIAL}{}", " ".repeat(92)));
    expect_no_data(&mut client);
    drop(client);
    assert_eq!(receiver.wait_for_end().reason, AttemptEndReason::SenderClosed);
}

#[test]
fn flood_completes_only_if_the_sender_reads_it() {
    let receiver = TestReceiver::new();
    let read = std::io::copy(&mut receiver.send(build_post("flood")), &mut std::io::sink()).unwrap();
    assert_eq!(
        (read as usize / MIB, receiver.wait_for_end().reason),
        (ScriptedResponse::FLOOD_BYTES / MIB, AttemptEndReason::Completed)
    );
    expect_text(&mut receiver.send(build_post("flood")), "HTTP/1.1 200 OK");
    assert_eq!(receiver.wait_for_end().reason, AttemptEndReason::SenderClosed);
}

#[test]
fn bytes_past_the_declared_length_are_kept_unless_they_begin_a_request() {
    let receiver = TestReceiver::new();
    for (rest, expected) in [("d\"}", "d\"}"), ("\r\n", ""), ("POST /200 HT", "")] {
        let _client = receiver.send(build_post("200") + rest);
        assert_eq!(receiver.wait_for_request().request.trailing_bytes, expected.as_bytes());
    }
}
