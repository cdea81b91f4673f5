//! `hookproof claims`, as its users run it.

use serde_json::Value;

use crate::harness::{CommandOutput, TestDirectory};

const SMALL_RUN_COMMAND: &str = "claims --json run.json --rows 100 --rounds 2";
/// Reads and then writes, with neither a lock nor a guard.
const RACY_STRATEGY: &str = r#"name = "racy"
dialect = "sqlite"
transaction = false
claim = [
  "SELECT id FROM {{table}} WHERE status = 'pending' AND next_retry_at <= {{now}} ORDER BY next_retry_at LIMIT {{batch}}",
  "UPDATE {{table}} SET status = 'claimed', claimed_by = {{worker}} WHERE id IN ({{ids}})",
]
"#;

fn run_claims(directory: &TestDirectory, arguments: &str) -> (CommandOutput, Vec<Value>) {
    let output = directory.run(&format!("{SMALL_RUN_COMMAND} {arguments}"));
    assert!(directory.get_path("run.json").exists(), "{output:?}");
    (output, read_results(directory))
}

fn read_results(directory: &TestDirectory) -> Vec<Value> {
    let json: Value = serde_json::from_str(&directory.read_text("run.json")).unwrap();
    assert_eq!((json["schema"].as_u64(), json["kind"].as_str()), (Some(1), Some("claims")));
    json["results"].as_array().unwrap().clone()
}

/// As `dialect strategy correct`.
fn format_verdicts(results: &[Value]) -> Vec<String> {
    let verdict = |result: &Value| format!("{} {} {}", result["dialect"], result["strategy"], result["correct"]);
    results.iter().map(|result| verdict(result).replace('"', "")).collect()
}

#[test]
fn default_run_needs_no_database_server() {
    let (output, results) = run_claims(&TestDirectory::new(), "");
    assert_eq!(
        format_verdicts(&results),
        ["sqlite cas true", "sqlite cas-batch true", "sqlite single-statement true"],
        "{output:?}"
    );
    assert!(results.iter().all(|result| result["claims_per_second"].as_f64().unwrap() > 0.0));
    assert!(output.code == Some(0) && output.stdout.contains("Recommendation"), "{output:?}");
}

#[test]
fn list_flags_run_every_combination() {
    let (output, results) =
        run_claims(&TestDirectory::new(), "--strategies 'Single Statement' --workers 3,2,2 --batch '5, 20'");
    let mut settings: Vec<_> =
        results.iter().map(|result| format!("{}x{}", result["workers"], result["batch"])).collect();
    settings.sort();
    assert_eq!(settings, ["2x20", "2x5", "3x20", "3x5"], "{output:?}");
}

#[test]
fn a_steady_round_is_sampled_at_each_backlog() {
    let directory = TestDirectory::new();
    let flags = "--workload steady --duration 400ms --backlog 50,5000 --hold-snapshot --rounds 1";
    let output = directory.run(&format!("claims --json run.json --strategies single-statement {flags}"));
    assert!(output.code == Some(0) && output.stdout.contains("over time"), "{output:?}");
    let results = read_results(&directory);
    assert_eq!(results.iter().map(|result| &result["backlog"]).collect::<Vec<_>>(), [50, 5000]);
    let get_sizes = |result: &Value| {
        let samples = result["timing"]["samples"].as_array().unwrap();
        samples.iter().map(|sample| sample["table_bytes"].as_u64().unwrap()).collect::<Vec<_>>()
    };
    let (small, large) = (get_sizes(&results[0]), get_sizes(&results[1]));
    // Under a snapshot the write-ahead log can only grow.
    assert!(small.len() == 20 && small.is_sorted() && large[0] > 5000 * 200, "{small:?} {large:?}");
}

#[test]
fn a_drain_round_ends_at_its_duration() {
    let directory = TestDirectory::new();
    let output = directory.run("claims --json run.json --strategies cas --rows 200000 --duration 100ms --rounds 1");
    let rate = read_results(&directory)[0]["claims_per_second"].as_f64();
    assert!(output.code == Some(0) && rate > Some(0.0) && output.stdout.contains("or 100ms"), "{output:?}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn latency_is_added_to_each_round_trip() {
    let flags = "--dialects postgresql --strategies skip-locked --workers 2 --latency 20ms";
    let (output, results) = run_claims(&TestDirectory::new(), flags);
    // BEGIN, two statements and COMMIT. The histogram has two significant digits.
    assert!(results[0]["timing"]["p50_ms"].as_f64() >= Some(79.0), "{output:?}");
}

#[test]
fn a_skipped_audit_is_shown_with_the_key_that_it_needs() {
    let (output, results) = run_claims(&TestDirectory::new(), "--strategies single-statement --out run.md");
    let heartbeat = serde_json::json!({"id": "heartbeat", "outcome": "skipped", "reason": "it needs `heartbeat`"});
    assert!(results[0]["audits"].as_array().unwrap().contains(&heartbeat), "{results:?}");
    assert!(output.stdout.contains("correct, 7 skipped"), "{output:?}");
}

#[test]
fn a_schema_file_is_read_beside_its_strategy_and_is_not_overwritten() {
    let strategy = "dialect = 'sqlite'\nschema_file = 'schema.sql'\nclaim = ['DELETE FROM jobs RETURNING id']";
    let schema = "\u{feff}CREATE TABLE jobs (id INTEGER);\r\n\r\nCREATE INDEX due ON jobs (run_at);\r\n";
    let directory = TestDirectory::new();
    std::fs::create_dir(directory.get_path("db")).unwrap();
    let directory = directory.with_file("db/ours.toml", strategy);
    let command = "claims --strategy-file db/ours.toml --strategies ours";
    directory.run(command).assert_stderr_contains(2, &["cannot read db/schema.sql"]);
    let directory = directory.with_file("db/schema.sql", schema);
    directory.run(command).assert_stderr_contains(2, &["run_at", "db/schema.sql:3"]);
    directory.run(&format!("{command} --out db/schema.sql")).assert_stderr_contains(2, &["the schema file"]);
}

#[test]
fn an_incorrect_strategy_fails_the_run_and_shows_no_speed() {
    let directory =
        TestDirectory::new().with_file("racy.toml", format!("\u{feff}{}", RACY_STRATEGY.replace('\n', "\r\n")));
    let (output, results) = run_claims(&directory, "--strategy-file racy.toml --dialects sqlite,sqlserver");
    assert_eq!(
        format_verdicts(&results)[..3],
        ["sqlite cas true", "sqlite racy false", "sqlserver cas null"],
        "{output:?}"
    );
    assert!(results[1]["claims_per_second"].is_null());
    assert!(output.code == Some(1) && output.stdout.contains("do not use `racy`"), "{output:?}");
}

#[test]
fn bad_sql_is_shown_at_its_line() {
    let directory = TestDirectory::new().with_file("bad.toml", RACY_STRATEGY.replace("SET status", "SET stattus"));
    let (output, _) = run_claims(&directory, "--strategy-file bad.toml --strategies racy");
    output.assert_stderr_contains(2, &["bad.toml", "6", "stattus"]);
}

#[test]
fn unavailable_dialect_does_not_stop_the_others() {
    let directory = TestDirectory::new();
    let (output, results) = run_claims(&directory, "--dialects sqlserver,H2 --strategies cas");
    assert_eq!(format_verdicts(&results), ["sqlite cas true", "sqlserver cas null"]);
    output.assert_stderr_contains(3, &["H2 is not run", "--accept-eula"]);
    assert_eq!(run_claims(&directory, "--dialects sqlserver --strict").0.code, Some(1));
}

#[test]
#[cfg(target_os = "linux")]
fn a_database_on_tmpfs_is_reported() {
    let (directory, tmpfs) = (TestDirectory::new(), tempfile::tempdir_in("/dev/shm").unwrap());
    for arguments in [String::new(), format!("--url sqlite:{}/app.db", tmpfs.path().display())] {
        let mut command =
            directory.build_command(&format!("{SMALL_RUN_COMMAND} --strategies single-statement {arguments}"));
        let output = CommandOutput::from(command.env("TMPDIR", tmpfs.path()).output().unwrap());
        assert!(output.code == Some(0) && output.stdout.contains("(tmpfs)"), "{output:?}");
    }
}

#[test]
fn a_tls_variable_that_would_have_no_effect_is_rejected() {
    let directory = TestDirectory::new();
    for (variable, value) in [("PGSSLMODE", "verify_full"), ("PGCHANNELBINDING", "require")] {
        // The missing strategy file keeps the run from connecting if the URL is accepted.
        let mut command = directory.build_command("claims --url postgres://u@127.0.0.1/db --strategy-file absent.toml");
        CommandOutput::from(command.env(variable, value).output().unwrap()).assert_stderr_contains(2, &[variable]);
    }
}

#[test]
fn invalid_arguments_are_rejected() {
    let directory = TestDirectory::new();
    for flag in ["--rows", "--workers", "--batch", "--rounds"] {
        for value in ["0", "-1", "1.5", "many", "99999999999", "''"] {
            directory
                .run(&format!("claims {flag} {value}"))
                .assert_stderr_contains(2, &[flag, "a whole number from 1 to"]);
        }
    }
    directory.run("claims --latency 2ms").assert_stderr_contains(2, &["SQLite is embedded"]);
    directory.run("claims --latency 2s").assert_stderr_contains(2, &["the limit is 250ms"]);
    directory.run("claims --backlog 10,000").assert_stderr_contains(2, &["a comma separates"]);
    directory.run("claims --workload steady --rows 9").assert_stderr_contains(2, &["`--duration`"]);
    directory.run("claims --strategies cas-bach").assert_stderr_contains(2, &["did you mean `cas-batch`?"]);
    directory.run("claims --strategy-file absent.toml").assert_stderr_contains(2, &["cannot read absent.toml"]);
}

#[track_caller]
fn assert_password_is_redacted(directory: &TestDirectory, arguments: &str, codes: &[i32]) {
    let output = directory.run(&format!("{SMALL_RUN_COMMAND} --out run.md --strategies cas {arguments}"));
    let files =
        ["run.json", "run.md"].map(|name| std::fs::read_to_string(directory.get_path(name)).unwrap_or_default());
    assert!(output.code.is_some_and(|code| codes.contains(&code)), "{arguments}: {output:?}");
    assert!(!format!("{output:?}{files:?}").contains("hush"), "{arguments}: {output:?}\n{files:?}");
}

#[test]
fn passwords_are_redacted_in_all_outputs() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, port) = listener.local_addr().map(|address| (address, address.port())).unwrap();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let directory = TestDirectory::new();
    for scheme in ["postgres", "mysql", "sqlserver"] {
        assert_password_is_redacted(&directory, &format!("--url {scheme}://u:hush@{address}/db"), &[3]);
        assert_password_is_redacted(&directory, &format!("--url '{scheme}://u@{address}/db?password=hush'"), &[2, 3]);
        assert_password_is_redacted(&directory, &format!("--url '{scheme}://u@{address}/db;password=hush'"), &[2, 3]);
        assert_password_is_redacted(&directory, &format!("--url {scheme}://u:hush@127.0.0.1:port/db"), &[2]);
    }
    assert_password_is_redacted(
        &directory,
        &format!("--url 'Server=127.0.0.1,{port};User Id=u;Password=hush'"),
        &[2, 3],
    );
    for misplaced in ["--url oracle://u:hush@", "postgres://u:hush@", "--dialects postgres://u:hush@"] {
        assert_password_is_redacted(&directory, &format!("{misplaced}{address}/db"), &[2]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and MariaDB"]
async fn each_url_is_reported_without_its_password() {
    use hookproof_claims::server::{DatabaseProduct, Server};
    for product in [DatabaseProduct::Postgresql, DatabaseProduct::Mariadb] {
        let (directory, server) = (TestDirectory::new(), Server::start_installed(product).await.unwrap());
        let password = url::Url::parse(server.url()).unwrap().password().unwrap().to_owned();
        let wrong_password_url = server.url().replace(&password, "hush");
        assert_password_is_redacted(
            &directory,
            &format!("--url '{}' --url '{wrong_password_url}'", server.url()),
            &[3],
        );
        let results = read_results(&directory);
        assert_eq!([&results[0]["correct"], &results[1]["correct"]], [&Value::Bool(true), &Value::Null]);
        assert!(results[0]["server"].as_str().unwrap().contains(&product.to_string()));
        assert!(!(directory.read_text("run.json") + &directory.read_text("run.md")).contains(&password));
    }
}

/// Only the GitHub workflow runs these.
mod containers {
    use hookproof_claims::Dialect;
    use hookproof_claims::server::Server;

    use super::*;

    fn assert_all_correct(server: &Server) {
        let (output, results) = run_claims(&TestDirectory::new(), &format!("--url '{}'", server.url()));
        assert!(output.code == Some(0) && results.len() >= 3, "{output:?}");
        assert!(results.iter().all(|result| result["correct"] == true), "{output:?}");
    }

    #[tokio::test]
    #[ignore = "needs a container engine"]
    async fn postgresql_and_mysql() {
        for dialect in [Dialect::Postgresql, Dialect::Mysql] {
            assert_all_correct(&Server::start_container(dialect, false).await.unwrap());
        }
    }

    #[tokio::test]
    #[ignore = "needs a container engine, and accepts SQL Server's licence"]
    async fn sql_server_with_and_without_snapshot_reads() {
        let server = Server::start_container(Dialect::Sqlserver, true).await.unwrap();
        for option in ["OFF", "ON"] {
            let change = format!("ALTER DATABASE CURRENT SET READ_COMMITTED_SNAPSHOT {option} WITH ROLLBACK IMMEDIATE");
            server.database().connect().await.unwrap().execute_script(&change).await.unwrap();
            assert_all_correct(&server);
        }
    }
}

#[cfg(unix)]
mod leftovers {
    use std::io::{BufRead, BufReader};
    use std::os::unix::fs::PermissionsExt;
    use std::process::Stdio;
    use std::time::{Duration, Instant};

    use nix::sys::signal::{Signal, kill};
    use nix::unistd::Pid;

    use super::*;

    /// Sends `signal` to a run in progress, and waits until its server and its files are removed.
    fn run_and_signal(dialect: &str, signal: Signal) -> (TestDirectory, CommandOutput) {
        let (directory, temp_directory) = (TestDirectory::new(), tempfile::tempdir().unwrap());
        std::fs::set_permissions(&temp_directory, PermissionsExt::from_mode(0o755)).unwrap();
        let mut command =
            directory.build_command(&format!("claims --json run.json --rounds 100 --dialects {dialect},sqlserver"));
        let mut child =
            command.env("TMPDIR", temp_directory.path()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        assert!(BufReader::new(child.stderr.take().unwrap()).lines().any(|line| line.unwrap().contains("auditing")));
        let entries = || std::fs::read_dir(&temp_directory).unwrap().map(|entry| entry.unwrap().path());
        let data =
            entries().filter_map(|server_directory| std::fs::read_dir(server_directory.join("data")).ok()).flatten();
        let pid_file = data
            .map(|entry| entry.unwrap().path())
            .find(|path| path.extension().is_some_and(|extension| extension == "pid"));
        let server = pid_file.map(|path| std::fs::read_to_string(path).unwrap().lines().next().unwrap().to_owned());
        assert!(entries().count() == 1 && server.is_some() == (dialect != "sqlite"));

        kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
        let output = child.wait_with_output().unwrap().into();
        let is_alive = |pid: &String| std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| !line.is_empty());
        let deadline = Instant::now() + Duration::from_secs(if signal == Signal::SIGKILL { 60 } else { 0 });
        while entries().next().is_some() || server.iter().any(is_alive) {
            assert!(Instant::now() < deadline, "{dialect} left something behind after {signal}");
            std::thread::sleep(Duration::from_millis(100));
        }
        (directory, output)
    }

    fn assert_cleanup_after_signals(dialect: &str) {
        let (directory, output) = run_and_signal(dialect, Signal::SIGINT);
        assert_eq!(output.code, Some(130), "{output:?}");
        let results = read_results(&directory);
        assert!(results.iter().all(|result| result["correct"] != false), "{output:?}");
        assert_eq!(results.last().unwrap()["error"]["kind"], "interrupted");
        run_and_signal(dialect, Signal::SIGKILL);
    }

    #[test]
    fn sqlite_files_are_removed_after_a_signal() {
        assert_cleanup_after_signals("sqlite");
    }

    #[test]
    #[ignore = "needs PostgreSQL and MySQL"]
    fn installed_servers_are_removed_after_a_signal() {
        assert_cleanup_after_signals("postgresql");
        assert_cleanup_after_signals("mysql");
    }

    #[test]
    fn the_scratch_files_of_a_killed_run_are_removed_and_those_of_a_live_run_are_not() {
        let directory = TestDirectory::new();
        let list_scratch_directories = || {
            let names = std::fs::read_dir(directory.get_path("")).unwrap().map(|entry| entry.unwrap().file_name());
            names
                .map(|name| name.into_string().unwrap())
                .filter(|name| name.starts_with("hookproof_"))
                .collect::<Vec<_>>()
        };
        let mut child =
            directory.build_command("claims --url sqlite:app.db --rounds 100").stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().contains("auditing")));
        kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGSTOP).unwrap();
        let names = list_scratch_directories();
        let arguments = format!("{SMALL_RUN_COMMAND} --url sqlite:app.db --strategies single-statement");
        let concurrent = directory.run(&arguments);
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!((concurrent.code, names.len(), &list_scratch_directories()), (Some(0), 1, &names));

        let output = directory.run(&arguments);
        assert!(output.code == Some(0) && directory.read_text("run.json").contains(&names[0]), "{output:?}");
        assert_eq!(list_scratch_directories(), [""; 0]);
    }

    #[test]
    fn a_missing_container_engine_is_reported() {
        let directory = TestDirectory::new();
        let mut command = directory.build_command("claims --dialects sqlserver --accept-eula");
        command.env("DOCKER_HOST", format!("unix://{}", directory.get_path("absent.sock").display()));
        CommandOutput::from(command.output().unwrap())
            .assert_stderr_contains(3, &["start Docker", "a container:", "absent.sock"]);
    }
}
