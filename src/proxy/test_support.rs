//! Runs a decoder over a literal conversation.

use std::sync::atomic::AtomicU64;

use super::Protocol;
use super::decoder::{Context, Direction, Event, create_decoder};
use super::marker::Marker;
use super::observer::ArmingId;

pub const MARKER: &str = "hpmarker";

pub type Chunk = (Direction, Vec<u8>);

pub fn build_request(parts: &[&[u8]]) -> Chunk {
    (Direction::Request, parts.concat())
}

pub fn build_response(parts: &[&[u8]]) -> Chunk {
    (Direction::Response, parts.concat())
}

#[derive(Debug, Default, PartialEq)]
pub struct Transcript {
    /// `> text` for a request, `< text` for a response with its flags, and `undecodable`.
    pub events: Vec<String>,
    /// Of each response.
    pub shapes: Vec<u32>,
    pub fingerprints: Vec<u32>,
    pub forwarded_bytes: Vec<u8>,
}

/// Checks that the result is the same with the chunks split at every offset, and with one byte per read.
pub fn decode_conversation(protocol: Protocol, chunks: &[Chunk]) -> Transcript {
    let expected = decode_chunks(protocol, chunks.to_vec(), 0);
    for offset in 1..chunks.iter().map(|(_, bytes)| bytes.len()).max().unwrap() {
        let halves = chunks.iter().flat_map(|(direction, bytes)| {
            let (first, second) = bytes.split_at(offset.min(bytes.len()));
            [(*direction, first.to_vec()), (*direction, second.to_vec())]
        });
        assert_same_events(&decode_chunks(protocol, halves.collect(), 0), &expected, offset);
    }
    let single_bytes = chunks.iter().flat_map(|(direction, bytes)| bytes.iter().map(|&byte| (*direction, vec![byte])));
    assert_same_events(&decode_chunks(protocol, single_bytes.collect(), 0), &expected, 0);
    decode_corrupted_conversations(protocol, chunks);
    expected
}

fn assert_same_events(actual: &Transcript, expected: &Transcript, offset: usize) {
    assert_eq!(actual.events, expected.events, "split at {offset}");
    assert_eq!(actual, expected, "split at {offset}");
}

/// No input may make a decoder panic or stop consuming.
fn decode_corrupted_conversations(protocol: Protocol, chunks: &[Chunk]) {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let mut chunks = chunks.to_vec();
        for _ in 0..rng.usize(1..4) {
            let (chunk_index, other_index) = (rng.usize(..chunks.len()), rng.usize(..chunks.len()));
            let bytes = &mut chunks[chunk_index].1;
            let index = rng.usize(..bytes.len());
            match rng.u8(..4) {
                0 => chunks.swap(chunk_index, other_index),
                1 => bytes[index] = [0, 1, 0xfe, 0xff][rng.usize(..4)],
                _ => bytes[index] = rng.u8(..),
            }
        }
        decode_chunks(protocol, chunks, 0);
    }
}

/// The proxy is unarmed for the first `unarmed_count` of `chunks`.
pub fn decode_chunks(protocol: Protocol, chunks: Vec<Chunk>, unarmed_count: usize) -> Transcript {
    let (marker, next_sequence_number) = (Marker::new(MARKER.into()), AtomicU64::default());
    let (mut decoder, mut transcript) = (Some(create_decoder(protocol)), Transcript::default());
    for (index, (direction, mut bytes)) in chunks.into_iter().enumerate() {
        let arming_id = (index >= unarmed_count).then_some(ArmingId(0));
        let marker = arming_id.and(marker.as_ref());
        let context = Context { arming_id, marker, next_sequence_number: &next_sequence_number };
        let mut offset = 0;
        while let Some(active_decoder) = decoder.as_mut().filter(|_| offset < bytes.len()) {
            let Ok((length, event)) = active_decoder.decode(direction, &mut bytes[offset..], context) else {
                transcript.events.push("undecodable".into());
                decoder = None;
                break;
            };
            assert!(length > 0);
            offset += length;
            match event.filter(|_| arming_id.is_some()) {
                Some(Event::Request(sent)) => {
                    transcript.events.push(format!("> {}", sent.source.describe(marker).text))
                }
                Some(Event::Response(sent, result)) => {
                    let effect = if result.has_effect { " [effect]" } else { "" };
                    let has_marker = if result.has_marker { " [marker]" } else { "" };
                    transcript.events.push(format!("< {}{effect}{has_marker}", sent.source.describe(marker).text));
                    transcript.shapes.push(result.shape);
                    transcript.fingerprints.push(sent.compute_fingerprint(marker));
                }
                None => {}
            }
        }
        transcript.forwarded_bytes.extend(bytes);
    }
    transcript
}

impl Transcript {
    pub fn list_responses(&self) -> Vec<&str> {
        self.events.iter().filter(|event| !event.starts_with('>')).map(|it| it.trim_start_matches("< ")).collect()
    }
}
