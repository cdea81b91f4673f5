//! The faults and limits over HTTP/2.

use std::assert_matches;
use std::io::ErrorKind;
use std::net::Shutdown;

use h2::Reason;
use hookproof::receiver::{EndpointConfig, Limits, RequestError, TlsMode, TruncationCause};
use hookproof_checks::history::AttemptEndReason;
use hookproof_checks::request::{Http2Offer, Protocol};
use hookproof_checks::scenario::ScriptedResponse;

use crate::fixture::*;
use crate::http2_client::*;
use crate::tls::{build_client_config, connect_client};

const PARTIAL_BODY: &[u8] = br#"{"ok":t"#;

fn wait_for_error(receiver: &TestReceiver) -> RequestError {
    receiver.errors.recv_timeout(TIMEOUT).unwrap()
}

/// Sends a request with a library, and returns the response and its body.
fn fetch(
    receiver: &TestReceiver,
    script_word: &str,
    configure: impl FnOnce(reqwest::RequestBuilder) -> reqwest::RequestBuilder,
) -> (u16, http::HeaderMap, Vec<u8>) {
    let client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
    let client = client.http2_prior_knowledge().timeout(TIMEOUT).build().unwrap();
    receiver.runtime.block_on(async {
        let response = configure(client.post(format!("http://{}/{script_word}", receiver.addr))).send().await.unwrap();
        (response.status().as_u16(), response.headers().clone(), response.bytes().await.unwrap().into())
    })
}

#[test]
fn a_request_has_its_authority_as_host_and_keeps_the_connection_open() {
    let receiver = TestReceiver::new();
    let mut client = FrameClient::connect(&receiver);
    let stream_id = client.send_head("200", &[("x-last", "1")]);
    client.send_frame(&Frame::new(DATA, 0, stream_id, b"h"));
    client.send_frame(&Frame::new(DATA, 0, stream_id, b"i"));
    client.send_frame(&Frame::new(HEADERS, END_HEADERS | END_STREAM, stream_id, b"\0\x03sig\x011"));
    client.expect_200(stream_id, END_STREAM, b"{}");
    let request = receiver.wait_for_request().request;
    assert_eq!((request.get_protocol(), request.get_header("host")), (Protocol::Http2, Some("x:1")));
    assert_eq!((request.method.as_str(), request.target.as_str(), &request.body[..]), ("POST", "/200", &b"hi"[..]));
    assert_eq!((request.trailers, request.is_connection_reused), (vec![("sig".into(), "1".into())], false));
    client.expect_healthy_exchange();
    assert!(receiver.wait_for_request().is_connection_reused);
}

#[test]
fn a_high_stream_limit_is_advertised() {
    let receiver = TestReceiver::new();
    let settings = FrameClient::connect(&receiver).read_any_frame().unwrap();
    let mut entries = settings.payload.as_chunks::<6>().0.iter();
    let limit = entries.find_map(|&[_, id, value @ ..]| (id == 3).then_some(u32::from_be_bytes(value)));
    assert!(limit > Some(Limits::default().max_streams as u32), "{limit:?}");
}

#[test]
fn complete_responses_and_large_bodies_pass_flow_control() {
    let receiver = TestReceiver::new();
    let (status, headers, _) = fetch(&receiver, "429+3s", |request| request.body(vec![b'x'; 5 * MIB]));
    assert_eq!((status, headers["retry-after"].as_bytes()), (429, &b"3"[..]));
    assert_eq!(receiver.wait_for_request().request.body.len(), 5 * MIB);
    for (script_word, expected_status, expected_bytes) in [
        ("204", 204, 0),
        ("200+empty", 200, 0),
        ("200+hints", 200, 2),
        ("307+location", 307, 2),
        ("500+large", 500, 300_009),
        ("flood", 200, ScriptedResponse::FLOOD_BYTES),
    ] {
        let (status, _, body) = fetch(&receiver, script_word, |request| request);
        assert_eq!((status, body.len()), (expected_status, expected_bytes), "{script_word}");
    }
    assert!(receiver.ends.iter().take(7).all(|end| end.reason == AttemptEndReason::Completed));
}

#[test]
fn connection_faults_send_exactly_their_frames_and_a_true_reset_or_fin() {
    let receiver = TestReceiver::new();
    for (script_word, last_frame, error_kind) in [
        ("reset", None, ErrorKind::ConnectionReset),
        ("reset-after-status", Some(Frame::new(HEADERS, 0, 3, &[STATUS_200])), ErrorKind::ConnectionReset),
        ("close", None, ErrorKind::UnexpectedEof),
        ("truncate", None, ErrorKind::UnexpectedEof),
        ("goaway", Some(Frame::from_goaway(1)), ErrorKind::UnexpectedEof),
    ] {
        let mut client = FrameClient::connect(&receiver);
        client.expect_healthy_exchange();
        let stream_id = client.post(script_word);
        if script_word == "truncate" {
            client.expect_200(stream_id, 0, PARTIAL_BODY);
        }
        last_frame.into_iter().for_each(|frame| assert_eq!(client.read_frame().unwrap(), frame));
        assert_eq!(client.read_frame().unwrap_err().kind(), error_kind, "{script_word}");
        assert!(receiver.ends.iter().take(2).all(|end| end.reason == AttemptEndReason::Completed));
        receiver.wait_for_connection_count(0);
    }
}

#[test]
fn stream_faults_leave_the_connection_usable() {
    let receiver = TestReceiver::new();
    let mut client = FrameClient::connect(&receiver);
    for (script_word, reason) in [
        ("refuse-stream", Reason::REFUSED_STREAM),
        ("reset-stream", Reason::INTERNAL_ERROR),
        ("reset-stream-after-headers", Reason::INTERNAL_ERROR),
    ] {
        let stream_id = client.post(script_word);
        if script_word.ends_with("headers") {
            client.expect_200(stream_id, 0, PARTIAL_BODY);
        }
        assert_eq!(client.read_frame().unwrap(), Frame::from_reset(stream_id, reason));
    }
    client.expect_healthy_exchange();
    assert!(receiver.errors.try_recv().is_err());
}

#[test]
fn stream_faults_end_an_http1_connection() {
    let receiver = TestReceiver::new();
    for script_word in ["goaway", "refuse-stream"] {
        assert_eq!(read_until_fin(receiver.send(build_post(script_word))), "");
    }
    let error = std::io::read_to_string(receiver.send(build_post("reset-stream"))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
}

#[test]
fn a_connection_fault_never_fails_another_stream() {
    let receiver = TestReceiver::new();
    let mut client = FrameClient::connect(&receiver);
    let hanging_id = client.post("hang");
    for script_word in ["reset", "reset-after-status", "close", "goaway"] {
        let stream_id = client.post(script_word);
        assert_eq!(client.read_frame().unwrap(), Frame::from_reset(stream_id, Reason::INTERNAL_ERROR));
        assert_eq!(receiver.wait_for_end().reason, AttemptEndReason::SharedConnection);
    }
    client.expect_healthy_exchange();
    receiver.cancellation.cancel();
    assert_eq!(client.read_frame().unwrap(), Frame::from_reset(hanging_id, Reason::CANCEL));
    let reasons = Vec::from_iter(receiver.ends.iter().take(2).map(|end| end.reason));
    assert_eq!(reasons, [AttemptEndReason::Completed, AttemptEndReason::Cancelled]);
}

#[test]
fn a_sender_timeout_is_seen_as_rst_stream_or_as_a_close() {
    let receiver = TestReceiver::new();
    for (script_word, resets_stream) in [("hang", true), ("stall", true), ("slow+1h", false), ("200+drip+1h", false)] {
        let mut client = FrameClient::connect(&receiver);
        let stream_id = client.post(script_word);
        receiver.wait_for_request();
        assert!(receiver.ends.recv_timeout(SHORT_WAIT / 4).is_err());
        if resets_stream {
            client.send_frame(&Frame::from_reset(stream_id, Reason::CANCEL));
        } else {
            client.socket.shutdown(Shutdown::Write).unwrap();
        }
        assert_eq!(receiver.wait_for_end().reason, AttemptEndReason::SenderClosed, "{script_word}");
    }
}

#[test]
fn a_flood_stops_at_the_window_of_a_sender_that_does_not_read() {
    let receiver = TestReceiver::new();
    let mut client = FrameClient::connect(&receiver);
    client.post("flood");
    assert_eq!(receiver.wait_for_end().reason, AttemptEndReason::Cancelled);
    let frames = std::iter::repeat_with(|| client.read_frame().unwrap()).skip(1);
    let body_bytes: usize = frames.take_while(|frame| frame.frame_type == DATA).map(|frame| frame.payload.len()).sum();
    assert_eq!(body_bytes, 65_535);
}

#[test]
fn only_an_idle_connection_gets_a_goaway_when_idle_ones_are_closed() {
    let receiver = TestReceiver::new();
    let (mut idle, mut busy) = (FrameClient::connect(&receiver), FrameClient::connect(&receiver));
    idle.expect_healthy_exchange();
    let stream_id = busy.post("stall");
    busy.expect_200(stream_id, 0, PARTIAL_BODY);
    receiver.runtime.block_on(receiver.control.close_idle_connections());
    assert_eq!(idle.read_frame().unwrap(), Frame::from_goaway(1));
    assert_eq!(idle.read_frame().unwrap_err().kind(), ErrorKind::UnexpectedEof);
    busy.expect_healthy_exchange();
    receiver.wait_for_connection_count(1);
}

#[test]
fn each_invalid_request_is_reported_once() {
    let receiver = TestReceiver::new();
    let mut client = FrameClient::connect(&receiver);
    for header in [("connection", "keep-alive"), ("transfer-encoding", "chunked")] {
        client.send_head("200", &[header]);
        assert_matches!(wait_for_error(&receiver), RequestError::Malformed { target: None, .. });
    }
    for length in ["1", "3"] {
        let stream_id = client.send_head("200", &[("content-length", length)]);
        client.send_frame(&Frame::new(DATA, END_STREAM, stream_id, b"hi"));
        assert_matches!(wait_for_error(&receiver), RequestError::Malformed { target: Some(_), .. });
    }
    let stream_id = client.send_head("200", &[("host", "other")]);
    client.send_frame(&Frame::new(DATA, END_STREAM, stream_id, b""));
    assert_eq!(receiver.wait_for_request().request.syntax_error, Some("its Host differs from its :authority"));
    client.send_frame(&Frame::new(DATA, 0, 0, b"on stream 0"));
    assert_matches!(wait_for_error(&receiver), RequestError::Malformed { target: None, .. });
    assert!(receiver.errors.recv_timeout(SHORT_WAIT).is_err());
}

#[test]
fn the_limits_of_head_body_memory_time_and_streams_hold() {
    let receiver = TestReceiver::new();
    let mut client = FrameClient::connect(&receiver);
    client.send_head("200", &[("a", "1"); 257]);
    assert_matches!(wait_for_error(&receiver), RequestError::TooManyHeaders { .. });
    client.send_head("200", &[("content-length", "99999999")]);
    assert_matches!(wait_for_error(&receiver), RequestError::BodyTooLarge { .. });
    client.send_head("200", &[("a", "1"); 2000]);
    assert_matches!(wait_for_error(&receiver), RequestError::HeadTooLarge { .. });

    let receiver = TestReceiver::with_limits(Limits { max_buffered_bytes: 1000, max_streams: 2, ..Limits::default() });
    let mut client = FrameClient::connect(&receiver);
    client.post("hang");
    let stream_id = client.send_head("200", &[]);
    client.send_frame(&Frame::new(DATA, 0, stream_id, &[0; 2000]));
    assert_matches!(wait_for_error(&receiver), RequestError::TooMuchBuffered { .. });
    client.post("hang");
    client.post("200");
    assert_eq!(wait_for_error(&receiver), RequestError::TooManyStreams { target: "/200".into(), limit: 2 });

    let receiver = TestReceiver::with_limits(Limits { request_timeout: SHORT_WAIT, ..Limits::default() });
    let mut client = FrameClient::connect(&receiver);
    client.send_head("200", &[("content-length", "2")]);
    assert_matches!(wait_for_error(&receiver), RequestError::ShortBody { how: TruncationCause::TimedOut(_), .. });
    assert!(receiver.partial_requests.try_recv().is_ok());
}

#[test]
fn alpn_selects_http2_if_it_is_preferred_or_the_only_offer() {
    for (prefers_http2, offered, expected) in [
        (true, &["http/1.1", "h2"][..], "h2"),
        (true, &["http/1.1"], "http/1.1"),
        (false, &["h2"], "h2"),
        (false, &["h2", "http/1.1"], "http/1.1"),
    ] {
        let config = EndpointConfig { tls_mode: TlsMode::Generated, prefers_http2, ..EndpointConfig::default() };
        let (receiver, info) = TestReceiver::from_config(config);
        let mut config = build_client_config(&info.ca_file.unwrap());
        config.alpn_protocols = offered.iter().map(|id| id.as_bytes().into()).collect();
        let mut socket = connect_client(&receiver, &config, "localhost").unwrap();
        assert_eq!(socket.conn.alpn_protocol(), Some(expected.as_bytes()));
        if expected == "h2" {
            let mut client = FrameClient::new(socket);
            client.expect_healthy_exchange();
            client.post("reset");
            assert_eq!(client.read_frame().unwrap_err().kind(), ErrorKind::ConnectionReset);
        } else {
            std::io::Write::write_all(&mut socket, build_post("200").as_bytes()).unwrap();
            let expected_offer = offered.contains(&"h2").then_some(Http2Offer::Alpn);
            assert_eq!(receiver.wait_for_request().request.get_http2_offer(), expected_offer);
        }
    }
}
