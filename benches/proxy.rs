//! Compares pgbench's rate through the unarmed database proxy with its rate through PgBouncer.
//! Each of the two has one thread.

use std::error::Error;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use hookproof::proxy::{ClientId, Protocol, Proxy, Upstream};
use hookproof_claims::server::{DatabaseProduct, Server};
use hookproof_os::ReservedPort;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use url::Url;

const CLIENT_COUNT: usize = 8;
/// The count and the length in seconds of the rounds.
const ROUNDS: (usize, usize) = (7, 3);
/// Without `--bench`, as under `cargo test --benches`, it only shows that it runs.
const TEST_ROUNDS: (usize, usize) = (1, 1);

type BenchResult<T> = Result<T, Box<dyn Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> BenchResult<()> {
    let (round_count, round_seconds) = if std::env::args().any(|it| it == "--bench") { ROUNDS } else { TEST_ROUNDS };
    let server = Server::start_for_producer(DatabaseProduct::Postgresql, None).await?;
    let url = Url::parse(server.url())?;
    let server_port = url.port().ok_or("the server's URL has no port")?;
    run_pgbench(&url, server_port, &["--initialize"]).await?;

    let proxy =
        Proxy::start(Upstream { protocol: Protocol::Postgresql, address: format!("127.0.0.1:{server_port}") }, 1)?;
    let (directory, pgbouncer_port) = (tempfile::tempdir()?, ReservedPort::reserve()?);
    let _pgbouncer = start_pgbouncer(&url, server_port, pgbouncer_port.number(), directory.path()).await?;

    for mode in ["simple", "prepared"] {
        let mut rounds = Vec::new();
        for round_index in 0..round_count {
            let (ports, mut rates) = ([proxy.get_port(ClientId(0)), pgbouncer_port.number()], [0.0; 2]);
            for index in [round_index % 2, 1 - round_index % 2] {
                rates[index] = measure_rate(&url, ports[index], mode, round_seconds).await?;
            }
            rounds.push((rates[0] / rates[1], rates));
        }
        rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (ratio, [rate, pgbouncer_rate]) = rounds[round_count / 2];
        let (min_ratio, max_ratio) = (rounds[0].0, rounds[round_count - 1].0);
        println!(
            "{mode}: {ratio:.2}x PgBouncer, from {min_ratio:.2}x to {max_ratio:.2}x in {round_count} rounds \
             ({rate:.0} and {pgbouncer_rate:.0} transactions/s)"
        );
    }
    match proxy.count_undecoded_connections() {
        0 => Ok(()),
        count => Err(format!("the proxy forwarded {count} connections without decoding them").into()),
    }
}

/// In session mode, which does the least work for each statement.
async fn start_pgbouncer(url: &Url, server_port: u16, port: u16, directory: &Path) -> BenchResult<Child> {
    let (user, password) = (url.username(), url.password().unwrap_or_default());
    let config = format!(
        "[databases]\n* = host=127.0.0.1 port={server_port} user={user} password={password}\n[pgbouncer]\n\
         listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\npool_mode = session\n"
    );
    let path = directory.join("pgbouncer.ini");
    std::fs::write(&path, config)?;
    let mut command = Command::new(which::which("pgbouncer").unwrap_or_else(|_| "/usr/sbin/pgbouncer".into()));
    #[cfg(unix)]
    command.args(nix::unistd::geteuid().is_root().then_some("--user=nobody"));
    let mut process = command.arg(path).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    while TcpStream::connect(("127.0.0.1", port)).await.is_err() {
        if let Some(status) = process.try_wait()? {
            return Err(format!("PgBouncer ended with {status}").into());
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    Ok(process)
}

/// Returns the transactions per second.
async fn measure_rate(url: &Url, port: u16, mode: &str, seconds: usize) -> BenchResult<f64> {
    let (clients, duration) = (format!("--client={CLIENT_COUNT}"), format!("--time={seconds}"));
    let output =
        run_pgbench(url, port, &["--select-only", "--no-vacuum", "--protocol", mode, &clients, &duration]).await?;
    let rate = output.split_once("tps = ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    Ok(rate.ok_or(format!("pgbench printed no rate: {output}"))?)
}

async fn run_pgbench(url: &Url, port: u16, arguments: &[&str]) -> BenchResult<String> {
    let mut command = Command::new("pgbench");
    command.args(["--host=127.0.0.1", &format!("--port={port}"), "--username", url.username()]).args(arguments);
    command.arg(url.path().trim_start_matches('/')).env("PGPASSWORD", url.password().unwrap_or_default());
    let output = command.output().await?;
    if !output.status.success() {
        return Err(format!("pgbench failed: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}
