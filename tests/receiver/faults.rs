//! Truncated and delayed responses, and the reported end of each.

use std::io::{ErrorKind, Read};
use std::sync::mpsc;
use std::time::Duration;

use hookproof_checks::history::AttemptEndReason;

use crate::fixture::*;

#[test]
fn resets_send_tcp_rst() {
    let receiver = TestReceiver::new();
    for (script_word, prefix) in [("reset", ""), ("reset-after-status", "HTTP/1.1 200 OK\r\n")] {
        let mut client = receiver.send(build_post(script_word));
        expect_text(&mut client, prefix);
        assert_eq!(client.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
        assert_eq!(receiver.wait_for_end().reason, AttemptEndReason::Completed);
    }
}

#[test]
fn close_and_truncate_end_cleanly_even_with_bytes_unread() {
    let receiver = TestReceiver::new();
    for (script_word, response, min_delay_millis) in [("close", "", 0), ("truncate", PARTIAL, 150)] {
        assert_eq!(read_until_fin(receiver.send(build_post(script_word) + &"x".repeat(16 * MIB))), response);
        let end = receiver.wait_for_end();
        assert!(
            end.reason == AttemptEndReason::Completed
                && end.at - receiver.wait_for_request().at >= Duration::from_millis(min_delay_millis)
        );
    }
}

#[test]
fn sender_close_is_timestamped() {
    let receiver = TestReceiver::new();
    for (script_word, prefix) in [("hang", ""), ("stall", PARTIAL), ("slow+1h", "")] {
        let mut client = receiver.send(build_post(script_word));
        receiver.wait_for_request();
        expect_text(&mut client, prefix);
        expect_no_data(&mut client);
        let before = receiver.clock.now();
        drop(client);
        let end = receiver.wait_for_end();
        assert!(end.reason == AttemptEndReason::SenderClosed && end.at >= before, "{script_word}: {end:?}");
    }
}

#[test]
fn close_after_a_partial_response_is_not_a_half_close() {
    let receiver = TestReceiver::new();
    for (script_word, prefix) in
        [("stall", PARTIAL), ("truncate", PARTIAL), ("reset-after-status", "HTTP/1.1 200 OK\r\n")]
    {
        // Under load the client can miss `DISCONNECT_DELAY`, so it retries.
        let is_reported = (0..10).any(|_| {
            expect_text(&mut receiver.send(build_post(script_word)), prefix);
            receiver.wait_for_end().reason == AttemptEndReason::SenderClosed
        });
        assert!(is_reported, "{script_word}");
    }
}

#[test]
fn cancellation_closes_a_held_connection() {
    for (script_word, prefix) in [("hang", ""), ("stall", PARTIAL), ("slow+1h", "")] {
        let receiver = TestReceiver::new();
        let mut client = receiver.send(build_post(script_word));
        expect_text(&mut client, prefix);
        receiver.wait_for_request();
        receiver.cancellation.cancel();
        assert_eq!(
            (read_until_fin(client).as_str(), receiver.wait_for_end().reason),
            ("", AttemptEndReason::Cancelled)
        );
    }
}

#[cfg(target_os = "linux")]
#[test]
fn half_closed_sender_still_gets_the_scripted_response() {
    for (script_word, prefix) in [("hang", ""), ("stall", PARTIAL)] {
        let receiver = TestReceiver::new();
        let mut client = receiver.half_close(script_word);
        assert_eq!(receiver.wait_for_end().reason, AttemptEndReason::SenderHalfClosed);
        expect_text(&mut client, prefix);
        expect_no_data(&mut client);
        receiver.cancellation.cancel();
        assert_eq!(read_until_fin(client), "");
        assert!(receiver.ends.try_recv().is_err());
    }
    let receiver = TestReceiver::new();
    for (script_word, response) in [("200", OK), ("slow+200ms", OK), ("truncate", PARTIAL)] {
        assert_eq!(
            (read_until_fin(receiver.half_close(script_word)).as_str(), receiver.wait_for_end().reason),
            (response, AttemptEndReason::Completed)
        );
    }
}

#[test]
fn shutdown_closes_connections_and_returns_tokens() {
    let mut receiver = TestReceiver::new();
    let client = receiver.send(build_post("hang"));
    receiver.wait_for_request();
    drop(receiver.server.take());
    assert_eq!((read_until_fin(client).as_str(), receiver.wait_for_end().reason), ("", AttemptEndReason::Cancelled));
    // Every task holds the handler, so a disconnected channel shows that no task remains.
    assert_eq!(receiver.ends.recv_timeout(TIMEOUT), Err(mpsc::RecvTimeoutError::Disconnected));
}
