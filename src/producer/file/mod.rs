//! The schema of a target file, and its validation.

pub mod database;
pub mod filter;
pub mod splicing;
pub mod template;
pub mod trigger_mode;
pub mod validate;
pub mod variable_analysis;
pub mod waivers;

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::ops::{Deref, Range};

use hookproof_checks::history::Guarantees;
use hookproof_checks::request::{DeclaredSignature, Selector};
use reqwest::Method;
use schemars::JsonSchema;
use serde::Deserialize;

use self::database::DatabaseTable;
use self::filter::Filter;
use self::template::{JsonTemplate, Scalar, SelectorTemplate, Template};

/// A value with its byte range in the file.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(inline)]
pub struct Spanned<T>(#[schemars(with = "T")] toml::Spanned<T>);

impl<T> Spanned<T> {
    pub fn span(&self) -> Range<usize> {
        self.0.span()
    }
}

impl<T> Deref for Spanned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.get_ref()
    }
}

pub type SpannedTemplate = Spanned<Template>;
pub type TemplateMap = BTreeMap<String, SpannedTemplate>;

/// Configures how hookproof makes a webhook producer send an event.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TargetFile {
    /// The version of the file's format. The default is 1.
    #[schemars(range(min = 1, max = 1))]
    pub schema: Option<u32>,
    /// The producer's name in reports. The default is the file's name.
    pub name: Option<String>,
    /// A sentence that reports print.
    pub note: Option<String>,
    /// Runs the producer on a clock that jumps while it is idle, as `--warp` does.
    pub warp: bool,
    /// The address to receive on, for a producer whose one URL is already configured.
    pub listen: Option<SocketAddr>,
    /// The signing secret. The default is generated for the run.
    pub secret: Option<SpannedTemplate>,
    /// Where the producer's id for an event is: `header:NAME` or a JSONPath.
    #[schemars(with = "Option<String>")]
    pub event_id: Option<Selector>,
    /// Variables, rendered when used. A capture overrides `--var`, which overrides these.
    pub vars: TemplateMap,
    pub database: Option<Spanned<DatabaseTable>>,
    /// Programs that are started in order, and always stopped.
    pub process: Vec<Spanned<Process>>,
    /// Steps whose captures all other steps see. They run first, and again when a step gets 401.
    pub login: Vec<Spanned<Step>>,
    /// Steps that run once, when the processes are ready.
    pub setup: Vec<Spanned<Step>>,
    /// Steps that subscribe `{{url}}`, once per probe.
    pub subscribe: Vec<Spanned<Step>>,
    /// Steps that cause one event. At least one is required, except under `conform --manual`.
    pub trigger: Vec<Spanned<Step>>,
    /// The step that reads the producer's own record of a delivery.
    pub status: Option<Spanned<Step>>,
    /// Steps that replay a dead delivery.
    pub replay: Vec<Spanned<Step>>,
    /// Steps that give a subscription the secret `{{new_secret}}`, or capture it as `new_secret`.
    pub rotate: Vec<Spanned<Step>>,
    /// Steps like a trigger's, whose transaction must not commit. They may fail.
    pub rollback: Vec<Spanned<Step>>,
    /// Steps that end a subscription, once per probe.
    pub unsubscribe: Vec<Spanned<Step>>,
    /// Steps that run once, before the processes are stopped.
    pub teardown: Vec<Spanned<Step>>,
    #[serde(rename = "promises")]
    pub guarantees: Guarantees,
    /// The checks that fail nothing, each with its reason. They still run and are shown.
    pub waive: BTreeMap<String, Spanned<String>>,
    pub filter: Filter,
    /// Only for a signature scheme that the search misses.
    pub signature: Option<DeclaredSignature>,
}

impl TargetFile {
    pub fn get_steps(&self, section: Section) -> &[Spanned<Step>] {
        match section {
            Section::Database | Section::Process => &[],
            Section::Login => &self.login,
            Section::Setup => &self.setup,
            Section::Subscribe => &self.subscribe,
            Section::Trigger => &self.trigger,
            Section::Status => self.status.as_slice(),
            Section::Replay => &self.replay,
            Section::Rotate => &self.rotate,
            Section::Rollback => &self.rollback,
            Section::Unsubscribe => &self.unsubscribe,
            Section::Teardown => &self.teardown,
        }
    }

    /// The `name` of each `[[process]]`, or `process N`.
    pub fn iter_process_names(&self) -> impl Iterator<Item = String> {
        let names = self.process.iter().map(|process| process.name.clone()).enumerate();
        names.map(|(index, name)| name.unwrap_or_else(|| format!("process {}", index + 1)))
    }

    pub fn iter_steps(&self) -> impl Iterator<Item = (Section, &Spanned<Step>)> {
        Section::STEP_SECTIONS
            .into_iter()
            .flat_map(|section| self.get_steps(section).iter().map(move |step| (section, step)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    Database,
    Process,
    Login,
    Setup,
    Subscribe,
    Trigger,
    Status,
    Replay,
    Rotate,
    Rollback,
    Unsubscribe,
    Teardown,
}

impl Section {
    pub const STEP_SECTIONS: [Self; 10] = [
        Self::Login,
        Self::Setup,
        Self::Subscribe,
        Self::Trigger,
        Self::Status,
        Self::Replay,
        Self::Rotate,
        Self::Rollback,
        Self::Unsubscribe,
        Self::Teardown,
    ];
}

impl fmt::Display for Section {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Database => f.write_str("[database]"),
            Self::Status => f.write_str("[status]"),
            _ => write!(f, "[[{}]]", format!("{self:?}").to_lowercase()),
        }
    }
}

/// A program that runs for the whole run.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Process {
    /// Its name in reports and in `soak --kill-process`.
    pub name: Option<String>,
    /// The program and its arguments. There is no shell.
    pub run: Vec<SpannedTemplate>,
    /// An http(s) URL that responds with a status below 500, or a `tcp://host:port` that accepts, once the process is
    /// ready.
    pub ready: Option<SpannedTemplate>,
    /// Further environment variables, also for `before`.
    #[serde(default)]
    pub env: TemplateMap,
    /// Files to write into `{{dir}}` first, by their relative paths.
    #[serde(default)]
    pub files: TemplateMap,
    /// Commands that run after the files are written, and before the program starts.
    #[serde(default)]
    pub before: Vec<Vec<SpannedTemplate>>,
    /// The user to run as, when hookproof is root.
    pub user: Option<String>,
}

/// One HTTP call or one command.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    /// The URL to GET.
    get: Option<SpannedTemplate>,
    /// The URL to POST to.
    post: Option<SpannedTemplate>,
    /// The URL to PUT to.
    put: Option<SpannedTemplate>,
    /// The URL to PATCH.
    patch: Option<SpannedTemplate>,
    /// The URL to DELETE.
    delete: Option<SpannedTemplate>,
    /// The request's headers.
    pub headers: TemplateMap,
    /// A body that is sent as JSON. Each string in it is rendered separately.
    pub json: Option<Spanned<JsonTemplate>>,
    /// A body that is sent as written.
    pub body: Option<SpannedTemplate>,
    /// The program and its arguments. There is no shell.
    pub run: Option<Vec<SpannedTemplate>>,
    /// Further environment variables for the command.
    pub env: TemplateMap,
    /// The user to run the command as, when hookproof is root.
    pub user: Option<String>,
    /// Only in a trigger: this command is the producer, so its exit ends the delivery.
    pub delivers: bool,
    /// Variables to read from the response or from stdout, each by a JSONPath or `header:NAME`.
    pub capture: BTreeMap<String, Spanned<SelectorTemplate>>,
    /// Advice to add to the error, by HTTP status or exit code.
    pub hint: BTreeMap<String, Spanned<String>>,
    /// Only in `[status]`: the value's JSONPath or `header:NAME`. The default is the whole body or stdout, trimmed.
    pub field: Option<Spanned<SelectorTemplate>>,
    /// Only in `[status]`: the values that mean delivered, case-insensitive.
    pub delivered: Vec<Scalar>,
    /// Only in `[status]`: the values that mean dead-lettered, case-insensitive.
    pub dead: Vec<Scalar>,
}

impl Step {
    /// Iterates over the step's methods and URLs. A valid step has at most one.
    pub fn iter_requests(&self) -> impl Iterator<Item = (Method, &SpannedTemplate)> {
        let methods = [Method::GET, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
        let urls = [&self.get, &self.post, &self.put, &self.patch, &self.delete];
        methods.into_iter().zip(urls).filter_map(|(method, url)| Some((method, url.as_ref()?)))
    }
}
