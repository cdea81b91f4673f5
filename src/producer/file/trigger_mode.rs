//! Who causes the events of a run, and which steps that allows.

use super::{Section, TargetFile};
use crate::input::ValidationError;

/// The sections that cause an event, or that need the captures of a subscription or a trigger.
const PER_EVENT_SECTIONS: [Section; 7] = [
    Section::Subscribe,
    Section::Trigger,
    Section::Status,
    Section::Replay,
    Section::Rotate,
    Section::Rollback,
    Section::Unsubscribe,
];

#[derive(Clone, Copy)]
pub enum TriggerMode {
    Steps,
    Manual,
}

impl TriggerMode {
    pub fn validate_steps(self, file: &TargetFile) -> Result<(), ValidationError> {
        let per_event_step = file.iter_steps().find(|(section, _)| PER_EVENT_SECTIONS.contains(section));
        match (self, per_event_step) {
            (Self::Steps, _) if file.trigger.is_empty() => Err(ValidationError::new("there is no [[trigger]]")
                .with_help(
                    "add the step that makes the producer send one event; `hookproof init` writes an example, and \
                 `conform --manual` needs none",
                )),
            (Self::Manual, Some((section, step))) => {
                Err(ValidationError::new(format!("a manual run can't use {section}"))
                    .with_span(step.span())
                    .with_help("remove it, or run without `--manual`"))
            }
            _ => Ok(()),
        }
    }
}
