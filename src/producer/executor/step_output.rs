//! A step's HTTP response or command output, and the selection of values from it.

use std::process::ExitStatus;

use hookproof_checks::request::Selector;
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::producer::excerpt;
use crate::producer::os::output::MAX_OUTPUT_BYTES;
use crate::producer::secrets::Secrets;

pub struct StepOutput {
    pub status: StepStatus,
    /// The response body or stdout, truncated if it exceeds [`MAX_OUTPUT_BYTES`].
    pub body: Vec<u8>,
}

pub enum StepStatus {
    Http { status: StatusCode, headers: HeaderMap },
    Exit { status: ExitStatus, stderr: Vec<u8> },
}

impl StepOutput {
    /// The HTTP status or the exit code.
    pub fn get_status_code(&self) -> Option<i32> {
        match &self.status {
            StepStatus::Http { status, .. } => Some(status.as_u16().into()),
            StepStatus::Exit { status, .. } => status.code(),
        }
    }

    /// Returns every value that `selector` matches.
    pub fn select_values(&self, selector: &Selector) -> Result<Vec<Value>, &'static str> {
        match (selector, &self.status) {
            (Selector::Header(name), StepStatus::Http { headers, .. }) => {
                Ok(headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()).into()).collect())
            }
            (Selector::Header(_), StepStatus::Exit { .. }) => Err("a command has no headers"),
            (Selector::Body(_), _) if self.body.len() > MAX_OUTPUT_BYTES => {
                Err("the output is over the limit of 1 MiB")
            }
            (Selector::Body(path), _) => match serde_json::from_slice(&self.body) {
                Ok(document) => Ok(path.query(&document).into_iter().cloned().collect()),
                // `$` selects the whole body, so it also works for a command that prints an id as plain text.
                Err(_) if path.to_string() == "$" => Ok(vec![self.get_trimmed_body().into()]),
                Err(_) => Err("the output is not JSON"),
            },
        }
    }

    pub fn get_trimmed_body(&self) -> String {
        String::from_utf8_lossy(&self.body).trim().to_owned()
    }

    /// Describes the output, redacted: `answered 404 Not Found: no such endpoint`.
    pub fn describe(&self, secrets: &Secrets) -> String {
        let format_part = |label: &str, text: String| if text.is_empty() { text } else { format!("{label}{text}") };
        let body = excerpt::format_head(&self.body, secrets);
        match &self.status {
            StepStatus::Http { status, headers } => {
                let location = headers.get("location").filter(|_| status.is_redirection());
                let location = excerpt::format_head(location.map_or(&[], |url| url.as_bytes()), secrets);
                format!("answered {status}{}{}", format_part(" to ", location), format_part(": ", body))
            }
            StepStatus::Exit { status, stderr } => {
                let stderr = excerpt::format_tail(stderr, secrets);
                format!(
                    "{}{}{}",
                    describe_exit(*status),
                    format_part("; stdout: ", body),
                    format_part("; stderr: ", stderr)
                )
            }
        }
    }
}

pub fn describe_exit(status: ExitStatus) -> String {
    status.code().map_or_else(|| format!("was terminated by {status}"), |code| format!("exited with code {code}"))
}

/// A JSON value as text: a string without its quotes, anything else as JSON.
pub fn format_value(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
