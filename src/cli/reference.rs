//! `hookproof reference`

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hookproof_reference::{
    AddressGuard, AllowedHost, DatabaseLocation, Engine, EngineError, Policy, RootCertificates, Settings, StoreError,
};
use tokio_util::sync::CancellationToken;

use super::exit::{CliError, Exit};
use super::flags;
use crate::progress::Progress;
use crate::{input, open_files};

#[derive(clap::Args)]
pub struct Args {
    /// A built-in policy, or a policy file
    #[arg(long, value_name = "NAME|FILE", default_value = "recommended")]
    policy: String,
    /// The address of the engine's REST API
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = flags::parse_address)]
    listen: SocketAddr,
    /// The engine's database: a SQLite file, which is created if it does not exist, or a postgres:// URL
    #[arg(long, value_name = "FILE|URL", default_value = "hookproof-reference.db")]
    db: PathBuf,
    /// The maximum number of requests per minute to one subscription, evenly spaced; 0 for no limit
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = flags::numbers::parse_integer::<u32, { u32::MAX as u64 }>)]
    rate_limit: u32,
    /// Trust the certificate authorities in this PEM file instead of the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<String>,
    /// Send nothing to loopback, private, link-local and other special-purpose addresses
    #[arg(long)]
    block_private_addresses: bool,
    /// Exempt this host name, IP address, CIDR range or URL's host from --block-private-addresses; repeatable
    #[arg(long, value_name = "HOST", requires = "block_private_addresses")]
    allow_host: Vec<String>,
    /// Speak only HTTP/2, also without TLS; by default it is negotiated under TLS
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true")]
    http2_prior_knowledge: bool,
    /// How long attempts in flight may run after SIGINT or SIGTERM
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = hookproof_checks::time::parse_duration)]
    drain_timeout: Duration,
    /// Declare that no other process uses the database, so that a restart need not wait for leases to expire
    #[arg(long)]
    single_replica: bool,
}

pub async fn run(args: Args, interrupt: &CancellationToken) -> Result<Exit, CliError> {
    let policy = load_policy(&args.policy)?;
    // A target file cannot omit an argument, so an empty value means none.
    let root_certificates =
        args.ca_file.as_deref().filter(|file| !file.is_empty()).map(load_root_certificates).transpose()?;
    // Not a clap value parser, whose error would print the password of a URL.
    let allowlist: Result<Vec<AllowedHost>, _> = args.allow_host.iter().map(|host| host.parse()).collect();
    let allowlist = allowlist.map_err(|error| CliError::bad_input(format!("--allow-host: {error}")))?;
    let settings = Settings {
        rate_limit: NonZeroU32::new(args.rate_limit),
        root_certificates,
        address_guard: args.block_private_addresses.then(|| AddressGuard::new(allowlist)),
        http2_prior_knowledge: args.http2_prior_knowledge,
        drain_timeout: args.drain_timeout,
        is_single_replica: args.single_replica,
    };
    // Not a clap value parser, whose error would print the password.
    let location = DatabaseLocation::parse(&args.db).map_err(|error| CliError::bad_input(format!("--db: {error}")))?;
    open_files::raise_limit(Engine::MAX_IN_FLIGHT);
    let engine = Engine::bind(policy, settings, args.listen, location).await.map_err(|error| match error {
        EngineError::Open { cause: StoreError::Foreign | StoreError::ForeignTables, .. } => {
            CliError::bad_input(format!("{error}; choose another --db"))
        }
        _ => CliError::could_not_run(error),
    })?;
    Progress::new("reference").log(&format!("listening on http://{}", engine.local_addr()));
    engine.serve(interrupt.cancelled()).await.map_err(CliError::could_not_run)?;
    Ok(Exit::Success)
}

/// Loads the built-in policy with this name, or else the file at this path.
pub fn load_policy(name_or_path: &str) -> Result<Policy, CliError> {
    let path = Path::new(name_or_path);
    match Policy::from_built_in(name_or_path) {
        Some(policy) => Ok(policy),
        None if matches!(path.try_exists(), Ok(false)) => Err(CliError::bad_input(format!(
            "no policy or file is named {name_or_path:?}; the built-in policies are {}",
            Policy::BUILT_IN.join(", ")
        ))),
        None => input::load_toml(path, |policy, _| Ok(policy)).map_err(CliError::bad_file),
    }
}

fn load_root_certificates(file: &str) -> Result<RootCertificates, CliError> {
    let pem = input::read_text(Path::new(file))
        .map_err(|error| CliError::bad_input(format!("cannot read --ca-file {file:?}: {error}")))?;
    RootCertificates::from_pem(&pem).ok_or_else(|| CliError::bad_input(format!("{file:?} contains no PEM certificate")))
}
