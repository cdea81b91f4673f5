//! The templates of a target file, each compiled once.

use std::collections::BTreeSet;
use std::io;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use hookproof_checks::request::Selector;
use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value};
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

const TEMPLATE_NAME: &str = "value";
const MAX_VALUE_BYTES: usize = 16 << 20;
/// MiniJinja recurses once for each operator in a chain, and for each `elif`, and so can overflow the stack.
const MAX_TAG_BYTES: usize = 2_000;
const MAX_BRANCH_COUNT: usize = 200;
/// MiniJinja charges one unit of fuel for an instruction or for 64 bytes. Evaluation can't be interrupted, so this is
/// what keeps a loop from blocking `--max-time` and Ctrl-C.
const MAX_FUEL: u64 = 1_000_000;
const MAX_FAILED_EVALUATIONS: u64 = 50;
/// For a JSONPath, which is also evaluated while the file is loaded. A file may have thousands.
const MAX_SELECTOR_FUEL: u64 = 10_000;

/// The fuel that remains for the templates of one step, those of the vars that they use included.
#[derive(Default)]
pub struct FuelBudget {
    used: AtomicU64,
}

impl FuelBudget {
    pub fn is_exhausted(&self) -> bool {
        self.used.load(Ordering::Relaxed) >= MAX_FUEL
    }
}

fn describe_fuel_limit(limit: u64) -> String {
    format!("its evaluation exceeds the limit of {limit} operations; shorten its loops")
}

/// Skips raw blocks, and captures every other tag.
static TAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)\{%[-+]?\s*raw\b.*?endraw|(\{\{.*?\}\}|\{%.*?%\})").expect("the pattern is valid")
});

/// Text, a number or a boolean, read as text.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(with = "serde_json::Value", extend("type" = ["string", "number", "boolean"]))]
pub struct Scalar(pub String);

impl TryFrom<toml::Value> for Scalar {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match value {
            toml::Value::String(text) => Ok(Self(text)),
            toml::Value::Array(_) | toml::Value::Table(_) => {
                Err(format!("invalid type: {}, expected text, a number or a boolean", value.type_str()))
            }
            other => Ok(Self(other.to_string())),
        }
    }
}

/// Text in which `{{variables}}` are substituted.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Scalar")]
#[schemars(with = "Scalar")]
pub struct Template {
    pub source: String,
    /// The variables that it reads, with their attributes: `url`, `env.HOME`.
    pub variables: BTreeSet<String>,
    /// `None` if `source` has no template syntax.
    compiled: Option<Box<Environment<'static>>>,
}

impl TryFrom<Scalar> for Template {
    type Error = String;

    fn try_from(Scalar(source): Scalar) -> Result<Self, String> {
        if !["{{", "{%", "{#"].iter().any(|delimiter| source.contains(delimiter)) {
            return Ok(Self { source, variables: BTreeSet::new(), compiled: None });
        }
        check_depth(&source).map_err(|error| format!("bad template: {error}"))?;
        Self::compile(source).map_err(|error| format!("bad template: {}", describe_error(&error)))
    }
}

fn check_depth(source: &str) -> Result<(), String> {
    // A short template cannot exceed either limit, so compiling `TAG` is skipped.
    if source.len() <= MAX_TAG_BYTES {
        return Ok(());
    }
    let tags = || TAG.captures_iter(source).filter_map(|captures| Some(captures.get(1)?.as_str()));
    if tags().any(|tag| tag.len() > MAX_TAG_BYTES) {
        Err(format!("a tag is longer than the limit of {MAX_TAG_BYTES} bytes"))
    } else if tags().filter(|tag| tag.contains("elif")).count() > MAX_BRANCH_COUNT {
        Err(format!("it has more than the limit of {MAX_BRANCH_COUNT} `elif` tags"))
    } else {
        Ok(())
    }
}

impl Template {
    fn compile(source: String) -> Result<Self, minijinja::Error> {
        let mut environment = Environment::new();
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_fuel(Some(MAX_FUEL));
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build()?);
        environment.add_template_owned(TEMPLATE_NAME, source.clone())?;
        let mut variables = BTreeSet::from_iter(environment.get_template(TEMPLATE_NAME)?.undeclared_variables(true));
        variables.retain(|name| {
            !environment.globals().any(|(function, _)| function == name && source.contains(&format!("{name}(")))
        });
        // MiniJinja leaves `self` out of the list, as it has a meaning of its own in blocks.
        if source.split("{{").skip(1).any(|rest| rest.split("}}").next().is_some_and(|code| code.contains("self"))) {
            variables.insert("self".to_owned());
        }
        Ok(Self { source, variables, compiled: Some(Box::new(environment)) })
    }

    /// Returns `source` if it has no template syntax.
    pub fn as_literal(&self) -> Option<&str> {
        self.compiled.is_none().then_some(&self.source)
    }

    /// Whether the template handles an undefined variable.
    pub fn has_fallback(&self) -> bool {
        ["default(", " defined"].iter().any(|pattern| self.source.contains(pattern))
    }

    pub fn render(&self, context: Value, budget: &FuelBudget) -> Result<String, String> {
        let Some(environment) = &self.compiled else { return Ok(self.source.clone()) };
        if budget.is_exhausted() {
            return Err(describe_fuel_limit(MAX_FUEL));
        }
        let mut text = BoundedWriter(Vec::new());
        let rendered = environment
            .get_template(TEMPLATE_NAME)
            .and_then(|template| template.render_captured_to(context, &mut text));
        let fuel_levels = rendered.map(|captured| captured.state().fuel_levels());
        let fuel_used = match &fuel_levels {
            Ok(levels) => levels.map_or(0, |(consumed, _)| consumed),
            Err(error) if error.kind() == ErrorKind::OutOfFuel => MAX_FUEL,
            // MiniJinja does not report the fuel that a failed evaluation consumed.
            Err(_) => MAX_FUEL / MAX_FAILED_EVALUATIONS,
        };
        budget.used.fetch_add(fuel_used, Ordering::Relaxed);
        match fuel_levels {
            Ok(_) => String::from_utf8(text.0).map_err(|error| error.to_string()),
            Err(error) if error.kind() == ErrorKind::WriteFailure => {
                Err(format!("its value is longer than the limit of {} MiB", MAX_VALUE_BYTES >> 20))
            }
            Err(error) if error.kind() == ErrorKind::OutOfFuel => {
                Err(describe_fuel_limit(environment.fuel().unwrap_or(MAX_FUEL)))
            }
            Err(error) => Err(describe_error(&error)),
        }
    }
}

/// Fails beyond [`MAX_VALUE_BYTES`], so that a template loop cannot exhaust memory.
struct BoundedWriter(Vec<u8>);

impl io::Write for BoundedWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_VALUE_BYTES {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            self.0.write(bytes)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Describes `error` without its position, which is relative to the template and not to the file.
fn describe_error(error: &minijinja::Error) -> String {
    error.detail().map_or_else(|| error.kind().to_string(), str::to_owned)
}

/// Returns the variable of a reference: `env` for `env.HOME`.
pub fn get_root_name(name: &str) -> &str {
    name.split_once('.').map_or(name, |(root, _)| root)
}

/// A JSON document whose strings and keys are templates.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "toml::Value")]
#[schemars(with = "serde_json::Value")]
pub enum JsonTemplate {
    Fixed(serde_json::Value),
    Text(Template),
    Array(Vec<JsonTemplate>),
    Object(Vec<(Template, JsonTemplate)>),
}

impl TryFrom<toml::Value> for JsonTemplate {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let member = |(key, value): (String, toml::Value)| Ok((Scalar(key).try_into()?, Self::try_from(value)?));
        Ok(match value {
            toml::Value::String(text) => Self::Text(Scalar(text).try_into()?),
            toml::Value::Integer(number) => Self::Fixed(number.into()),
            toml::Value::Float(number) if number.is_finite() => Self::Fixed(number.into()),
            toml::Value::Float(number) => return Err(format!("JSON cannot represent {number}")),
            toml::Value::Boolean(boolean) => Self::Fixed(boolean.into()),
            toml::Value::Datetime(time) => Self::Fixed(time.to_string().into()),
            toml::Value::Array(items) => Self::Array(items.into_iter().map(Self::try_from).collect::<Result<_, _>>()?),
            toml::Value::Table(table) => Self::Object(table.into_iter().map(member).collect::<Result<_, String>>()?),
        })
    }
}

impl JsonTemplate {
    pub fn list_templates(&self) -> Vec<&Template> {
        match self {
            Self::Fixed(_) => Vec::new(),
            Self::Text(text) => vec![text],
            Self::Array(items) => items.iter().flat_map(Self::list_templates).collect(),
            Self::Object(members) => {
                members.iter().flat_map(|(key, value)| std::iter::once(key).chain(value.list_templates())).collect()
            }
        }
    }
}

/// A JSONPath or `header:NAME`, which may use variables.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub enum SelectorTemplate {
    Fixed(Selector, String),
    Templated(Template),
}

impl TryFrom<String> for SelectorTemplate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let mut template = Template::try_from(Scalar(text.clone()))?;
        let Some(environment) = &mut template.compiled else { return Ok(Self::Fixed(text.clone().try_into()?, text)) };
        environment.set_fuel(Some(MAX_SELECTOR_FUEL));
        // Rendering with placeholders detects an invalid path at load time. If that fails, the path is validated on
        // first use.
        let placeholders = Value::from_pairs(template.variables.iter().map(|name| (get_root_name(name), "0")));
        let budget = FuelBudget::default();
        match template.render(placeholders, &budget) {
            Ok(rendered) if Selector::try_from(rendered.replace(".0", ".a")).is_err() => {
                drop(Selector::try_from(rendered)?)
            }
            Err(error) if budget.is_exhausted() => return Err(error),
            _ => {}
        }
        Ok(Self::Templated(template))
    }
}

impl SelectorTemplate {
    pub fn source(&self) -> &str {
        match self {
            Self::Fixed(_, source) => source,
            Self::Templated(template) => &template.source,
        }
    }
}
