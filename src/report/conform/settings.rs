//! The last section of a run with inconclusive checks: the exact lines that would decide them.

use std::collections::BTreeSet;
use std::mem::discriminant;

use hookproof_checks::Setting;

use super::ConformReport;
use crate::report::document::{Block, Note};

impl ConformReport {
    /// Empty if no check lacks a setting.
    pub(in crate::report) fn build_settings_section(&self) -> Vec<Block> {
        let settings = self.list_missing_settings();
        let config = &self.history.config;
        let format_line = |setting: &Setting| setting.format_line(config.idle_timeout.duration);
        let mut notes = Vec::new();
        let mut add_note = |alone: &str, alternative: &str, lines: Vec<String>| {
            let text = if notes.is_empty() { alone } else { alternative };
            let quoted_lines = Vec::from_iter(lines.into_iter().map(Into::into));
            notes.extend((!quoted_lines.is_empty()).then(|| Note { text: text.into(), quoted_lines }));
        };
        if settings.contains(&Setting::Delivers) {
            add_note(
                "If the command makes every attempt itself, add this flag:",
                "",
                vec![format_line(&Setting::Delivers)],
            );
        }
        if settings.contains(&Setting::Warp) && config.has_process {
            let text = "Skip the waiting: add this as the first line of the target file.";
            add_note(text, text, vec!["warp = true".into()]);
        } else if settings.contains(&Setting::Warp) {
            let text = "Skip the waiting: add this flag.";
            add_note(text, text, vec![format_line(&Setting::Warp)]);
        }
        let mut guarantees = Vec::from_iter(settings.iter().filter(|setting| setting.is_guarantee()).map(format_line));
        let has_table = config.guarantees != Default::default();
        if !guarantees.is_empty() && !has_table {
            guarantees.insert(0, "[promises]".into());
        }
        let location = if has_table { "under `[promises]`" } else { "at the end of the target file" };
        let text = format!("what the producer guarantees, {location}. Take each value from its documentation.");
        add_note(&format!("State {text}"), &format!("Or state {text}"), guarantees);
        let patience = settings.iter().filter(|setting| matches!(setting, Setting::Patience(_)));
        add_note("Wait longer:", "In real time, also wait longer:", patience.map(format_line).collect());
        if notes.is_empty() {
            return Vec::new();
        }
        vec![Block::Heading("To decide the inconclusive checks".into()), Block::Notes(notes)]
    }

    /// Of each kind, the one with the longest duration.
    fn list_missing_settings(&self) -> Vec<Setting> {
        let settings = self.iter_gated_checks().flat_map(|check| &check.verdict.missing_settings);
        let sorted = Vec::from_iter(BTreeSet::from_iter(settings.copied()));
        sorted.chunk_by(|a, b| discriminant(a) == discriminant(b)).filter_map(|kind| kind.last().copied()).collect()
    }
}
