//! Requests that cannot be parsed, and which of them are protocol violations.

use hookproof::receiver::{RequestError, TruncationCause};
use hookproof_checks::history::ProtocolViolation;

use crate::fixture::*;

#[test]
fn invalid_request_is_rejected_as_a_protocol_violation() {
    let receiver = TestReceiver::new();
    let target = || "/200".to_owned();
    let malformed = |why| RequestError::Malformed { target: Some(target()), why };
    let short =
        |declared| RequestError::ShortBody { target: target(), received: 2, declared, how: TruncationCause::Closed };
    for (request, expected_error) in [
        (build_encoded_request("gzip", b"plain text"), RequestError::BadCompression { target: target() }),
        (build_encoded_request("deflate", b"{\"plain\":1}"), RequestError::BadCompression { target: target() }),
        (prepend_request_line("Content-Length: -1\r\n\r\n"), malformed("its Content-Length is not a number")),
        (prepend_request_line("Content-Length: 1, 2\r\n\r\n"), malformed("its Content-Length headers disagree")),
        (
            prepend_request_line("Transfer-Encoding: gzip\r\n\r\n"),
            malformed("its Transfer-Encoding does not end in chunked"),
        ),
        (prepend_request_line("Content-Length: 5\r\n\r\nhi"), short(Some(5))),
        (prepend_request_line("Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n"), short(None)),
    ] {
        assert_eq!(receiver.expect_error(receiver.send_and_shutdown(request), 400), expected_error);
        let is_short = matches!(expected_error, RequestError::ShortBody { .. });
        assert_eq!(
            expected_error.get_violation(),
            Some(if is_short { ProtocolViolation::ShortBody } else { ProtocolViolation::Malformed })
        );
    }
    assert!(receiver.requests.try_recv().is_err());
}

#[test]
fn aborted_or_unsupported_request_is_not_a_protocol_violation() {
    let receiver = TestReceiver::new();
    for (request, status, expected_error) in [
        (prepend_request_line("Host"), 400, RequestError::HeadTruncated { target: Some("/200".into()) }),
        (
            prepend_request_line("Transfer-Encoding: compress, chunked\n\n"),
            501,
            RequestError::UnknownCoding { target: "/200".into() },
        ),
        (b"\x16\x03\x01\x02\x00\x01".into(), 400, RequestError::TlsOnPlainPort),
    ] {
        assert_eq!(receiver.expect_error(receiver.send_and_shutdown(request), status), expected_error);
        assert_eq!(expected_error.get_violation(), None);
    }
}
