//! Variable scopes and template rendering.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use hookproof_checks::redact::Candidate;
use hookproof_os::ReservedPort;
use minijinja::Value;
use minijinja::value::{Object, ObjectRepr};

use crate::producer::file::template::{FuelBudget, JsonTemplate, Template, get_root_name};
use crate::producer::file::variable_analysis::MAX_VARIABLE_DEPTH;
use crate::producer::secrets::Secrets;
use crate::producer::{Target, lock};

/// Replaces a value that is generated or captured during the run. It is invariant under escaping.
pub const PLACEHOLDER: &str = "hookproofplaceholder";

/// The variables and captures of the run, of one probe or of one event.
#[derive(Clone, Default)]
pub struct Scope(BTreeMap<Arc<str>, Value>);

impl Scope {
    /// The signing secret, if the producer is known to have it.
    pub fn secret(&self) -> Option<&str> {
        self.get("secret")
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str()
    }

    pub(super) fn set(&mut self, name: &str, value: &str) {
        self.0.insert(name.into(), value.into());
    }

    /// Sets a variable without copying `value`.
    pub fn set_shared(&mut self, name: &str, value: Arc<str>) {
        self.0.insert(name.into(), value.into());
    }

    /// Sets a variable that has only attributes.
    pub(super) fn set_attributes<'a>(&mut self, name: &str, attributes: impl Iterator<Item = (&'a str, String)>) {
        self.0.insert(name.into(), Value::from_pairs(attributes));
    }

    pub(super) fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.0.retain(|name, _| is_kept(name));
    }

    pub(super) fn unset(&mut self, name: &str) {
        self.0.remove(name);
    }
}

/// Formats only the names, because the values may be secret.
impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

/// `{{port}}`, which also has the named ports as its attributes.
#[derive(Debug)]
struct Ports(BTreeMap<String, ReservedPort>);

impl Ports {
    fn reserve_all<'a>(names: impl Iterator<Item = &'a str>) -> io::Result<Self> {
        let ports = names.chain([""]).map(|name| Ok((name.to_owned(), ReservedPort::reserve()?)));
        ports.collect::<io::Result<_>>().map(Self)
    }
}

impl Object for Ports {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.get(key.as_str()?).map(|port| port.number().into())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.get("").map_or(Ok(()), |port| write!(f, "{}", port.number()))
    }
}

/// The values that every step shares, and the secrets among all values.
pub struct Variables {
    constants: BTreeMap<String, Value>,
    login_scope: Mutex<Scope>,
    pub secrets: Secrets,
}

impl Variables {
    pub fn new(target: &Target, run_variables: impl Iterator<Item = (String, String)>) -> io::Result<Self> {
        let secrets = Secrets::default();
        let mut constants = BTreeMap::new();
        for (name, value) in run_variables.chain(target.cli_variables.clone()) {
            secrets.register_candidates(Candidate::find_in_field(&name, &value));
            constants.insert(name, value.into());
        }
        let env = target.references.iter_attributes("env").filter_map(|name| Some((name, std::env::var(name).ok()?)));
        let env = env.inspect(|(name, value)| secrets.register_candidates(Candidate::find_in_environment(name, value)));
        constants.insert("env".into(), Value::from_pairs(env));
        if target.uses_variable("port") {
            constants.insert(
                "port".into(),
                Value::from_object(Ports::reserve_all(target.references.iter_attributes("port"))?),
            );
        }
        if target.uses_variable("self") {
            constants.insert("self".into(), std::env::current_exe()?.display().to_string().into());
        }
        Ok(Self { constants, login_scope: Mutex::default(), secrets })
    }

    pub fn set_login_scope(&self, scope: Scope) {
        *lock(&self.login_scope) = scope;
    }

    fn get_value(&self, name: &str) -> Option<Value> {
        lock(&self.login_scope).0.get(name).or_else(|| self.constants.get(name)).cloned()
    }
}

/// Renders the templates of one step.
#[derive(Clone)]
pub struct TemplateRenderer<'a> {
    target: &'a Target,
    variables: &'a Variables,
    scope: &'a Scope,
    /// The nesting depth of `[vars]` expansion.
    depth: usize,
    fuel_budget: Arc<FuelBudget>,
    /// A variable without a value reads as [`PLACEHOLDER`].
    has_placeholders: bool,
}

impl<'a> TemplateRenderer<'a> {
    pub fn new(target: &'a Target, variables: &'a Variables, scope: &'a Scope) -> Self {
        Self { target, variables, scope, depth: 0, fuel_budget: Arc::default(), has_placeholders: false }
    }

    pub fn with_placeholders(self) -> Self {
        Self { has_placeholders: true, ..self }
    }

    pub fn render_text(&self, template: &Template) -> Result<String, String> {
        if let Some(text) = template.as_literal() {
            return Ok(text.to_owned());
        }
        let mut values = Vec::with_capacity(template.variables.len());
        let mut missing = None;
        for name in template.variables.iter().map(|name| get_root_name(name)) {
            match self.resolve_variable(name)? {
                Some(value) => values.push((name, value)),
                None if self.has_placeholders => values.push((name, PLACEHOLDER.into())),
                None => missing = Some(name),
            }
        }
        match (template.render(Value::from_pairs(values), &self.fuel_budget), missing) {
            (Ok(text), _) => Ok(text),
            (Err(error), _) if self.fuel_budget.is_exhausted() => Err(format!("cannot render a template: {error}")),
            (Err(_), Some("ca_file")) => Err("`ca_file` has a value only with --tls".into()),
            (Err(_), Some(name)) => {
                Err(format!("`{name}` has no value, as the step that captures it has not succeeded"))
            }
            (Err(error), None) => Err(format!("cannot render a template: {error}")),
        }
    }

    /// Renders the header, field or variable `name`, and registers its value as a secret if it is a credential.
    pub fn render_field(&self, name: &str, template: &Template) -> Result<String, String> {
        let value = self.render_text(template)?;
        self.register_secrets(Candidate::find_in_field(name, &value));
        Ok(value)
    }

    /// Registers `candidates`, except those that contain an event variable's value, which reports need as evidence.
    pub fn register_secrets(&self, candidates: Vec<Candidate<'_>>) {
        let iter_event_values =
            || ["marker", "topic", "text", "url"].into_iter().filter_map(|name| self.scope.get(name));
        let contains_event_value = |value: &str| {
            iter_event_values()
                .chain([PLACEHOLDER])
                .any(|event_value| !event_value.is_empty() && value.contains(event_value))
        };
        self.variables
            .secrets
            .register_candidates(candidates.into_iter().filter(|candidate| !contains_event_value(candidate.value)));
    }

    /// `name` is the key of `json` in its parent object.
    pub fn render_json(&self, name: &str, json: &JsonTemplate) -> Result<serde_json::Value, String> {
        match json {
            JsonTemplate::Fixed(value) => Ok(value.clone()),
            JsonTemplate::Text(text) => self.render_field(name, text).map(Into::into),
            JsonTemplate::Array(items) => items.iter().map(|item| self.render_json(name, item)).collect(),
            JsonTemplate::Object(members) => members
                .iter()
                .map(|(key, value)| Ok((self.render_text(key)?, self.render_json(&key.source, value)?)))
                .collect(),
        }
    }

    pub(super) fn resolve_variable(&self, name: &str) -> Result<Option<Value>, String> {
        if let Some(value) = self.scope.0.get(name).cloned().or_else(|| self.variables.get_value(name)) {
            return Ok(Some(value));
        }
        // A failed capture can expose a cycle in `[vars]` that static analysis considered unreachable.
        let inner = Self { depth: self.depth + 1, ..self.clone() };
        let var = self.target.file.vars.get(name).filter(|_| self.depth < MAX_VARIABLE_DEPTH);
        var.map(|var| inner.render_field(name, var).map(Value::from)).transpose()
    }
}
