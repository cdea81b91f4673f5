//! Compares `listen --quiet`, which identifies the event of every request, with nginx returning a constant 200.
//! The server runs on one core, and wrk on another. Linux only.

#[path = "support/memory.rs"]
mod memory;

use std::error::Error;
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

const ROUND_COUNT: usize = 3;
const ROUND_SECONDS: usize = 3;
const CONNECTION_COUNT: usize = 32;
const HELD_CONNECTION_COUNT: usize = 5_000;
const CASES: [Case; 4] = [
    Case { name: "1 KB", body_bytes: 1 << 10, has_event_ids: true, is_tls: false },
    Case { name: "1 KB under TLS", body_bytes: 1 << 10, has_event_ids: true, is_tls: true },
    Case { name: "1 KB without an id", body_bytes: 1 << 10, has_event_ids: false, is_tls: false },
    Case { name: "1 MB without an id", body_bytes: 1 << 20, has_event_ids: false, is_tls: false },
];

/// Gives each request a new `webhook-id`. The request is formatted once, so that wrk is not the bottleneck.
const EVENT_ID_SCRIPT: &str = "
    local prefix, suffix
    local event_number = 0
    function init()
        wrk.headers['webhook-id'] = 'EVENT_ID'
        prefix, suffix = wrk.format():match('^(.-)EVENT_ID(.*)$')
    end
    function request()
        event_number = event_number + 1
        return prefix .. event_number .. suffix
    end";

type BenchResult<T> = Result<T, Box<dyn Error>>;

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    body_bytes: usize,
    /// If true, each request is a new event. If false, `listen` must hash each body to identify its event.
    has_event_ids: bool,
    is_tls: bool,
}

fn main() -> BenchResult<()> {
    let directory = tempfile::tempdir()?;
    let directory = directory.path();
    let certificate = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    std::fs::write(directory.join("cert.pem"), certificate.cert.pem())?;
    std::fs::write(directory.join("key.pem"), certificate.signing_key.serialize_pem())?;

    for case in CASES {
        let (nginx, hookproof) =
            (Server::start_nginx(directory, case)?, Server::start_hookproof(directory, case, "200")?);
        let rounds = (0..ROUND_COUNT)
            .map(|_| Ok((hookproof.measure_rate(directory, case)?, nginx.measure_rate(directory, case)?)));
        let mut rounds = rounds.collect::<BenchResult<Vec<_>>>()?;
        rounds.sort_by(|a, b| (a.0 / a.1).total_cmp(&(b.0 / b.1)));
        let (rate, nginx_rate) = rounds[ROUND_COUNT / 2];
        let (name, ratio, peak) = (case.name, rate / nginx_rate, hookproof.get_peak_megabytes()?);
        println!("{name}: {ratio:.2}x nginx ({rate:.0} and {nginx_rate:.0} requests/s), {peak:.0} MB");
    }

    let server = Server::start_hookproof(directory, CASES[0], "hang")?;
    let load = server.build_load_command(directory, CASES[0], HELD_CONNECTION_COUNT)?.stdout(Stdio::null()).spawn()?;
    let held_count = server.count_peak_sockets(load)?;
    println!(
        "{held_count} of {HELD_CONNECTION_COUNT} connections held in a hang: {:.0} MB",
        server.get_peak_megabytes()?
    );
    Ok(())
}

struct Server {
    process: Child,
    port: u16,
}

impl Server {
    fn start_hookproof(directory: &Path, case: Case, script: &str) -> BenchResult<Self> {
        let port = hookproof_os::ReservedPort::reserve()?.number();
        let mut command = build_pinned_command(0, env!("CARGO_BIN_EXE_hookproof"));
        command.args(["listen", "--quiet", "--script", script, "--listen", &port.to_string()]).stderr(Stdio::null());
        if case.is_tls {
            command.args(["--tls-cert", "cert.pem", "--tls-key", "key.pem"]);
        }
        Self::start(command.current_dir(directory), port)
    }

    fn start_nginx(directory: &Path, case: Case) -> BenchResult<Self> {
        let (port, ssl) = (hookproof_os::ReservedPort::reserve()?.number(), if case.is_tls { "ssl" } else { "" });
        let temp_paths =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path tmp;"));
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{ access_log off; keepalive_requests 1000000000; client_max_body_size 16m; {}
               ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.3;
               server {{ listen 127.0.0.1:{port} {ssl}; default_type application/json; return 200 '{{}}'; }} }}",
            temp_paths.concat()
        );
        std::fs::write(directory.join("nginx.conf"), config)?;
        Self::start(
            build_pinned_command(0, "nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(directory),
            port,
        )
    }

    fn start(command: &mut Command, port: u16) -> BenchResult<Self> {
        let mut server = Self { process: command.stdout(Stdio::null()).spawn()?, port };
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            if let Some(status) = server.process.try_wait()? {
                return Err(format!("{command:?} ended with {status}").into());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(server)
    }

    fn build_load_command(&self, directory: &Path, case: Case, connection_count: usize) -> BenchResult<Command> {
        let script = directory.join("post.lua");
        let id_script = if case.has_event_ids { EVENT_ID_SCRIPT } else { "" };
        let source = format!("wrk.method = 'POST'; wrk.body = string.rep('x', {}){id_script}", case.body_bytes);
        std::fs::write(&script, source)?;
        let url = format!("{}://127.0.0.1:{}/hook", if case.is_tls { "https" } else { "http" }, self.port);
        let mut wrk = build_pinned_command(1, "prlimit");
        wrk.arg(format!("--nofile={}:", connection_count + 100));
        wrk.args(["wrk", "-t1", &format!("-c{connection_count}"), &format!("-d{ROUND_SECONDS}s"), &url, "-s"])
            .arg(script);
        Ok(wrk)
    }

    /// Returns the responses per second.
    fn measure_rate(&self, directory: &Path, case: Case) -> BenchResult<f64> {
        let output = self.build_load_command(directory, case, CONNECTION_COUNT)?.stderr(Stdio::inherit()).output()?;
        let stdout = String::from_utf8(output.stdout)?;
        let is_clean = !stdout.contains("Non-2xx") && !stdout.contains("Socket errors");
        Ok(parse_number_after(&stdout, "Requests/sec:").filter(|_| is_clean).ok_or(format!("wrk failed: {stdout}"))?)
    }

    /// Returns the peak file descriptor count during `load`, minus the count after it.
    fn count_peak_sockets(&self, mut load: Child) -> BenchResult<usize> {
        let mut counts = Vec::new();
        let mut is_finished = false;
        while !is_finished {
            is_finished = load.try_wait()?.is_some();
            std::thread::sleep(Duration::from_millis(500));
            counts.push(std::fs::read_dir(format!("/proc/{}/fd", self.process.id()))?.count());
        }
        Ok(counts.iter().max().unwrap_or(&0) - counts.last().unwrap_or(&0))
    }

    fn get_peak_megabytes(&self) -> BenchResult<u64> {
        Ok(memory::read_peak_megabytes(self.process.id()).ok_or("no peak memory")?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

fn build_pinned_command(core: usize, program: &str) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", &core.to_string(), program]);
    command
}

fn parse_number_after(text: &str, label: &str) -> Option<f64> {
    text.split_once(label)?.1.split_whitespace().next()?.parse().ok()
}
