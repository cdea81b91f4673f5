//! Validates the combinations of keys in each table.

use std::collections::HashSet;
use std::path::{Component, Path};

use hookproof_checks::request::Selector;
use reqwest::header::HeaderName;

use super::database::DatabaseTable;
use super::template::SelectorTemplate;
use super::trigger_mode::TriggerMode;
use super::{Process, Section, Spanned, SpannedTemplate, Step, TargetFile};
use crate::input::ValidationError;
use crate::producer::database::DatabaseUrl;

pub fn validate_file(file: &TargetFile, mode: TriggerMode) -> Result<(), ValidationError> {
    mode.validate_steps(file)?;
    if let Some(second) = file.trigger.iter().filter(|step| step.delivers).nth(1) {
        return Err(ValidationError::new("only one step can have `delivers`").with_span(second.span()));
    }
    if let Some(method) = file.filter.find_invalid_method() {
        return Err(ValidationError::new(format!("`{method}` in [filter] is not an HTTP method"))
            .with_help("write one, such as POST"));
    }
    if file.guarantees.retries_may_reorder && !file.guarantees.ordered {
        return Err(ValidationError::new("`retries_may_reorder` narrows a promise that [promises] does not make")
            .with_help("add ordered = true"));
    }
    file.database.iter().try_for_each(validate_database)?;
    file.process.iter().try_for_each(validate_process)?;
    validate_process_names(file)?;
    file.iter_steps().try_for_each(|(section, step)| {
        validate_action(step)?;
        validate_section_keys(section, step)?;
        validate_selectors_and_hints(step)
    })
}

/// A `url` with variables is validated when it is rendered.
fn validate_database(table: &Spanned<DatabaseTable>) -> Result<(), ValidationError> {
    match &table.url {
        None if table.dialect.is_none() => Err(ValidationError::new("[database] needs `dialect` or `url`")
            .with_span(table.span())
            .with_help(r#"for a temporary server, add dialect = "postgresql", "mysql" or "redis""#)),
        Some(url) if let Some(text) = url.as_literal() => DatabaseUrl::parse(text, table.dialect)
            .map(drop)
            .map_err(|error| ValidationError::new(error).with_span(url.span())),
        _ => Ok(()),
    }
}

fn validate_process(process: &Spanned<Process>) -> Result<(), ValidationError> {
    if process.run.is_empty() || process.before.iter().any(Vec::is_empty) {
        return Err(ValidationError::new("a command names no program").with_span(process.span()));
    }
    for (name, content) in &process.files {
        let path = Path::new(name);
        let is_inside = path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
        if !is_inside || path.file_name().is_none() || name.contains("{{") {
            return Err(ValidationError::new(format!("`{name}` is not a plain path inside {{{{dir}}}}"))
                .with_span(content.span())
                .with_help("write a relative path without `..` or variables, such as conf/app.ini"));
        }
    }
    process.ready.iter().try_for_each(|url| validate_scheme(url, &["http://", "https://", "tcp://"]))
}

/// `soak --kill-process` takes names in a list that is separated by commas.
fn validate_process_names(file: &TargetFile) -> Result<(), ValidationError> {
    let mut earlier_names = HashSet::new();
    for (process, name) in file.process.iter().zip(file.iter_process_names()) {
        let message = if name.trim().is_empty() {
            "the `name` of a process is empty".to_owned()
        } else if name.contains(|c: char| c == ',' || c.is_control()) {
            "the `name` of a process can't contain a comma or a control character".to_owned()
        } else if name.trim() != name {
            "the `name` of a process can't start or end with a space".to_owned()
        } else if !earlier_names.insert(name.clone()) {
            format!("two processes are named `{name}`")
        } else {
            continue;
        };
        return Err(ValidationError::new(message).with_span(process.span()));
    }
    Ok(())
}

/// Validates the literal prefix of `url` against `schemes`.
fn validate_scheme(url: &SpannedTemplate, schemes: &[&str]) -> Result<(), ValidationError> {
    let literal_prefix = url.source.trim().split('{').next().unwrap_or_default().to_lowercase();
    let matches_scheme = |scheme: &&str| {
        literal_prefix.starts_with(scheme) || (url.as_literal().is_none() && scheme.starts_with(&literal_prefix))
    };
    if schemes.iter().any(matches_scheme) {
        return Ok(());
    }
    Err(ValidationError::new("this is not an absolute URL")
        .with_span(url.span())
        .with_help(format!("start it with {}", schemes.join(" or "))))
}

fn validate_action(step: &Spanned<Step>) -> Result<(), ValidationError> {
    let create_error = |message: &str| ValidationError::new(message).with_span(step.span());
    let requests: Vec<_> = step.iter_requests().collect();
    match (requests.as_slice(), &step.run) {
        ([], None) => Err(create_error("this step does nothing").with_help("add get, post, put, patch, delete or run")),
        ([_, (_, url), ..], _) | ([(_, url)], Some(_)) => {
            Err(ValidationError::new("a step is one HTTP call or one command")
                .with_span(url.span())
                .with_help("keep one of get, post, put, patch, delete and run, and give the other a step of its own"))
        }
        ([], Some(run)) if run.is_empty() => Err(create_error("the command names no program")),
        ([], Some(_)) if !step.headers.is_empty() || step.json.is_some() || step.body.is_some() => {
            Err(create_error("`headers`, `json` and `body` belong to an HTTP call, and this step is a command"))
        }
        ([], Some(_)) => Ok(()),
        ([_], None) if !step.env.is_empty() || step.user.is_some() || step.delivers => {
            Err(create_error("`env`, `user` and `delivers` belong to a command, and this step is an HTTP call"))
        }
        ([_], None) if step.json.is_some() && step.body.is_some() => {
            Err(create_error("a step has `json` or `body`, not both"))
        }
        ([(_, url)], None) => match step.headers.iter().find(|(name, _)| HeaderName::try_from(*name).is_err()) {
            Some((name, value)) => {
                Err(ValidationError::new(format!("`{name}` is not a header name")).with_span(value.span()))
            }
            None => validate_scheme(url, &["http://", "https://"]),
        },
    }
}

fn validate_section_keys(section: Section, step: &Spanned<Step>) -> Result<(), ValidationError> {
    let create_error = |message: &str| Err(ValidationError::new(message).with_span(step.span()));
    let has_states = !step.delivered.is_empty() || !step.dead.is_empty();
    let has_overlap = step.delivered.iter().any(|a| step.dead.iter().any(|b| a.0.to_lowercase() == b.0.to_lowercase()));
    match section {
        _ if step.delivers && section != Section::Trigger => create_error("`delivers` belongs in a [[trigger]]"),
        Section::Login if step.capture.contains_key("secret") => {
            create_error("the signing secret must not change at each login: capture `secret` in [[setup]]")
        }
        Section::Status if !has_states => {
            create_error("[status] needs the values that mean `delivered`, `dead` or both")
        }
        Section::Status if has_overlap => create_error("a value is listed as both `delivered` and `dead`"),
        Section::Status if !step.capture.is_empty() => {
            create_error("[status] reads its value with `field`, not `capture`")
        }
        Section::Status => Ok(()),
        _ if has_states || step.field.is_some() => create_error("`field`, `delivered` and `dead` belong in [status]"),
        _ => Ok(()),
    }
}

fn validate_selectors_and_hints(step: &Step) -> Result<(), ValidationError> {
    for selector in step.capture.values().chain(&step.field) {
        if step.run.is_some() && matches!(**selector, SelectorTemplate::Fixed(Selector::Header(_), _)) {
            return Err(ValidationError::new("a command has no headers")
                .with_span(selector.span())
                .with_help("read stdout with a JSONPath"));
        }
    }
    match step.hint.iter().find(|(code, _)| code.parse::<i32>().is_err()) {
        Some((code, hint)) => Err(ValidationError::new(format!("`{code}` is not an HTTP status or an exit code"))
            .with_span(hint.span())
            .with_help(r#"write it as hint = { 404 = "..." }"#)),
        None => Ok(()),
    }
}
