//! Reads the files that users write: as text, and as TOML with diagnostics that show no secret.

mod error;
mod masked_source;
mod text_file;
mod toml_file;

pub use error::{FileError, ValidationError, suggest_name};
pub use masked_source::create_credential_redactor;
pub use text_file::{InputError, read_text, read_text_up_to};
pub use toml_file::{load_toml, parse_toml};
