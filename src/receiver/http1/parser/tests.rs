//! Tests the parser with generated requests and random splits.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;
use crate::receiver::limits::{MAX_BODY_BYTES, MAX_HEADER_COUNT};

/// The complete requests, and the error that results if the sender then closes.
type ParseResult = (Vec<RawRequest>, Option<RequestError>);

fn parse_segments<'a>(segments: impl IntoIterator<Item = &'a [u8]>) -> ParseResult {
    let (mut parser, mut requests) = (RequestParser::default(), Vec::new());
    for mut segment in segments {
        while !segment.is_empty() {
            match parser.feed(&mut segment) {
                // `trailing_bytes` depends on the split, and the same bytes are parsed next in any case.
                Ok(request) => {
                    requests.extend(request.map(|request| RawRequest { trailing_bytes: Vec::new(), ..request }))
                }
                Err(error) => return (requests, Some(error)),
            }
        }
    }
    (requests, (!parser.is_idle()).then(|| parser.build_truncation_error(TruncationCause::Closed)))
}

/// Parses `bytes` unsplit, split at random offsets, and in equal segments (of one byte for short input).
#[track_caller]
fn parse_with_each_split(rng: &mut Rng, bytes: &[u8]) -> ParseResult {
    let mut offsets: Vec<_> = (0..rng.usize(..12)).map(|_| rng.usize(..=bytes.len())).collect();
    offsets.extend([0, bytes.len()]);
    offsets.sort_unstable();
    let unsplit = parse_segments([bytes]);
    let randomly_split = parse_segments(offsets.windows(2).map(|pair| &bytes[pair[0]..pair[1]]));
    assert!(
        unsplit == randomly_split && unsplit == parse_segments(bytes.chunks(1 + bytes.len() / 2_000)),
        "{}",
        bytes.escape_ascii()
    );
    unsplit
}

fn choose_item<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Appends a request in a random supported syntax to `stream`, and returns the expected parse result.
fn generate_request(rng: &mut Rng, stream: &mut Vec<u8>) -> RawRequest {
    let line_ending = choose_item(rng, &["\r\n", "\r\n", "\n"]);
    let mut request = RawRequest {
        method: choose_item(rng, &["POST", "PUT", "GET", "OPTIONS", "M-SEARCH"]).into(),
        target: choose_item(rng, &["/", "/a/b?c=d&e", "/é", "*", "http://h:1/a"]).into(),
        minor_version: rng.u8(0..=1),
        // Mostly bytes that are delimiters outside a body.
        body: (0..choose_item(rng, &[0, 1, 17, 300])).map(|_| choose_item(rng, b"\r\n0:; a\0\xff")).collect(),
        ..RawRequest::default()
    };
    let (leading_newlines, separator) =
        (choose_item(rng, &["", "", "\r\n", "\n\n"]), choose_item(rng, &[" ", " ", "  "]));
    stream.extend(
        format!(
            "{leading_newlines}{}{separator}{} HTTP/1.{}{line_ending}",
            request.method, request.target, request.minor_version
        )
        .bytes(),
    );

    let (is_chunked, length) = (rng.bool(), request.body.len().to_string());
    let duplicated_length = format!("{length}, {length}");
    let mut headers = vec![match is_chunked {
        true => ("Transfer-Encoding", choose_item(rng, &["chunked", "Chunked", "identity, chunked"])),
        false => ("Content-Length", choose_item(rng, &[length.as_str(), &duplicated_length])),
    }];
    let optional_headers =
        [("Host", "h:1"), ("Expect", "100-continue"), ("X-Empty", ""), ("x-text", "é a: b"), ("X_1", "a b")];
    headers.extend((0..rng.usize(..5)).map(|_| choose_item(rng, &optional_headers)));
    headers.extend((is_chunked && rng.bool()).then_some(("Content-Length", "3")));
    rng.shuffle(&mut headers);
    request.headers = write_fields(rng, stream, &headers, line_ending);

    if !is_chunked {
        stream.extend(&request.body);
        return request;
    }
    for chunk in request.body.chunks(rng.usize(1..100)).chain([&[][..]]) {
        let size = if rng.bool() { format!("{:x}", chunk.len()) } else { format!("{:04X}", chunk.len()) };
        stream.extend(format!("{size}{}{line_ending}", choose_item(rng, &["", "", " ", ";a", " ; a=\"b;c\""])).bytes());
        if !chunk.is_empty() {
            stream.extend(chunk.iter().copied().chain(line_ending.bytes()));
        }
    }
    let trailers: Vec<_> = (0..rng.usize(..3)).map(|_| choose_item(rng, &optional_headers)).collect();
    request.trailers = write_fields(rng, stream, &trailers, line_ending);
    request
}

fn write_fields(
    rng: &mut Rng,
    stream: &mut Vec<u8>,
    fields: &[(&str, &str)],
    line_ending: &str,
) -> Vec<(String, String)> {
    for (name, value) in fields {
        let folded = value.replace(' ', choose_item(rng, &[" ", " ", "\r\n ", "\n\t"]));
        let (colon, tail) = (choose_item(rng, &[": ", ":", " :\t"]), choose_item(rng, &["", " "]));
        stream.extend(format!("{name}{colon}{folded}{tail}{line_ending}").bytes());
    }
    stream.extend(line_ending.bytes());
    fields.iter().map(|(name, value)| (name.to_lowercase(), (*value).into())).collect()
}

fn generate_pipeline(rng: &mut Rng) -> (Vec<u8>, Vec<RawRequest>) {
    let mut stream = Vec::new();
    let requests = (0..rng.usize(1..=3)).map(|_| generate_request(rng, &mut stream)).collect();
    (stream, requests)
}

fn corrupt_bytes(rng: &mut Rng, stream: &mut Vec<u8>) {
    let at = rng.usize(..=stream.len());
    let line = stream[..at].iter().rposition(|byte| *byte == b'\n').map_or(0, |newline| newline + 1);
    let injections = [
        "Content-Length: 9\r\n".to_owned(),
        format!("Content-Length: {}\r\n", MAX_BODY_BYTES + 1),
        format!("{:x}\r\n", MAX_BODY_BYTES + 1),
        "Transfer-Encoding: br\r\n".to_owned(),
        "PRI * HTTP/2.0\r\n".to_owned(),
        "\x16\x03".to_owned(),
        "A: b\r\n".repeat(MAX_HEADER_COUNT),
        "0".repeat(MAX_HEAD_BYTES),
    ];
    match rng.u8(..5) {
        0 => stream.truncate(at),
        1 => stream.insert(at, rng.u8(..)),
        2 => drop(stream.drain(at..stream.len().min(at + rng.usize(1..4)))),
        _ => drop(stream.splice(line..line, injections[rng.usize(..injections.len())].bytes())),
    }
}

#[test]
fn valid_requests_parse_identically_for_any_split() {
    let mut rng = Rng::with_seed(7);
    for _ in 0..1_000 {
        let (stream, requests) = generate_pipeline(&mut rng);
        let mut actual = parse_with_each_split(&mut rng, &stream);
        // The generator also writes syntax that is only tolerated.
        actual.0.iter_mut().for_each(|request| request.syntax_error = None);
        assert!(actual == (requests, None), "{}", stream.escape_ascii());
    }
}

#[test]
fn corrupt_requests_give_the_same_error_for_any_split() {
    let (mut rng, mut messages) = (Rng::with_seed(8), BTreeSet::new());
    for _ in 0..3_000 {
        let (mut stream, _) = generate_pipeline(&mut rng);
        (0..rng.usize(1..=2)).for_each(|_| corrupt_bytes(&mut rng, &mut stream));
        messages.extend(parse_with_each_split(&mut rng, &stream).1.map(|error| error.to_string()));
    }
    for error in [
        "head was larger",
        "256 headers",
        "body was larger",
        "line before a chunk",
        "other than chunked",
        "does not end in chunked",
        "middle of a request's head",
        "shorter than declared",
        "without a last chunk",
        "HTTP method",
        "first line",
        "no colon",
        "name is not valid",
        "disagree",
        "Content-Length is not a number",
        "size is not a number",
        "longer than its size",
        "TLS",
        "HTTP/2",
    ] {
        assert!(messages.iter().any(|message| message.contains(error)), "no request was refused with: {error}");
    }
}

#[test]
fn the_head_limit_is_exact_however_the_head_is_split() {
    let head = |length: usize| format!("GET / HTTP/1.1\nX: {}\n\n", "a".repeat(length - 20));
    for size in [1, 1_000, usize::MAX] {
        assert_eq!(parse_segments(head(MAX_HEAD_BYTES).as_bytes().chunks(size)).1, None);
        let error = parse_segments(head(MAX_HEAD_BYTES + 1).as_bytes().chunks(size)).1;
        assert_eq!(error, Some(RequestError::HeadTooLarge { target: Some("/".into()) }));
    }
}

#[test]
fn continue_is_due_once_and_only_after_the_whole_head() {
    for (version, is_due) in [(1, true), (0, false)] {
        let (mut parser, mut due_at) = (RequestParser::default(), Vec::new());
        let head = format!("POST / HTTP/1.{version}\r\nExpect: 100-Continue\r\nContent-Length: 9\r\n\r\n");
        for (at, mut byte) in format!("{head}abc").as_bytes().chunks(1).enumerate() {
            assert!(parser.feed(&mut byte) == Ok(None));
            due_at.extend(parser.take_continue().then_some(at + 1));
        }
        assert_eq!(due_at, Vec::from_iter(is_due.then_some(head.len())));
    }
}
