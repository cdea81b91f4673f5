//! Measures the error of recorded retry intervals. This program is also the sender, whose delays are known.

use std::error::Error;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::time::Duration;

use hookproof::report::{Report, load};

const RETRY_COUNT: u64 = 600;
const TIMEOUT: Duration = Duration::from_secs(2);

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    if let [_, role, url] = &std::env::args().collect::<Vec<_>>()[..]
        && role == "send"
    {
        return send_with_retries(&url.parse()?);
    }
    print_percentiles("idle", measure_errors("--checks=gives-up-eventually")?);
    let mut concurrent_run = build_conform_command().args(["--target=reference", "--suite=all"]).spawn()?;
    let errors_under_load = measure_errors("--suite=all");
    concurrent_run.wait()?;
    print_percentiles("within a full suite, and beside another", errors_under_load?);
    Ok(())
}

/// From 20 to 80 ms, with no common divisor that could align with a timer tick.
fn get_retry_delay(retry: u64) -> Duration {
    Duration::from_micros(20_000 + retry * 7_919 % 60_000)
}

fn send_with_retries(url: &url::Url) -> Result<()> {
    let request = format!("POST {} HTTP/1.1\r\nHost: {}\r\nContent-Length: 2\r\n\r\n{{}}", url.path(), url.authority());
    let attempt = || -> Result<bool> {
        let mut socket = TcpStream::connect(url.authority())?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.write_all(request.as_bytes())?;
        let mut status = String::new();
        BufReader::new(socket).read_line(&mut status)?;
        Ok(status.starts_with("HTTP/1.1 2"))
    };
    for retry in 0..=RETRY_COUNT {
        if attempt().unwrap_or(false) {
            return Ok(());
        }
        std::thread::sleep(get_retry_delay(retry));
    }
    Err("gave up".into())
}

fn build_conform_command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hookproof"));
    command.arg("conform").stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// The difference between each recorded retry interval and the sender's delay, in ascending order.
/// The sender's own lateness counts as error too.
fn measure_errors(selection: &str) -> Result<Vec<Duration>> {
    let file = tempfile::NamedTempFile::new()?;
    let mut command = build_conform_command();
    command.args([selection, "--json"]).arg(file.path()).arg("--").arg(std::env::current_exe()?);
    command.args(["send", "{{url}}"]).status()?;
    let Report::Conform(run) = load::load_report(file.path())? else { return Err("not a conform report".into()) };
    let endless_deliveries = run.history.deliveries.iter().filter(|delivery| delivery.scenario.script.is_endless());
    let intervals = endless_deliveries.flat_map(|delivery| delivery.get_retry_intervals().into_iter().zip(0..));
    let mut errors: Vec<_> = intervals.map(|(interval, retry)| interval.abs_diff(get_retry_delay(retry))).collect();
    assert!(errors.len() as u64 >= RETRY_COUNT, "only {} gaps were measured", errors.len());
    errors.sort();
    Ok(errors)
}

fn print_percentiles(setting: &str, errors: Vec<Duration>) {
    let get_percentile = |percent| errors[(errors.len() - 1) * percent / 100];
    let (count, median, p99, max) = (errors.len(), get_percentile(50), get_percentile(99), get_percentile(100));
    println!("gaps: {setting}: of {count}, median {median:.2?}, p99 {p99:.2?} (goal: 5ms), worst {max:.2?}");
}
