//! `hookproof claims`

mod job_runner;
mod load_flags;
mod selection;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hookproof_claims::db::Database;
use hookproof_claims::{BenchmarkConfig, Strategy};
use job_runner::JobRunner;
use load_flags::LoadFlags;
use selection::{Job, SelectionArgs};
use tokio_util::sync::CancellationToken;

use super::argument_redaction;
use super::exit::{CliError, Exit};
use super::exit_policy::ExitPolicy;
use crate::progress::Progress;
use crate::report::claims::ClaimsReport;
use crate::report::inputs::Input;
use crate::report::{Outputs, Report};
use crate::{input, open_files};

const MAX_SCHEMA_BYTES: u64 = 16 << 20;
/// With SQLite: the database, its write-ahead log and its shared-memory file.
const FILES_PER_WORKER: usize = 3;
/// A SQLite database's committed rows may be in any of these files.
const SQLITE_SUFFIXES: [&str; 4] = ["", "-wal", "-shm", "-journal"];
const EXAMPLES: &str = "Examples:
  hookproof claims
  hookproof claims --dialects sqlite,postgresql,mysql --out claims.md
  hookproof claims --strategy-file ours.toml --url \"$DATABASE_URL\" --workers 4,16 --batch 1,10
  hookproof claims --dialects postgresql --workload steady --duration 30s --hold-snapshot --html claims.html";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub struct Args {
    /// Any of sqlite, postgresql, mysql and sqlserver [default: those of the URLs and files, or else sqlite]
    #[arg(long, value_name = "NAME,NAME", value_delimiter = ',')]
    dialects: Option<Vec<String>>,
    /// The URL of an existing server, instead of a temporary one. The run works in a scratch database or schema. May be repeated
    #[arg(long = "url", value_name = "URL")]
    urls: Vec<String>,
    /// The built-in strategies to run [default: all, or only `cas` with --strategy-file]
    #[arg(long, value_name = "NAME,NAME", value_delimiter = ',')]
    strategies: Option<Vec<String>>,
    /// A TOML file with a custom claim query. May be repeated
    #[arg(long = "strategy-file", value_name = "FILE")]
    strategy_files: Vec<PathBuf>,
    /// Accept Microsoft's licence, so that SQL Server can be started in a container
    #[arg(long)]
    accept_eula: bool,
    /// Exit 1 also for a warning, or a strategy that could not run
    #[arg(long)]
    strict: bool,
    /// Collected here because clap's error would print them, and one may be a URL with a password.
    #[arg(hide = true)]
    positional_arguments: Vec<String>,
    #[command(flatten)]
    load: LoadFlags,
    #[command(flatten)]
    pub outputs: Outputs,
}

pub async fn run(args: Args, interrupt: &CancellationToken) -> Result<Exit, CliError> {
    let jobs = args.parse_selection()?.build_jobs().map_err(CliError::bad_input)?;
    let exit_policy = ExitPolicy::new(args.outputs.clone(), args.strict, args.list_inputs(&jobs))?;
    let config = args.load.build_config(&jobs).map_err(CliError::bad_input)?;
    open_files::raise_limit(FILES_PER_WORKER * BenchmarkConfig::MAX_WORKER_COUNT);
    let progress = Progress::new("claims");
    if args.dialects.iter().flatten().any(|name| name.trim().eq_ignore_ascii_case("h2")) {
        progress.log("H2 is not run: SQLite, which is also embedded, replaces it and is reported as `sqlite`");
    }
    let mut report =
        ClaimsReport::new(argument_redaction::format_current_command(), SystemTime::now(), (&config).into());
    let runner = JobRunner { config, accept_eula: args.accept_eula, progress, interrupt };
    // One server at a time, so that none competes with another that is being timed.
    for job in &jobs {
        let (server, results) = runner.run_job(job).await;
        report.add_server(server, results);
    }
    runner.progress.finish();
    report.is_interrupted = interrupt.is_cancelled();
    exit_policy.write_report(Report::Claims(report))
}

impl Args {
    fn list_inputs(&self, jobs: &[Job]) -> Vec<Input> {
        let mut inputs: Vec<_> = self.strategy_files.iter().map(|path| Input::new("the strategy file", path)).collect();
        let strategies = jobs.iter().flat_map(|job| &job.strategies);
        inputs.extend(
            strategies.filter_map(|strategy| Some(Input::new("the schema file", strategy.schema_path.as_ref()?))),
        );
        for database in self.urls.iter().filter_map(|url| Database::from_url(url).ok()) {
            // The label has the file's path, decoded and without the URL's options.
            if let Some(path) = database.to_string().strip_prefix("sqlite:") {
                inputs.extend(SQLITE_SUFFIXES.map(|suffix| Input::new("the database file", format!("{path}{suffix}"))));
            }
        }
        inputs
    }

    fn parse_selection(&self) -> Result<SelectionArgs, CliError> {
        if !self.positional_arguments.is_empty() {
            return Err(CliError::bad_input(
                "unexpected positional argument (not shown, as it may contain a password): a URL follows `--url`, \
                 a file follows `--strategy-file`, a list has commas and no spaces, and a value with spaces needs quotes",
            ));
        }
        let parse_database =
            |url: &String| Database::from_url(url).map_err(|error| CliError::bad_input(format!("--url: {error}")));
        let load_strategy = |path: &PathBuf| {
            let validate = |file, text: &str| {
                let read_schema =
                    |path: &Path| input::read_text_up_to(path, MAX_SCHEMA_BYTES).map_err(|error| error.to_string());
                let strategy = Strategy::from_file(&path.to_string_lossy(), text, file, &read_schema);
                strategy.map_err(|error| input::ValidationError::new(error.message).with_span(error.span))
            };
            input::load_toml(path, validate).map_err(CliError::bad_file)
        };
        Ok(SelectionArgs {
            dialects: self.dialects.clone(),
            databases: self.urls.iter().map(parse_database).collect::<Result<_, _>>()?,
            strategies: self.strategies.clone(),
            user_strategies: self.strategy_files.iter().map(load_strategy).collect::<Result<_, _>>()?,
        })
    }
}
