//! Diagnostics for TOML files.

use std::fmt::Display;
use std::ops::Range;

use hookproof_checks::suggestion::find_similar_name;
use miette::{NamedSource, SourceSpan};

use super::masked_source::MaskedSource;
use crate::single_line::{to_single_line, truncate_text};

const MAX_MESSAGE_CHARS: usize = 1_000;

/// An invalid or unreadable file.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("{message}")]
pub struct FileError {
    message: String,
    #[source_code]
    text: Option<std::sync::Arc<NamedSource<String>>>,
    #[label("here")]
    span: Option<SourceSpan>,
    #[help]
    help: Option<String>,
}

impl FileError {
    pub fn from_message(message: impl Display) -> Self {
        Self {
            message: truncate_text(to_single_line(&message.to_string()), MAX_MESSAGE_CHARS),
            text: None,
            span: None,
            help: None,
        }
    }
}

/// A diagnostic to which the source text is not yet attached.
pub struct ValidationError {
    message: String,
    span: Option<Range<usize>>,
    help: Option<String>,
}

impl ValidationError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), span: None, help: None }
    }

    pub fn with_span(self, span: Range<usize>) -> Self {
        Self { span: Some(span), ..self }
    }

    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Converts a syntax or schema `error`, with a hint if its line in `text` has a common copy-and-paste error.
    pub fn from_toml_error(error: toml::de::Error, text: &str) -> Self {
        let diagnostic = Self::from(error);
        let line =
            diagnostic.span.as_ref().and_then(|span| text.lines().nth(text.get(..span.start)?.matches('\n').count()));
        let is_toml = text.parse::<toml::Table>().is_ok();
        match line.filter(|_| !is_toml).and_then(get_syntax_hint) {
            Some(help) => diagnostic.with_help(help),
            None => diagnostic,
        }
    }

    pub fn with_source(self, label: &str, text: &str) -> FileError {
        let masked = MaskedSource::new(text);
        let span = self.span.clone().map(SourceSpan::from);
        let error = self.into_redacted(&masked);
        match span {
            Some(_) => {
                FileError { text: Some(NamedSource::new(to_single_line(label), masked.text).into()), span, ..error }
            }
            None => FileError { message: format!("{}: {}", to_single_line(label), error.message), ..error },
        }
    }

    /// For a generated target, whose `text` is used only for redaction.
    pub fn without_source(self, text: &str) -> FileError {
        self.into_redacted(&MaskedSource::new(text))
    }

    fn into_redacted(self, masked: &MaskedSource) -> FileError {
        let help = self.help.as_deref().map(to_single_line);
        FileError { help, ..FileError::from_message(masked.redactor.redact(&self.message)) }
    }
}

impl From<toml::de::Error> for ValidationError {
    fn from(error: toml::de::Error) -> Self {
        let message = error.message();
        let diagnostic = if let Some(rest) = message.strip_prefix("unknown field ") {
            // Serde's format is: `key`, expected one of `a`, `b`.
            let mut names = rest.split('`').skip(1).step_by(2);
            let key = names.next().unwrap_or_default();
            Self::new(format!("unknown key `{key}`")).with_help(suggest_name(key, &names.collect::<Vec<_>>(), "keys"))
        } else if let Some(rest) = message.strip_prefix("unknown variant ") {
            let mut names = rest.split('`').skip(1).step_by(2);
            let value = names.next().unwrap_or_default();
            Self::new(format!("unknown value `{value}`")).with_help(suggest_name(
                value,
                &names.collect::<Vec<_>>(),
                "values",
            ))
        } else if message.starts_with("bad template") {
            Self::new(message)
                .with_help("write a variable as {{name}}, and put literal braces in {% raw %}...{% endraw %}")
        } else if message.contains("map, expected a sequence") {
            Self::new("a table where a list is expected")
                .with_help("write the heading in double brackets, as in [[trigger]]")
        } else if message.starts_with("invalid type: string") && message.ends_with("a sequence") {
            Self::new("text where a list is expected").with_help(r#"write each item by itself: ["first", "second"]"#)
        } else if message.starts_with("invalid type: string")
            && ["f64", "u32", "a boolean"].iter().any(|kind| message.ends_with(kind))
        {
            Self::new(message).with_help("write a number, true or false without quotes")
        } else if message.contains("socket address") {
            Self::new(message).with_help("write an IP address and a port, such as 127.0.0.1:9000")
        } else {
            Self::new(message.replace("missing field", "missing key"))
        };
        Self { span: error.span(), ..diagnostic }
    }
}

fn get_syntax_hint(line: &str) -> Option<String> {
    let is_invisible = |c: &char| !c.is_ascii() && c.is_whitespace() || ['\u{200b}', '\u{feff}'].contains(c);
    if let Some(invisible) = line.chars().find(is_invisible) {
        Some(format!("this line has the invisible character U+{:04X}; type a plain space", u32::from(invisible)))
    } else if line.contains(['“', '”', '‘', '’']) {
        Some("this line has curly quotes; type straight ones".into())
    } else if line.trim_start().starts_with("```") {
        Some("this line is a Markdown fence; remove it".into())
    } else {
        line.contains(r":\").then(|| r"put a Windows path in single quotes, as in 'C:\tools\engine.exe'".into())
    }
}

/// Suggests the candidate most similar to `name`, or lists all `candidates` if none is similar.
pub fn suggest_name(name: &str, candidates: &[&str], kind: &str) -> String {
    match find_similar_name(name, candidates.iter().copied()) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if candidates.is_empty() => format!("there are no {kind} here"),
        None => format!("the {kind} here are: {}", candidates.join(", ")),
    }
}
