//! `hookproof listen`

use std::net::SocketAddr;

use hookproof_checks::request::Selector;
use hookproof_checks::scenario::Script;
use tokio_util::sync::CancellationToken;

use super::exit::{CliError, Exit};
use super::flags::{self, EndpointFlags};
use crate::clock::Clock;
use crate::listen::{self, Settings};
use crate::progress::Progress;

#[derive(clap::Args)]
pub struct Args {
    /// The address to receive on
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9000", value_parser = flags::parse_address)]
    listen: SocketAddr,
    /// The responses to each event's attempts; the last repeats. A word is a status, 429+3s (with Retry-After),
    /// slow+2s,
    /// reset, reset-after-status, close, truncate, stall, hang, or another from docs/listen.md
    #[arg(long, value_name = "WORD,WORD", default_value = "200")]
    script: Script,
    /// The sender's signing secret, to verify signatures with
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    secret: Option<String>,
    /// The endpoint id that Standard Webhooks' v2a signatures cover, where --secret is a public key
    #[arg(long, value_name = "TEXT", requires = "secret")]
    endpoint_id: Option<String>,
    /// The location of the event id in a request [default: a common id header or the CloudEvent id, else the path and body]
    #[arg(long, value_name = "header:NAME|JSONPATH", value_parser = |text: &str| Selector::try_from(text.to_owned()))]
    event_id: Option<Selector>,
    /// Print only the summary
    #[arg(short, long)]
    quiet: bool,
    /// Print each line as a JSON object, in place of the text
    #[arg(long, value_name = "-", num_args = 0..=1, default_missing_value = "-", value_parser = parse_stdout)]
    json: Option<()>,
    #[command(flatten)]
    endpoint_flags: EndpointFlags,
}

/// Accepts `--json -`, which is how the other commands write JSON to stdout.
fn parse_stdout(text: &str) -> Result<(), &'static str> {
    (text == "-").then_some(()).ok_or("`listen` prints JSON lines only to stdout: use `--json > FILE`")
}

pub async fn run(args: Args, interrupt: &CancellationToken) -> Result<Exit, CliError> {
    let endpoint = args.endpoint_flags.build_endpoint_config()?;
    let (receiver, endpoint_info) =
        endpoint.bind_receiver(args.listen, Clock::start()).map_err(CliError::could_not_run)?;
    let progress = Progress::new("listen");
    let bind_note =
        endpoint.advertise.as_ref().map(|_| format!(" (bound to {})", receiver.local_addr())).unwrap_or_default();
    progress.log(&format!("listening on {}{bind_note}", endpoint_info.base_url));
    endpoint_info.ca_file.iter().for_each(|file| progress.log(&format!("senders must trust {}", file.display())));
    endpoint_info.warning.iter().for_each(|warning| progress.log(&format!("warning: {warning}")));
    progress.log(&format!("each event gets {}; Ctrl-C ends", args.script));
    progress.finish();

    let Args { script, secret, endpoint_id, event_id, quiet, json, .. } = args;
    let settings = Settings {
        script,
        secret,
        endpoint_id,
        event_id,
        is_quiet: quiet,
        is_json: json.is_some(),
        base_url: endpoint_info.base_url,
        is_advertised: endpoint.advertise.is_some(),
    };
    listen::run(receiver, settings, interrupt)
        .await
        .map_err(|error| CliError::could_not_run(format!("cannot write to stdout: {error}")))?;
    Ok(Exit::Success)
}
