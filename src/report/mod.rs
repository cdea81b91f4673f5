//! Reports. Each kind builds a [`Document`], and each format renders one.

pub mod baseline;
mod baseline_file;
mod cases;
pub mod check_docs;
pub mod claims;
mod compare;
mod conform;
mod destination;
pub mod document;
mod formatting;
pub mod gate;
mod github;
mod html;
pub mod inputs;
mod json;
mod junit;
pub mod load;
mod markdown;
mod outputs;
mod policy;
pub mod soak;
mod terminal;
#[cfg(test)]
mod tests;
mod text;

pub use compare::{CompareReport, FailedTarget};
pub use conform::{CheckResult, ConformReport, RunMetadata};
pub use document::Document;
pub use formatting::format_count;
pub use json::escape_json;
pub use outputs::{ConformOutputs, OutputError, Outputs};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use text::{SanitizedText, escape_control_characters};

/// The version of hookproof, which every report records.
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The result of one command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[allow(clippy::large_enum_variant, reason = "a run makes only one")]
pub enum Report {
    Conform(ConformReport),
    Compare(CompareReport),
    Claims(claims::ClaimsReport),
    Soak(soak::SoakReport),
}

impl Report {
    /// The JSON Schema of every kind of report.
    pub fn generate_schema() -> schemars::Schema {
        schemars::schema_for!(json::Versioned<Self>)
    }

    pub fn build_document(&self) -> Document {
        let document = match self {
            Self::Conform(conform) => conform.build_document(),
            Self::Compare(compare) => compare.build_document(),
            Self::Claims(claims) => claims.build_document(),
            Self::Soak(soak) => soak.build_document(),
        };
        gate::Decision::from_report(self).annotate_document(document)
    }
}

/// Prints `text` that is not a report. ANSI colours are stripped unless `--color` or the terminal enables them.
pub fn print_to_stdout(text: &str) -> Result<(), OutputError> {
    outputs::write_to_stream(anstream::stdout(), text).map_err(OutputError::Stdout)
}

/// The version of the JSON layout.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "u32", into = "u32")]
#[schemars(extend("const" = u32::from(Schema)))]
pub(crate) struct Schema;

impl From<Schema> for u32 {
    fn from(_: Schema) -> Self {
        1
    }
}

impl TryFrom<u32> for Schema {
    type Error = String;

    fn try_from(version: u32) -> Result<Self, String> {
        let supported_version = u32::from(Self);
        (version == supported_version).then_some(Self).ok_or_else(|| {
            format!("the report has schema {version}, and this hookproof reads schema {supported_version}")
        })
    }
}
