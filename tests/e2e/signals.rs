//! A run that is interrupted, or whose producer dies, still reports and leaves nothing behind.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{ConformOutput, TestDirectory};

/// Starts a run whose engine leaves its process id in a file, and returns once probes are under way.
fn start_conform() -> (TestDirectory, Child, Pid) {
    start_command("conform", "retries-on-5xx")
}

/// Starts `line`, and returns once stderr contains `progress_text`.
fn start_command(line: &str, progress_text: &str) -> (TestDirectory, Child, Pid) {
    let start = r#"run = ["sh", "-c", "echo $$ > pid; exec \"$@\"", "sh", "{{self}}""#;
    let directory = TestDirectory::new()
        .with_file("t.toml", hookproof::producer::presets::REFERENCE.replace(r#"run = ["{{self}}""#, start));
    std::fs::create_dir(directory.get_path("tmp")).unwrap();
    let mut command = directory.build_command(&format!("{line} --target t.toml --json run.json --junit run.xml"));
    let mut child =
        command.env("TMPDIR", directory.get_path("tmp")).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let progress = BufReader::new(child.stderr.take().unwrap());
    let mut lines = progress.lines();
    assert!(lines.any(|line| line.unwrap().contains(progress_text)));
    let engine_pid = Pid::from_raw(directory.read_text("pid").trim().parse().unwrap());
    (directory, child, engine_pid)
}

fn wait_for_report(directory: &TestDirectory, child: Child, engine_pid: Pid) -> ConformOutput {
    let output = child.wait_with_output().unwrap().into();
    assert!(kill(engine_pid, None).is_err(), "the engine is still running");
    assert_eq!(std::fs::read_dir(directory.get_path("tmp")).unwrap().count(), 0);
    let run = ConformOutput { json: serde_json::from_str(&directory.read_text("run.json")).unwrap(), output };
    let outcomes = run.get_outcomes();
    assert_eq!(
        (outcomes["retries-on-5xx"], outcomes["gives-up-eventually"]),
        ("pass", "inconclusive"),
        "{:?}",
        run.output
    );
    assert!(outcomes.values().all(|outcome| *outcome != "fail"), "{:?}", run.output);
    run
}

#[test]
fn interrupted_run_writes_a_partial_report() {
    for signal in [Signal::SIGINT, Signal::SIGTERM] {
        let (directory, child, engine_pid) = start_conform();
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        assert_eq!(wait_for_report(&directory, child, engine_pid).output.code, Some(130));
        assert!(directory.read_text("run.xml").contains("<error"));
        directory.run("conform --target reference --baseline run.json").assert_stderr_contains(2, &["cut short"]);
    }
}

#[test]
fn producer_exit_causes_no_finding() {
    let (directory, child, engine_pid) = start_conform();
    kill(engine_pid, Signal::SIGKILL).unwrap();
    let run = wait_for_report(&directory, child, engine_pid);
    run.output.assert_stdout_contains(3, &["process ended"]);
    assert!(directory.read_text("run.xml").contains("the producer ended before the run did"));
}

#[test]
fn soak_whose_producer_died_reports_no_loss_and_exits_3() {
    let (directory, mut child, engine_pid) = start_command("soak --events 100000 --rate 100", "sending");
    std::thread::sleep(Duration::from_millis(300));
    kill(engine_pid, Signal::SIGKILL).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(3));
    assert_eq!(directory.read_json("run.json")["lost"], 0);
    assert!(directory.read_text("run.xml").contains("the producer ended before the run did"));
    assert_eq!(std::fs::read_dir(directory.get_path("tmp")).unwrap().count(), 0);
}

#[test]
fn a_second_interrupt_ends_a_command_that_is_stuck_on_a_pipe() {
    let directory = TestDirectory::new();
    assert!(Command::new("mkfifo").arg(directory.get_path("t.toml")).status().unwrap().success());
    let mut child =
        directory.build_command("conform --target t.toml --junit run.xml").stderr(Stdio::piped()).spawn().unwrap();
    // Opens once the command is reading.
    let _writer = std::fs::File::create(directory.get_path("t.toml")).unwrap();
    let (pid, mut stderr_lines) =
        (Pid::from_raw(child.id() as i32), BufReader::new(child.stderr.take().unwrap()).lines());
    kill(pid, Signal::SIGINT).unwrap();
    assert!(stderr_lines.any(|line| line.unwrap().contains("interrupt again")));
    kill(pid, Signal::SIGINT).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    assert!(directory.read_text("run.xml").contains("aborted by a second signal"));
}

#[test]
fn sighup_is_ignored_under_nohup() {
    let directory = TestDirectory::new();
    let mut nohup = Command::new("nohup");
    nohup
        .arg(env!("CARGO_BIN_EXE_hookproof"))
        .args("soak --target reference --events 20 --rate 50 --fault-rate 0".split(' '));
    nohup.current_dir(directory.get_path("")).env_remove("GITHUB_ACTIONS").stdin(Stdio::null());
    let mut child = nohup.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(child.stderr.take().unwrap()).lines().any(|line| line.unwrap().contains("sending")));
    kill(Pid::from_raw(child.id() as i32), Signal::SIGHUP).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(0));
}
