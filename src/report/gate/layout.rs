//! The explanation of a non-zero exit code, for a document and for stderr.

use hashlink::LinkedHashSet;

use super::{Decision, Exit, Reason, Scope};
use crate::report::document::{Block, Document, Note, Severity};
use crate::report::formatting::truncate_list;

const MAX_DISPLAYED_DETAILS: usize = 30;

impl Decision {
    /// Adds the exit code to the document's last line, and a section with its reasons.
    pub(in crate::report) fn annotate_document(&self, mut document: Document) -> Document {
        let exit = self.get_exit();
        if exit == Exit::Success {
            return document;
        }
        let appendix_index = document.blocks.iter().position(|block| matches!(block, Block::Appendix(_)));
        let index = appendix_index.unwrap_or(document.blocks.len());
        document.blocks.splice(index..index, self.build_section());
        document.summary.text = format!("{}; exit code {}", document.summary.text, exit as u8).into();
        document.summary.severity = if exit == Exit::Failed { Severity::Error } else { Severity::Inconclusive };
        document
    }

    /// Empty if the exit code is 0.
    pub(in crate::report) fn build_section(&self) -> Vec<Block> {
        let exit = self.get_exit();
        if exit == Exit::Success {
            return Vec::new();
        }
        // The report shows the details of other scopes elsewhere.
        let list_details = |reason: &Reason| match reason.scope {
            Scope::Check { .. } => reason.details.clone(),
            _ => Vec::new(),
        };
        // A sweep repeats one strategy's reason for each setting.
        let entries: LinkedHashSet<_> =
            self.reasons.iter().map(|reason| (reason.summary.as_str(), list_details(reason))).collect();
        let notes = entries.into_iter().map(|(summary, details)| Note {
            text: summary.into(),
            quoted_lines: truncate_list(MAX_DISPLAYED_DETAILS, details.into_iter()),
        });
        vec![Block::Heading(format!("Why the exit code is {}", exit as u8).into()), Block::Notes(notes.collect())]
    }

    /// A message for each reason that is neither a finding nor an interrupt.
    pub fn list_errors(&self) -> LinkedHashSet<String> {
        let errors = self.reasons.iter().filter(|reason| matches!(reason.exit, Exit::BadInput | Exit::CouldNotRun));
        let format_error = |reason: &Reason| {
            reason.details.iter().fold(reason.summary.clone(), |message, line| format!("{message}\n  {line}"))
        };
        errors.map(format_error).collect()
    }
}
