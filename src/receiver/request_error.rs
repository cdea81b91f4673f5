//! Errors for requests and connections that the receiver rejects.

use std::time::Duration;

use hookproof_checks::history::ProtocolViolation;
use hookproof_checks::time::DisplayDuration;

use super::limits::{
    KIB, MAX_BODY_BYTES, MAX_COMPRESSION_LAYERS, MAX_DECOMPRESSED_BYTES, MAX_HEAD_BYTES, MAX_HEADER_COUNT, MIB,
};

/// The message contains no request text. `target` does, and may contain a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    #[error("a request's head was larger than the limit of {} KiB", MAX_HEAD_BYTES / KIB)]
    HeadTooLarge { target: Option<String> },
    #[error("a request had more than the limit of {MAX_HEADER_COUNT} headers")]
    TooManyHeaders { target: String },
    #[error("a request's body was larger than the limit of {} MiB", MAX_BODY_BYTES / MIB)]
    BodyTooLarge { target: String },
    #[error("a request's decompressed body was larger than the limit of {} MiB", MAX_DECOMPRESSED_BYTES / MIB)]
    DecompressedBodyTooLarge { target: String },
    #[error("a request's body had more compression layers than the limit of {MAX_COMPRESSION_LAYERS}")]
    TooManyLayers { target: String },
    #[error("the line before a chunk was longer than the limit of {} KiB", MAX_HEAD_BYTES / KIB)]
    ChunkLineTooLong { target: String },
    #[error(
        "a request had a Transfer-Encoding other than chunked, gzip and deflate, which are all that the receiver reads"
    )]
    UnknownCoding { target: String },
    #[error("the memory used by incomplete requests exceeded the limit of {} MiB", limit / MIB)]
    TooMuchBuffered { target: Option<String>, limit: usize },
    #[error("more connections were open than the limit of {limit}")]
    TooManyConnections { limit: usize },
    #[error("more HTTP/2 streams were open than the limit of {limit}")]
    TooManyStreams { target: String, limit: usize },
    #[error("a connection could not be accepted: {cause}")]
    AcceptFailed { cause: String },
    #[error("a request was still incomplete at the limit of {}", DisplayDuration(*limit))]
    Incomplete { target: Option<String>, limit: Duration },
    #[error("the sender closed the connection in the middle of a request's head")]
    HeadTruncated { target: Option<String> },
    /// The request violates HTTP, as opposed to exceeding a limit of the receiver.
    #[error("a request was malformed: {why}")]
    Malformed { target: Option<String>, why: &'static str },
    #[error("a request's body was shorter than declared: {received} bytes came, {}, then {how}", describe_declared_length(*declared))]
    ShortBody {
        target: String,
        received: usize,
        /// Absent for a chunked body.
        declared: Option<usize>,
        how: TruncationCause,
    },
    #[error("a request's body was not compressed as its headers say")]
    BadCompression { target: String },
    #[error("the sender began a TLS handshake on a plain HTTP port: add `--tls`, or give the sender an http:// URL")]
    TlsOnPlainPort,
    #[error("the sender spoke plain HTTP to a TLS port: give the sender an https:// URL, or leave out `--tls`")]
    PlainOnTlsPort,
    #[error(transparent)]
    Tls(TlsFailure),
    #[error("the sender began HTTP/2 on a connection that had carried HTTP/1")]
    Http2Preface,
}

const TRUST_HINT: &str = "Make the sender trust the certificate authority's file (`{{ca_file}}` in a target), and connect to a host \
                     that the certificate names (see `--advertise`)";

/// Why a connection to the TLS port carried no request.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TlsFailure {
    #[error("the sender refused the TLS certificate (alert {alert}). {TRUST_HINT}")]
    CertificateRejected { alert: String },
    #[error("the sender disconnected during the TLS handshake, so it may have refused the certificate. {TRUST_HINT}")]
    HandshakeAborted,
    #[error(
        "the sender disconnected immediately after the TLS handshake, so it may have refused the certificate. {TRUST_HINT}"
    )]
    Unused,
    /// It had not seen the certificate, waited long after seeing it, or has accepted it before.
    #[error("the sender disconnected during a TLS handshake, as it does on a timeout")]
    Abandoned,
    #[error("the sender's TLS handshake offered neither HTTP/1 nor HTTP/2")]
    NoHttp,
    #[error("a TLS handshake was still unfinished at the limit of {}", DisplayDuration(*.0))]
    HandshakeTimeout(Duration),
    #[error("a TLS handshake failed (the receiver supports TLS 1.2 and 1.3): {cause}")]
    Other { cause: String },
}

/// Why a request was not completed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TruncationCause {
    #[error("the sender closed the connection")]
    Closed,
    #[error("the limit of {} passed", DisplayDuration(*.0))]
    TimedOut(Duration),
}

fn describe_declared_length(declared: Option<usize>) -> String {
    declared.map_or_else(|| "without a last chunk".into(), |length| format!("not {length}"))
}

impl RequestError {
    /// Whether the sender closed the connection before the request was complete, as a killed process does.
    pub fn is_closed_by_sender(&self) -> bool {
        matches!(
            self,
            Self::HeadTruncated { .. }
                | Self::ShortBody { how: TruncationCause::Closed, .. }
                | Self::Tls(TlsFailure::HandshakeAborted | TlsFailure::Unused | TlsFailure::Abandoned)
        )
    }

    /// Returns the target of the rejected request, if its request line was parsed.
    pub fn get_target(&self) -> Option<&str> {
        match self {
            Self::TooManyHeaders { target }
            | Self::BodyTooLarge { target }
            | Self::DecompressedBodyTooLarge { target }
            | Self::TooManyLayers { target }
            | Self::ChunkLineTooLong { target }
            | Self::UnknownCoding { target }
            | Self::TooManyStreams { target, .. }
            | Self::ShortBody { target, .. }
            | Self::BadCompression { target } => Some(target),
            Self::HeadTooLarge { target }
            | Self::TooMuchBuffered { target, .. }
            | Self::Incomplete { target, .. }
            | Self::HeadTruncated { target }
            | Self::Malformed { target, .. } => target.as_deref(),
            Self::TooManyConnections { .. }
            | Self::AcceptFailed { .. }
            | Self::TlsOnPlainPort
            | Self::PlainOnTlsPort
            | Self::Tls(_)
            | Self::Http2Preface => None,
        }
    }

    /// Returns `None` if the request only exceeded a limit of the receiver or was aborted.
    pub fn get_violation(&self) -> Option<ProtocolViolation> {
        match self {
            Self::Malformed { .. } | Self::BadCompression { .. } => Some(ProtocolViolation::Malformed),
            Self::ShortBody { .. } => Some(ProtocolViolation::ShortBody),
            _ => None,
        }
    }

    pub(super) fn get_status(&self) -> u16 {
        match self {
            Self::HeadTooLarge { target: None } => 414,
            Self::HeadTooLarge { .. } | Self::TooManyHeaders { .. } => 431,
            Self::BodyTooLarge { .. } | Self::DecompressedBodyTooLarge { .. } | Self::ChunkLineTooLong { .. } => 413,
            Self::TooManyLayers { .. } => 415,
            Self::UnknownCoding { .. } => 501,
            Self::TooMuchBuffered { .. }
            | Self::TooManyConnections { .. }
            | Self::TooManyStreams { .. }
            | Self::AcceptFailed { .. } => 503,
            Self::Incomplete { .. } | Self::ShortBody { how: TruncationCause::TimedOut(_), .. } => 408,
            Self::Malformed { .. }
            | Self::HeadTruncated { .. }
            | Self::ShortBody { .. }
            | Self::BadCompression { .. }
            | Self::TlsOnPlainPort
            | Self::PlainOnTlsPort
            | Self::Tls(_) => 400,
            Self::Http2Preface => 505,
        }
    }
}
