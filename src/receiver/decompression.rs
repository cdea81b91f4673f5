//! Decodes the compression that a request's `Transfer-Encoding` and `Content-Encoding` name.

use std::io::{self, Read};

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use hookproof_checks::request::RawRequest;

use super::RequestError;
use super::limits::{MAX_COMPRESSION_LAYERS, MAX_DECOMPRESSED_BYTES};

#[derive(Clone, Copy)]
pub enum Coding {
    Gzip,
    Deflate,
}

impl Coding {
    pub fn from_name(name: &str) -> Option<Self> {
        let known = [("gzip", Self::Gzip), ("x-gzip", Self::Gzip), ("deflate", Self::Deflate)];
        known.into_iter().find(|(coding_name, _)| coding_name.eq_ignore_ascii_case(name)).map(|(_, coding)| coding)
    }

    fn decode(self, compressed: &[u8], target: &str) -> Result<Vec<u8>, RequestError> {
        let decompressed = match self {
            Self::Gzip => read_bounded(MultiGzDecoder::new(compressed)),
            // The standard requires a zlib wrapper, but many senders omit it.
            Self::Deflate => {
                read_bounded(ZlibDecoder::new(compressed)).or_else(|_| read_bounded(DeflateDecoder::new(compressed)))
            }
        };
        match decompressed {
            Ok(bytes) if bytes.len() <= MAX_DECOMPRESSED_BYTES => Ok(bytes),
            Ok(_) => Err(RequestError::DecompressedBodyTooLarge { target: target.into() }),
            Err(_) => Err(RequestError::BadCompression { target: target.into() }),
        }
    }
}

/// The codings of a body, each list in order of application.
pub struct CodingChain {
    content_codings: Vec<Coding>,
    transfer_codings: Vec<Coding>,
}

impl CodingChain {
    /// Returns `None` if there is nothing to decode.
    pub fn from_request(request: &RawRequest) -> Option<Self> {
        if request.body.is_empty() {
            return None;
        }
        let coding_names =
            request.iter_header_items("content-encoding").filter(|name| !name.eq_ignore_ascii_case("identity"));
        // Ignore the header if any coding is unknown: some senders put a charset such as `utf-8` in it.
        let content_codings: Vec<_> = coding_names.map(Coding::from_name).collect::<Option<_>>().unwrap_or_default();
        let transfer_codings: Vec<_> =
            request.iter_header_items("transfer-encoding").filter_map(Coding::from_name).collect();
        (content_codings.len() + transfer_codings.len() > 0).then_some(Self { content_codings, transfer_codings })
    }

    pub fn decode(self, mut request: RawRequest) -> Result<RawRequest, RequestError> {
        if self.content_codings.len() + self.transfer_codings.len() > MAX_COMPRESSION_LAYERS {
            return Err(RequestError::TooManyLayers { target: request.target });
        }
        for coding in self.transfer_codings.into_iter().rev() {
            request.body = coding.decode(&request.body, &request.target)?;
        }
        for coding in self.content_codings.into_iter().rev() {
            request.decompressed_body = Some(coding.decode(request.get_payload(), &request.target)?);
        }
        Ok(request)
    }
}

/// Reads at most one byte past the limit.
fn read_bounded(decoder: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    decoder.take(MAX_DECOMPRESSED_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
