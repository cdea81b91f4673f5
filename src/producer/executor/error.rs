//! The error of a step or a process.

const MAX_MESSAGE_CHARS: usize = 3_000;

/// A step or a process that failed. The text is redacted, bounded and free of control characters.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct StepError {
    pub(super) message: String,
    /// The step timed out, so it may still have taken effect.
    pub(super) is_timeout: bool,
}

impl StepError {
    pub(super) fn new(message: &str) -> Self {
        Self {
            message: crate::single_line::truncate_text(crate::single_line::to_single_line(message), MAX_MESSAGE_CHARS),
            is_timeout: false,
        }
    }
}
