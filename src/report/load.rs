//! Reads reports back from their JSON.

use std::path::{Path, PathBuf};

use hookproof_checks::history::AbortReason;
use hookproof_checks::{Outcome, registry};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::baseline::ExpectedOutcome;
use super::{Report, Schema};
use crate::input::{self, InputError};

const MAX_REPORT_BYTES: u64 = 512 << 20;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error(transparent)]
    Input(#[from] InputError),
    #[error("{} is not a saved run: {reason}. `--json FILE` saves one", path.display())]
    NotARun { path: PathBuf, reason: &'static str },
    #[error("cannot read the saved run {}: {reason}", path.display())]
    Malformed { path: PathBuf, reason: serde_json::Error },
    #[error("{} is a `{kind}` report, and a baseline is a `conform` report", path.display())]
    NotABaseline { path: PathBuf, kind: String },
    #[error(
        "{} is from a run that was cut short ({reason}); save a baseline from a complete run",
        path.display()
    )]
    IncompleteBaseline { path: PathBuf, reason: AbortReason },
    #[error("every check in {} is inconclusive; save a baseline from a run that decides a check", path.display())]
    UndecidedBaseline { path: PathBuf },
}

/// Reads a report of any kind.
pub fn load_report(path: &Path) -> Result<Report, LoadError> {
    #[derive(Deserialize)]
    struct RunHeader {
        started: Option<IgnoredAny>,
    }
    let file = ReportFile::open(path)?;
    // Deserialising the `Report` enum would buffer a second copy of the history, and lose an error's line number.
    match file.read_kind()?.as_str() {
        "conform" => file.parse().map(Report::Conform).map_err(|error| match file.parse() {
            Ok(RunHeader { started: None }) => file.build_not_a_run_error("it is a baseline, which has no history"),
            _ => error,
        }),
        "compare" => file.parse().map(Report::Compare),
        "soak" => file.parse().map(Report::Soak),
        _ => file.parse(),
    }
}

/// Reads the outcomes of a `conform` report, as they were saved. The run must be complete and have decided a check.
pub fn load_baseline(path: &Path) -> Result<Vec<ExpectedOutcome>, LoadError> {
    #[derive(Deserialize)]
    struct BaselineFile {
        checks: Vec<ExpectedOutcome>,
        history: Option<BaselineHistory>,
    }
    #[derive(Deserialize)]
    struct BaselineHistory {
        #[serde(rename = "cut_short")]
        abort_reason: Option<AbortReason>,
    }
    let file = ReportFile::open(path)?;
    let kind = file.read_kind()?;
    if kind != "conform" {
        return Err(LoadError::NotABaseline { path: path.into(), kind });
    }
    let BaselineFile { mut checks, history } = file.parse()?;
    // A baseline is edited by hand, so its ids are read as `--checks` reads them.
    for check in &mut checks {
        if let Ok(registered) = registry::find_check(&check.id) {
            registered.id.clone_into(&mut check.id);
        }
    }
    if let Some(reason) = history.and_then(|history| history.abort_reason) {
        Err(LoadError::IncompleteBaseline { path: path.into(), reason })
    } else if checks.is_empty() {
        Err(file.build_not_a_run_error("it has no checks"))
    } else if checks.iter().all(|check| check.outcome == Outcome::Inconclusive) {
        Err(LoadError::UndecidedBaseline { path: path.into() })
    } else {
        Ok(checks)
    }
}

/// Distinguishes a saved report from a target file, whose TOML cannot start with `{`.
pub fn is_report_file(path: &Path) -> bool {
    let contains_json =
        || input::read_text_up_to(path, MAX_REPORT_BYTES).is_ok_and(|text| starts_with_json_object(&text));
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
        || (path.is_file() && contains_json())
}

fn starts_with_json_object(text: &str) -> bool {
    text.trim_start().starts_with('{')
}

struct ReportFile<'a> {
    path: &'a Path,
    text: String,
}

impl<'a> ReportFile<'a> {
    fn open(path: &'a Path) -> Result<Self, LoadError> {
        Ok(Self { path, text: input::read_text_up_to(path, MAX_REPORT_BYTES)? })
    }

    fn read_kind(&self) -> Result<String, LoadError> {
        #[derive(Deserialize)]
        struct Header {
            schema: Option<Schema>,
            kind: Option<String>,
        }
        if self.text.trim().is_empty() {
            return Err(self.build_not_a_run_error("it is empty"));
        } else if !starts_with_json_object(&self.text) {
            return Err(self.build_not_a_run_error("it is not a JSON object"));
        }
        match self.parse()? {
            Header { schema: Some(_), kind: Some(kind) } => Ok(kind),
            Header { .. } => Err(self.build_not_a_run_error("it lacks `schema` or `kind`")),
        }
    }

    fn parse<T: DeserializeOwned>(&self) -> Result<T, LoadError> {
        serde_json::from_str(&self.text).map_err(|reason| LoadError::Malformed { path: self.path.into(), reason })
    }

    fn build_not_a_run_error(&self, reason: &'static str) -> LoadError {
        LoadError::NotARun { path: self.path.into(), reason }
    }
}
