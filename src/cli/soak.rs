//! `hookproof soak`

use std::num::NonZeroUsize;
use std::time::Duration;

use hookproof_checks::history::ProcessId;
use tokio_util::sync::CancellationToken;

use super::exit::{CliError, Exit};
use super::exit_policy::ExitPolicy;
use super::flags::numbers::{parse_count, parse_decimal, parse_integer};
use super::flags::{ProducerFlags, TargetFlags, parse_positive_duration};
use super::target_resolver;
use crate::input::suggest_name;
use crate::producer::{Routing, StopMode, Target};
use crate::progress::Progress;
use crate::report::{Outputs, Report};
use crate::soak::{
    self, FaultGenerator, MAX_EVENT_COUNT, MAX_PAYLOAD_BYTES, MAX_SUBSCRIPTION_COUNT, SoakOptions, SubscriptionLayout,
};

const EXAMPLES: &str = "Examples:
  hookproof soak --target reference --events 10000 --kills 3
  hookproof soak --target reference --events 10000 --subscriptions 500 --payload-size 64kB --ordered
  hookproof soak --target my-engine.toml --events 6000 --rate 100 --html soak.html
  hookproof soak --events 200 -- curl --fail --retry 4 --retry-all-errors -d '{}' '{{url}}'";
/// Half of the receiver's connection limit.
const MAX_CONCURRENCY: usize = 5_000;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    producer: ProducerFlags,
    /// The number of events that the producer must accept
    #[arg(long = "events", value_name = "N", value_parser = parse_count::<NonZeroUsize, MAX_EVENT_COUNT>)]
    event_count: NonZeroUsize,
    /// Events per second [default: as fast as the producer accepts them]
    #[arg(long, value_name = "N", value_parser = parse_rate)]
    rate: Option<f64>,
    /// Spread the events evenly over this many subscriptions, each with its own URL and topic
    #[arg(long = "subscriptions", value_name = "N", default_value = "1", value_parser = parse_count::<NonZeroUsize, MAX_SUBSCRIPTION_COUNT>)]
    subscription_count: NonZeroUsize,
    /// The size of each event's {{text}}, such as 512, 64kB or 1MiB, which is the maximum
    #[arg(long = "payload-size", value_name = "SIZE", value_parser = parse_payload_size)]
    payload_bytes: Option<usize>,
    /// Create ordered subscriptions, if ordering is an option of the target's, and count reordered events
    #[arg(long = "ordered")]
    is_ordered: bool,
    /// The probability that an event's first attempt fails, and then its second
    #[arg(long, value_name = "0..1", default_value = "0.1", value_parser = parse_fraction)]
    fault_rate: f64,
    /// The seed that assigns faults to events [default: random, and reported]
    #[arg(long, value_name = "N", value_parser = parse_integer::<u64, { u64::MAX }>)]
    seed: Option<u64>,
    /// Kill and restart the target's last process, or those of --kill-process, N times during the run
    #[arg(long = "kills", value_name = "N", default_value = "0", value_parser = parse_integer::<usize, { MAX_EVENT_COUNT as u64 }>)]
    kill_count: usize,
    /// The processes that each kill restarts, one after another, by their `name`
    #[arg(long = "kill-process", value_name = "NAME,NAME", value_delimiter = ',', requires = "kill_count")]
    killed_names: Vec<String>,
    /// The signal of a kill. After TERM, a process has 30s to exit
    #[arg(long, value_name = "KILL|TERM", default_value = "KILL", value_parser = parse_signal, requires = "kill_count")]
    signal: StopMode,
    /// Reset every connection to the target's [database] N times during the run
    #[arg(long = "resets", value_name = "N", default_value = "0", value_parser = parse_integer::<usize, { MAX_EVENT_COUNT as u64 }>)]
    reset_count: usize,
    /// Send this much later, with the probability --fault-rate, the 200 that acknowledges an event
    #[arg(long = "slow-response", value_name = "DURATION", value_parser = parse_positive_duration)]
    response_delay: Option<Duration>,
    /// The maximum number of concurrent triggers
    #[arg(long, value_name = "N", default_value = "64", value_parser = parse_count::<NonZeroUsize, MAX_CONCURRENCY>)]
    concurrency: NonZeroUsize,
    /// Exit 1 also for undecided and dead-lettered events, unnecessary duplicates, and an incomplete soak
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    target_flags: TargetFlags,
    #[command(flatten)]
    pub outputs: Outputs,
}

pub async fn run(args: Args, interrupt: &CancellationToken) -> Result<Exit, CliError> {
    let target = args.load_target()?;
    let progress = Progress::new(&target.name);
    let options = args.build_options(&target, &progress)?;
    let inputs = [args.producer.list_inputs(&target), args.target_flags.list_inputs()].concat();
    let exit_policy = ExitPolicy::new(args.outputs, args.strict, inputs)?;
    let report = soak::run(target_resolver::build_run_metadata(&target), target, options, &progress, interrupt).await;
    progress.finish();
    exit_policy.write_report(Report::Soak(report?))
}

impl Args {
    fn load_target(&self) -> Result<Target, CliError> {
        let mut vars = self.target_flags.list_variables();
        // The reference engine's rate limit exists for `conform`; in a soak it would be the bottleneck.
        if self.producer.is_reference() && vars.iter().all(|(key, _)| key != target_resolver::RATE_LIMIT_VARIABLE) {
            vars.push((target_resolver::RATE_LIMIT_VARIABLE.into(), "0".into()));
        }
        self.producer.load_target(&vars)
    }

    fn build_options(&self, target: &Target, progress: &Progress) -> Result<SoakOptions, CliError> {
        let event_count = self.event_count.get();
        let get_send_duration =
            |rate| Duration::try_from_secs_f64((event_count - 1) as f64 / rate).unwrap_or(Duration::MAX);
        let send_duration = self.rate.map_or(Duration::ZERO, get_send_duration);
        let max_time = self.target_flags.get_max_time(send_duration);
        if self.kill_count > 0 && !target.has_processes() {
            return Err(CliError::bad_input(
                "--kills needs a target with a `[[process]]`: hookproof kills only what it started",
            ));
        } else if self.reset_count > 0 && !target.has_database() {
            return Err(CliError::bad_input("--resets needs a target with a `[database]`"));
        } else if self.kill_count >= event_count {
            return Err(CliError::bad_input("--kills must be less than --events"));
        } else if self.reset_count >= event_count {
            return Err(CliError::bad_input("--resets must be less than --events"));
        } else if self
            .response_delay
            .is_some_and(|delay| target.guarantees.timeout.is_none_or(|timeout| delay > timeout.0 / 2))
        {
            return Err(CliError::bad_input(
                "--slow-response needs a `timeout` under `[promises]` of at least twice its value: a producer that \
                 times out is right to send the event again",
            ));
        } else if send_duration >= max_time {
            return Err(CliError::bad_input(
                "at this --rate the events outlast --max-time; raise --rate or --max-time, or lower --events",
            ));
        }
        self.validate_event_flags(target)?;
        Ok(SoakOptions {
            event_count,
            rate: self.rate,
            subscriptions: SubscriptionLayout {
                count: self.subscription_count,
                requests_ordering: self.is_ordered && target.has_optional_ordering(),
            },
            checks_order: guarantees_order(target) && (self.is_ordered || !target.has_optional_ordering()),
            payload_bytes: self.payload_bytes,
            faults: FaultGenerator {
                seed: self.seed.unwrap_or_else(|| fastrand::u32(..).into()),
                rate: self.fault_rate,
                response_delay: self.response_delay,
            },
            kill_count: self.kill_count,
            killed_processes: self.find_killed_processes(target)?,
            stop_mode: self.signal,
            reset_count: self.reset_count,
            concurrency: self.concurrency,
            session: self.target_flags.build_session_config(target, progress)?,
            max_time,
        })
    }

    /// Rejects a flag that would have no effect on `target`.
    fn validate_event_flags(&self, target: &Target) -> Result<(), CliError> {
        let message = if self.subscription_count.get() > 1 && target.get_routing() != Routing::Subscriptions {
            "--subscriptions needs a target with `[[subscribe]]`, whose trigger does not use {{url}}"
        } else if self.subscription_count > self.event_count {
            "--subscriptions must be at most --events"
        } else if self.payload_bytes.is_some() && target.classify_text_splice().is_none() {
            "--payload-size needs a trigger that uses {{text}}"
        } else if self.is_ordered && !guarantees_order(target) {
            "--ordered needs `ordered = true` under `[promises]`, and a trigger that does not use {{url}}"
        } else {
            return Ok(());
        };
        Err(CliError::bad_input(message))
    }

    fn find_killed_processes(&self, target: &Target) -> Result<Vec<ProcessId>, CliError> {
        let names = target.list_process_names();
        if self.killed_names.is_empty() {
            return Ok(Vec::from_iter(names.len().checked_sub(1).map(ProcessId)));
        }
        let find_process = |name: &str| {
            names.iter().position(|known| known == name).map(ProcessId).ok_or_else(|| {
                let hint = suggest_name(name, &Vec::from_iter(names.iter().map(String::as_str)), "processes");
                CliError::bad_input(format!("--kill-process: no `[[process]]` has the name {name:?}; {hint}"))
            })
        };
        self.killed_names.iter().map(|name| find_process(name.trim())).collect()
    }
}

/// With a URL for each event, no two events share an endpoint. A soak compares acknowledgements, which retries reorder.
fn guarantees_order(target: &Target) -> bool {
    target.guarantees.ordered && !target.guarantees.retries_may_reorder && target.get_routing() != Routing::UrlPerEvent
}

fn parse_payload_size(text: &str) -> Result<usize, String> {
    let text = text.trim().replace('_', "").to_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit_bytes = match text[number.len()..].trim_end_matches('b') {
        "" => 1.0,
        "k" => 1e3,
        "ki" => 1024.0,
        "m" => 1e6,
        "mi" => 1024.0 * 1024.0,
        _ => f64::NAN,
    };
    let size = parse_decimal(number)?.map(|number| (number * unit_bytes).round());
    size.filter(|size| (1.0..=MAX_PAYLOAD_BYTES as f64).contains(size))
        .map(|size| size as usize)
        .ok_or_else(|| "expected a size from 1 byte to 1MiB, in B, kB, KiB, MB or MiB".into())
}

fn parse_signal(text: &str) -> Result<StopMode, &'static str> {
    match text.trim().to_uppercase().trim_start_matches("SIG") {
        "KILL" | "9" => Ok(StopMode::Kill),
        "TERM" | "15" => Ok(StopMode::Terminate),
        _ => Err("expected KILL or TERM"),
    }
}

fn parse_rate(text: &str) -> Result<f64, String> {
    let rate = parse_decimal(text.trim().trim_end_matches("/s"))?;
    rate.filter(|rate| rate.is_finite() && *rate > 0.0)
        .ok_or_else(|| "expected a number of events per second, above 0".into())
}

fn parse_fraction(text: &str) -> Result<f64, String> {
    let number: f64 = text.trim().parse().map_err(|_| "expected a fraction from 0 to 1; write 10% as 0.1")?;
    hookproof_checks::history::Fraction::try_from(number).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn payload_size_has_decimal_and_binary_units() {
        for (text, expected) in [
            ("512", 512),
            ("64kB", 64_000),
            ("64,000", 64_000),
            (" 64 KiB", 65_536),
            ("0.5MB", 500_000),
            ("1MiB", 1 << 20),
        ] {
            assert_eq!(parse_payload_size(text), Ok(expected));
        }
        for text in ["", "0", "-1kB", "1048577", "1GB", "nan", "inf", "kB", "1é"] {
            assert!(parse_payload_size(text).is_err(), "{text}");
        }
    }
}
