//! Requests that arrive in parts.

use std::assert_matches;
use std::io::Write;
use std::thread::sleep;

use hookproof::receiver::{Limits, PartialRequestEvent, RequestError, TruncationCause};

use crate::fixture::*;

#[test]
fn partial_request_is_pending_until_complete_or_rejected() {
    for (rest, is_valid) in [("1\r\na\r\n0\r\n\r\n", true), ("junk\r\n", false)] {
        let (receiver, mut pending) = (TestReceiver::new(), Vec::new());
        let mut client = receiver.send(prepend_request_line("Transfer-Encoding: chunked\r\n\r\n"));
        receiver.partial_requests.recv_timeout(TIMEOUT).unwrap().apply_to(&mut pending);
        assert_eq!(pending.len(), 1);
        client.write_all(rest.as_bytes()).unwrap();
        receiver.partial_requests.recv_timeout(TIMEOUT).unwrap().apply_to(&mut pending);
        assert_eq!(pending, []);
        assert_eq!((receiver.requests.try_recv().is_ok(), receiver.errors.try_recv().is_ok()), (is_valid, !is_valid));
    }
}

#[test]
fn complete_request_and_idle_connection_are_not_reported() {
    let receiver = TestReceiver::new();
    let mut client = receiver.send(build_post("200") + "\r\n");
    expect_text(&mut client, OK);
    assert_eq!(receiver.partial_requests.recv_timeout(SHORT_WAIT).ok(), None::<PartialRequestEvent>);
}

#[test]
fn incomplete_request_times_out_but_idle_connection_does_not() {
    let receiver = TestReceiver::with_limits(Limits { request_timeout: SHORT_WAIT, ..Limits::default() });
    let mut idle = receiver.send("\r\n");
    assert_eq!(read_until_fin(receiver.send_and_shutdown("")), "");
    assert_eq!(
        receiver.expect_error(receiver.send("POST /2"), 408),
        RequestError::Incomplete { target: None, limit: SHORT_WAIT }
    );
    let error = receiver.expect_error(receiver.send("POST /200 HTTP/1.1\r\nContent-Length: 5\r\n\r\nhi"), 408);
    assert_matches!(error, RequestError::ShortBody { received: 2, how: TruncationCause::TimedOut(SHORT_WAIT), .. });
    assert_eq!(error.get_target(), Some("/200"));
    idle.write_all(build_post("200").as_bytes()).unwrap();
    expect_text(&mut idle, OK);
}

#[test]
fn body_in_progress_at_the_timeout_is_not_a_short_body() {
    let timeout = SHORT_WAIT * 5;
    let receiver = TestReceiver::with_limits(Limits { request_timeout: timeout, ..Limits::default() });
    let mut client = receiver.send(prepend_request_line("Content-Length: 100000\r\n\r\n"));
    let error = loop {
        sleep(SHORT_WAIT / 20);
        client.write_all(b"a").unwrap();
        if let Ok(error) = receiver.errors.try_recv() {
            break error;
        }
    };
    assert_eq!(
        (error.get_violation(), error),
        (None, RequestError::Incomplete { target: Some("/200".into()), limit: timeout })
    );
}
