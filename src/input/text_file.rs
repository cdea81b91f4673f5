//! Reads user-supplied text files.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const MIB: u64 = 1 << 20;

#[derive(Debug, thiserror::Error, miette::Diagnostic)]
pub enum InputError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} is larger than the limit of {} MiB", path.display(), *limit as f64 / MIB as f64)]
    TooLarge { path: PathBuf, limit: u64 },
    #[error("{} is not text in UTF-8, or in UTF-16 with a byte-order mark", path.display())]
    NotText { path: PathBuf },
}

/// Reads a text file of up to 1 MiB.
pub fn read_text(path: &Path) -> Result<String, InputError> {
    read_text_up_to(path, MIB)
}

/// Reads a text file of up to `limit` bytes. A byte-order mark selects the encoding, and is removed.
/// Line endings are normalized to `\n`, so that multi-line strings do not depend on the platform.
pub fn read_text_up_to(path: &Path, limit: u64) -> Result<String, InputError> {
    let to_read_error = |cause| InputError::Unreadable { path: path.into(), cause };
    let create_size_error = || InputError::TooLarge { path: path.into(), limit };
    let file = File::open(path).map_err(to_read_error)?;
    // A pipe has no size, so the read is bounded too.
    let size = file.metadata().map_err(to_read_error)?.len();
    if size > limit {
        return Err(create_size_error());
    }
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size as usize).map_err(|error| to_read_error(error.into()))?;
    if file.take(limit.saturating_add(1)).read_to_end(&mut bytes).map_err(to_read_error)? as u64 > limit {
        return Err(create_size_error());
    }
    let text = decode_text(bytes).ok_or_else(|| InputError::NotText { path: path.into() })?;
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}

/// UTF-8 without a byte-order mark is not copied, because a saved run may be large.
fn decode_text(bytes: Vec<u8>) -> Option<String> {
    let Some((encoding, bom_length)) = encoding_rs::Encoding::for_bom(&bytes) else {
        return String::from_utf8(bytes).ok();
    };
    encoding.decode_without_bom_handling_and_without_replacement(&bytes[bom_length..]).map(String::from)
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    fn read_bytes(bytes: &[u8]) -> Result<String, InputError> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read_text_up_to(file.path(), 8)
    }

    #[test]
    fn byte_order_mark_selects_encoding() {
        assert_eq!(read_bytes(b"\xef\xbb\xbf\xc3\xa9\r\n").unwrap(), "é\n");
        assert_eq!(read_bytes(b"\xff\xfe\xe9\0a\0").unwrap(), "éa");
    }

    #[test]
    fn line_endings_are_normalized() {
        assert_eq!(read_bytes(b"a\r\nb\rc\n").unwrap(), "a\nb\nc\n");
    }

    #[test]
    fn oversized_or_binary_file_is_rejected() {
        assert_eq!(read_bytes(b"12345678").unwrap(), "12345678");
        assert_matches!(read_bytes(b"123456789"), Err(InputError::TooLarge { .. }));
        assert_matches!(read_bytes(b"caf\xe9"), Err(InputError::NotText { .. }));
    }
}
