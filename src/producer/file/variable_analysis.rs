//! Finds the variables that a file references, and checks that each is in scope.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::database::{DATABASE_ATTRIBUTES, DATABASE_VARIABLE};
use super::template::{SelectorTemplate, Template, get_root_name};
use super::{Section, SpannedTemplate, Step, TargetFile};
use crate::input::{ValidationError, suggest_name};

/// The built-in variables that have a value throughout a run.
const RUN_VARIABLES: [&str; 7] = ["url", "port", "dir", "env", "self", "ca_file", "secret"];
const PROBE_VARIABLES: [&str; 1] = ["topic"];
const EVENT_VARIABLES: [&str; 2] = ["marker", "text"];
/// These are defaults, which a target's own variable of the same name replaces.
pub const HTTP2_VARIABLE: &str = "http2";
pub const ORDERED_VARIABLE: &str = "ordered";
pub const NEW_SECRET_VARIABLE: &str = "new_secret";
pub const MAX_VARIABLE_DEPTH: usize = 12;
/// Expansion is exponential if variables reference several others, so the depth limit does not bound it.
const MAX_EXPANSION_COUNT: usize = 100_000;

type VariableNames<'a> = BTreeSet<&'a str>;

/// The variables that a file uses, directly or through `[vars]`. `env.HOME` is listed as `env` too.
#[derive(Default)]
pub struct VariableReferences {
    pub in_file: BTreeSet<String>,
    pub in_trigger: BTreeSet<String>,
    in_rotate: BTreeSet<String>,
    in_rollback: BTreeSet<String>,
}

impl VariableReferences {
    pub fn analyze(
        file: &TargetFile,
        text: &str,
        cli_variables: &BTreeMap<String, String>,
    ) -> Result<Self, ValidationError> {
        check_names(file, cli_variables)?;
        let mut visitor = ReferenceVisitor {
            file,
            text,
            cli_variables,
            references: Self::default(),
            section: Section::Database,
            expansion_count: 0,
        };
        let get_default = |name: &'static str| (!file.vars.contains_key(name)).then_some(name);
        let mut run = VariableNames::from(RUN_VARIABLES);
        run.extend(get_default(HTTP2_VARIABLE));
        run.remove("secret");
        visitor.visit_templates(&file.secret, &run)?;
        run.insert("secret");
        if let Some(database) = &file.database {
            visitor.visit_templates(&database.url, &run)?;
            run.insert(DATABASE_VARIABLE);
        }
        visitor.section = Section::Process;
        for process in &file.process {
            let commands = process.before.iter().flatten().chain(&process.run);
            visitor.visit_templates(
                commands.chain(&process.ready).chain(process.env.values()).chain(process.files.values()),
                &run,
            )?;
        }
        let run = visitor.visit_section(Section::Login, &run, &[])?;
        let run = visitor.visit_section(Section::Setup, &run, &[])?;
        let probe_variables = Vec::from_iter(PROBE_VARIABLES.into_iter().chain(get_default(ORDERED_VARIABLE)));
        let probe = visitor.visit_section(Section::Subscribe, &run, &probe_variables)?;
        let event = visitor.visit_section(Section::Trigger, &probe, &EVENT_VARIABLES)?;
        visitor.visit_section(Section::Status, &event, &[])?;
        visitor.visit_section(Section::Replay, &event, &[])?;
        visitor.visit_section(Section::Rotate, &probe, get_default(NEW_SECRET_VARIABLE).as_slice())?;
        visitor.visit_section(Section::Rollback, &probe, &EVENT_VARIABLES)?;
        visitor.visit_section(Section::Unsubscribe, &probe, &[])?;
        visitor.visit_section(Section::Teardown, &run, &[])?;
        visitor.references.check_complete(file, cli_variables)?;
        Ok(visitor.references)
    }

    fn check_complete(
        &self,
        file: &TargetFile,
        cli_variables: &BTreeMap<String, String>,
    ) -> Result<(), ValidationError> {
        if let Some(trigger) = file.trigger.first()
            && !["url", "marker"].iter().any(|name| self.in_trigger.contains(*name))
        {
            return Err(ValidationError::new(
                "the trigger uses neither {{url}} nor {{marker}}, so its event can't be recognised",
            )
            .with_span(trigger.span())
            .with_help("give {{url}} as the address to deliver to, or put {{marker}} in the event's payload"));
        }
        let uses_event_url = self.in_trigger.contains("url");
        if let Some(rollback) = file.rollback.first()
            && !self.in_rollback.contains(if uses_event_url { "url" } else { "marker" })
        {
            let variable = if uses_event_url { "{{url}}" } else { "{{marker}}" };
            return Err(ValidationError::new(format!(
                "[[rollback]] does not use {variable}, so its event can't be recognised"
            ))
            .with_span(rollback.span())
            .with_help(format!("use {variable} as [[trigger]] does")));
        }
        let captures_secret =
            |step: &Step| ["secret", NEW_SECRET_VARIABLE].iter().any(|name| step.capture.contains_key(*name));
        if let Some(rotate) = file.rotate.first()
            && !self.in_rotate.contains(NEW_SECRET_VARIABLE)
            && !file.rotate.iter().any(|step| captures_secret(step))
        {
            return Err(ValidationError::new("[[rotate]] neither uses nor captures `new_secret`")
                .with_span(rotate.span())
                .with_help(r#"send {{new_secret}}, or add capture = { new_secret = "$.secret" }"#));
        }
        let is_referenced = |name: &str| file.vars.values().any(|var| var.variables.contains(name));
        match cli_variables.keys().find(|name| !self.in_file.contains(*name) && !is_referenced(name)) {
            Some(name) => {
                let in_scope =
                    self.in_file.iter().map(String::as_str).filter(|name| !is_built_in(file, get_root_name(name)));
                Err(ValidationError::new(format!("--var sets `{name}`, which the target never uses"))
                    .with_help(suggest_name(name, &in_scope.collect::<Vec<_>>(), "variables to set")))
            }
            None => Ok(()),
        }
    }

    /// The attributes of a variable that are used: the `HOME` of `env.HOME`.
    pub fn iter_attributes<'a>(&'a self, variable: &'a str) -> impl Iterator<Item = &'a str> {
        self.in_file.iter().filter_map(move |name| name.strip_prefix(variable)?.strip_prefix('.'))
    }
}

/// Without `[database]`, a target may have a variable of its own with that name.
fn is_built_in(file: &TargetFile, name: &str) -> bool {
    RUN_VARIABLES.contains(&name)
        || PROBE_VARIABLES.contains(&name)
        || EVENT_VARIABLES.contains(&name)
        || name == DATABASE_VARIABLE && file.database.is_some()
}

fn check_names(file: &TargetFile, cli_variables: &BTreeMap<String, String>) -> Result<(), ValidationError> {
    let captures = file.iter_steps().flat_map(|(_, step)| &step.capture).filter(|(name, _)| *name != "secret");
    let captures = captures.map(|(name, selector)| (name, selector.span()));
    for (name, span) in file.vars.iter().map(|(name, value)| (name, value.span())).chain(captures) {
        if is_built_in(file, name) {
            let help = if name == "secret" { "set `secret` at the top of the file" } else { "choose another name" };
            return Err(ValidationError::new(format!("`{name}` is a built-in variable"))
                .with_span(span)
                .with_help(help));
        }
        if name.starts_with(|c: char| c.is_ascii_digit())
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            return Err(ValidationError::new(format!("`{name}` can't be a variable's name"))
                .with_span(span)
                .with_help("use letters, digits and underscores, starting with a letter"));
        }
    }
    match cli_variables.keys().find(|name| is_built_in(file, name)) {
        Some(name) if name == DATABASE_VARIABLE => {
            Err(ValidationError::new("--var can't set `database`, which [database] defines")
                .with_help(r#"to choose the server, give [database] a url = "{{database_url}}" and set that variable"#))
        }
        Some(name) => Err(ValidationError::new(format!("--var can't set `{name}`, which is a built-in variable"))
            .with_help("--secret sets the secret, and --listen and --advertise set the URL")),
        None => Ok(()),
    }
}

struct ReferenceVisitor<'a> {
    file: &'a TargetFile,
    text: &'a str,
    cli_variables: &'a BTreeMap<String, String>,
    references: VariableReferences,
    section: Section,
    /// The number of `[vars]` expansions so far.
    expansion_count: usize,
}

impl<'a> ReferenceVisitor<'a> {
    /// Checks the steps of `section`, and returns the variables in scope after them.
    fn visit_section(
        &mut self,
        section: Section,
        before: &VariableNames<'a>,
        new: &[&'a str],
    ) -> Result<VariableNames<'a>, ValidationError> {
        self.section = section;
        let mut in_scope = before.clone();
        in_scope.extend(new);
        for step in self.file.get_steps(section) {
            self.visit_step(step, &in_scope)?;
            in_scope.extend(step.capture.keys().map(String::as_str));
        }
        Ok(in_scope)
    }

    fn visit_step(&mut self, step: &'a Step, in_scope: &VariableNames<'a>) -> Result<(), ValidationError> {
        self.visit_templates(
            step.iter_requests().map(|(_, url)| url).chain(step.headers.values()).chain(&step.body),
            in_scope,
        )?;
        self.visit_templates(step.run.iter().flatten().chain(step.env.values()), in_scope)?;
        if let Some(json) = &step.json {
            for template in json.list_templates() {
                self.visit_template(template, json.span(), in_scope, &mut Vec::new())?;
            }
        }
        for selector in step.capture.values().chain(&step.field) {
            if let SelectorTemplate::Templated(template) = &**selector {
                self.visit_template(template, selector.span(), in_scope, &mut Vec::new())?;
            }
        }
        Ok(())
    }

    fn visit_templates(
        &mut self,
        templates: impl IntoIterator<Item = &'a SpannedTemplate>,
        in_scope: &VariableNames<'a>,
    ) -> Result<(), ValidationError> {
        templates.into_iter().try_for_each(|text| self.visit_template(text, text.span(), in_scope, &mut Vec::new()))
    }

    /// `expansion_path` lists the `[vars]` through which `template` was reached.
    fn visit_template(
        &mut self,
        template: &'a Template,
        span: Range<usize>,
        in_scope: &VariableNames<'a>,
        expansion_path: &mut Vec<&'a str>,
    ) -> Result<(), ValidationError> {
        for reference in &template.variables {
            let name = get_root_name(reference);
            self.references.in_file.extend([reference.clone(), name.to_owned()]);
            match self.section {
                Section::Trigger => self.references.in_trigger.insert(name.to_owned()),
                Section::Rotate => self.references.in_rotate.insert(name.to_owned()),
                Section::Rollback => self.references.in_rollback.insert(name.to_owned()),
                _ => false,
            };
            let text = self.text;
            let add_span = |error: ValidationError| error.with_span(find_reference_span(text, &span, reference));
            if name == DATABASE_VARIABLE && self.file.database.is_some() && in_scope.contains(name) {
                check_database_attribute(reference).map_err(add_span)?;
            } else if in_scope.contains(name) || self.cli_variables.contains_key(name) {
                check_attribute(reference, template).map_err(add_span)?;
            } else if let Some(var) = self.file.vars.get(name) {
                check_attribute(reference, template).map_err(add_span)?;
                if expansion_path.contains(&name) {
                    let cycle = expansion_path.join(" -> ");
                    return Err(add_span(ValidationError::new(format!(
                        "`{name}` is defined by itself: {cycle} -> {name}"
                    ))));
                }
                if expansion_path.len() == MAX_VARIABLE_DEPTH {
                    return Err(add_span(ValidationError::new(format!(
                        "vars are nested deeper than the limit of {MAX_VARIABLE_DEPTH}"
                    ))));
                }
                self.expansion_count += 1;
                if self.expansion_count > MAX_EXPANSION_COUNT {
                    let message = format!("vars are expanded more than the limit of {MAX_EXPANSION_COUNT} times");
                    return Err(add_span(ValidationError::new(message)));
                }
                expansion_path.push(name);
                self.visit_template(var, var.span(), in_scope, expansion_path)?;
                expansion_path.pop();
            } else if name == DATABASE_VARIABLE && (reference != name || self.file.database.is_some()) {
                return Err(add_span(self.describe_missing_database()));
            } else {
                return Err(add_span(self.describe_undefined_variable(name, in_scope, expansion_path)));
            }
        }
        Ok(())
    }

    fn describe_missing_database(&self) -> ValidationError {
        match self.file.database {
            Some(_) => ValidationError::new("`database` has no value until the database has started")
                .with_help("use it in a [[process]] or a step"),
            None => ValidationError::new("`database` has no value, as the target has no [database]")
                .with_help(r#"add [database] with dialect = "postgresql", "mysql" or "redis""#),
        }
    }

    fn describe_undefined_variable(
        &self,
        name: &str,
        in_scope: &VariableNames<'a>,
        expansion_path: &[&str],
    ) -> ValidationError {
        let captured_in = self.file.iter_steps().find(|(_, step)| step.capture.contains_key(name));
        let help = match captured_in {
            _ if name == "secret" => return ValidationError::new("`secret` is defined by itself"),
            _ if EVENT_VARIABLES.contains(&name) => {
                "it belongs to an event: use it in [[trigger]], [status], [[replay]] or [[rollback]]".into()
            }
            None if name == NEW_SECRET_VARIABLE => "use it in [[rotate]]".into(),
            _ if PROBE_VARIABLES.contains(&name) || (name == ORDERED_VARIABLE && captured_in.is_none()) => {
                "it belongs to a probe: use it from [[subscribe]] to [[unsubscribe]]".into()
            }
            Some((section, _)) => format!("it has one only in the steps that follow its capture in {section}"),
            None => {
                let defined = self.file.vars.keys().chain(self.cli_variables.keys()).map(String::as_str);
                let names: Vec<_> = in_scope.iter().copied().chain(defined).collect();
                let suggestion = suggest_name(name, &names, "variables");
                return ValidationError::new(format!("unknown variable `{name}`"))
                    .with_help(format!("{suggestion} (to define it, add it to [vars] or pass --var {name}=VALUE)"));
            }
        };
        let indirection =
            expansion_path.first().map(|var| format!(", which uses it through `{var}`")).unwrap_or_default();
        ValidationError::new(format!("`{name}` has no value in {}{indirection}", self.section)).with_help(help)
    }
}

fn check_database_attribute(reference: &str) -> Result<(), ValidationError> {
    match reference.split_once('.') {
        None => Err(ValidationError::new("`database` needs an attribute").with_help("write {{database.url}}")),
        Some((_, attribute)) if DATABASE_ATTRIBUTES.contains(&attribute) => Ok(()),
        Some((_, attribute)) => Err(ValidationError::new(format!("`database` has no `{attribute}`"))
            .with_help(suggest_name(attribute, &DATABASE_ATTRIBUTES, "attributes"))),
    }
}

fn check_attribute(reference: &str, template: &Template) -> Result<(), ValidationError> {
    match reference.split_once('.') {
        None if reference == "env" => {
            Err(ValidationError::new("`env` needs a variable's name").with_help("write {{env.NAME}}"))
        }
        Some(("env", name)) if std::env::var(name).is_err() && !template.has_fallback() => {
            Err(ValidationError::new(format!("the environment variable {name} is not set"))
                .with_help(format!("set it, or write {{{{ env.{name} | default('...') }}}}")))
        }
        None | Some(("env" | "port", _)) => Ok(()),
        Some((name, attribute)) => Err(ValidationError::new(format!("`{name}` is text, so it has no `{attribute}`"))),
    }
}

/// Narrows the span `value` to the reference to `name` inside `{{ }}`.
fn find_reference_span(text: &str, value: &Range<usize>, name: &str) -> Range<usize> {
    let source = text.get(value.clone()).unwrap_or_default();
    let is_identifier_char = |c: char| c.is_alphanumeric() || c == '_';
    let match_offset = source.match_indices(name).map(|(offset, _)| offset).find(|&offset| {
        let (before, after) = (&source[..offset], &source[offset + name.len()..]);
        !before.ends_with(is_identifier_char)
            && !after.starts_with(is_identifier_char)
            && before.rfind("{{") > before.rfind("}}")
    });
    match_offset.map_or(value.clone(), |offset| value.start + offset..value.start + offset + name.len())
}
