//! Parses a target, strategy or policy file.

use std::path::Path;

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use super::error::{FileError, ValidationError};
use super::text_file::read_text;

/// The TOML parser has this limit for brackets and for dotted keys, but the two multiply.
const MAX_NESTING_DEPTH: usize = 80;
/// The format version of every kind of file, and that of a file without `schema`.
const SCHEMA_VERSION: u64 = 1;

/// Deserializes the file at `path`, and passes the result and the file's text to `validate`.
pub fn load_toml<File: DeserializeOwned, T>(
    path: &Path,
    validate: impl FnOnce(File, &str) -> Result<T, ValidationError>,
) -> Result<T, FileError> {
    let text = read_text(path).map_err(FileError::from_message)?;
    let result = parse_toml(&text).and_then(|file| validate(file, &text));
    result.map_err(|error| error.with_source(&path.display().to_string(), &text))
}

pub fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T, ValidationError> {
    let (root, _) = DeTable::parse_recoverable(text);
    validate_nesting(root.get_ref())?;
    validate_schema(root.get_ref())?;
    toml::from_str(text).map_err(|error| ValidationError::from_toml_error(error, text))
}

/// Runs before deserialization, which would report a later schema's keys as typos.
fn validate_schema(root: &DeTable<'_>) -> Result<(), ValidationError> {
    let Some(value) = root.get("schema") else { return Ok(()) };
    let version = value.get_ref().as_integer().and_then(|n| u64::from_str_radix(n.as_str(), n.radix()).ok());
    let error = match version {
        Some(SCHEMA_VERSION) => return Ok(()),
        Some(version) if version > SCHEMA_VERSION => ValidationError::new(format!(
            "the file has schema {version}, and this hookproof reads schema {SCHEMA_VERSION}"
        ))
        .with_help("upgrade hookproof"),
        _ => ValidationError::new("`schema` is the version number of the file's format")
            .with_help(format!("write schema = {SCHEMA_VERSION}, or leave it out")),
    };
    Err(error.with_span(value.span()))
}

/// Rejects nesting that would overflow the stack during deserialization, which reports all other errors.
fn validate_nesting(root: &DeTable<'_>) -> Result<(), ValidationError> {
    let mut level: Vec<_> = root.values().collect();
    for _ in 0..MAX_NESTING_DEPTH {
        let mut next = Vec::new();
        for value in level {
            match value.get_ref() {
                DeValue::Table(table) => next.extend(table.values()),
                DeValue::Array(items) => next.extend(items.iter()),
                _ => {}
            }
        }
        level = next;
    }
    let message = format!("tables and lists are nested deeper than the limit of {MAX_NESTING_DEPTH}");
    level
        .first()
        .map_or(Ok(()), |value| Err(ValidationError::new(message).with_span(value.span().start..value.span().start)))
}
