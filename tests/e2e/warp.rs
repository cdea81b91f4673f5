//! `--warp`, on small real producers whose schedule lasts 27 hours.

use std::process::{Command, Stdio};

use crate::harness::{ConformOutput, TestDirectory};

const PRODUCERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/producers/slow_schedule");
const SCHEDULE: [f64; 7] = [5.0, 300.0, 1800.0, 7200.0, 18_000.0, 36_000.0, 36_000.0];
const NO_JITTER: (&str, &str) = ("backoff-jitter", "warn");
const SEQUENCES: &str = "--checks backoff-shape,gives-up-eventually";

fn run_warped(runtime: &str, flags: &str) -> ConformOutput {
    TestDirectory::new().run_conform(&format!("--warp --target '{PRODUCERS}/{runtime}.toml' {flags}"))
}

/// Runs `clocks.py` in `directory`.
fn run_with_clock(directory: TestDirectory, clock_arguments: &str, flags: &str) -> ConformOutput {
    let command = format!("python3 -IS '{PRODUCERS}/clocks.py' '{{{{url}}}}' {clock_arguments}");
    let target = format!("[[trigger]]\ndelivers = true\nrun = {:?}", shlex::split(&command).unwrap());
    directory.with_file("t.toml", target).run_conform(&format!("--warp --target t.toml {SEQUENCES} {flags}"))
}

#[track_caller]
fn get_intervals(run: &ConformOutput) -> Vec<f64> {
    let shape = run.json["checks"].as_array().unwrap().iter().find(|check| check["id"] == "backoff-shape");
    serde_json::from_value(shape.unwrap()["gaps_seconds"].clone()).unwrap_or_else(|_| panic!("{:?}", run.output))
}

/// Each interval must be within the reported error, apart from the real time that a busy machine adds.
#[track_caller]
fn assert_intervals(run: &ConformOutput, expected: &[f64]) {
    let (intervals, error) = (get_intervals(run), run.json["history"]["warp"]["error"].as_f64().unwrap());
    let is_within_error =
        |(actual, expected): (&f64, &f64)| (-1.5..=actual * error + 3.0).contains(&(actual - expected));
    let is_correct = intervals.len() == expected.len() && intervals.iter().zip(expected).all(is_within_error);
    assert!(is_correct && error < 0.05, "{intervals:?} with an error of {error}: {:?}", run.output);
}

#[track_caller]
fn assert_inconclusive(run: &ConformOutput, expected_reason: &str) {
    assert_warp_failure(run, expected_reason);
    assert!(run.get_outcomes().values().all(|outcome| *outcome == "inconclusive"), "{:?}", run.output);
}

fn read_real_time() -> String {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64().to_string()
}

#[track_caller]
fn assert_schedule(run: &ConformOutput) {
    let intervals = get_intervals(run);
    // A poller may add a whole tick, and a busy machine as much again.
    let is_near = |(interval, expected): (&f64, f64)| (interval - expected).abs() <= (expected * 0.02).max(2.0);
    assert!(
        intervals.len() == SCHEDULE.len() && intervals.iter().zip(SCHEDULE).all(is_near),
        "{intervals:?}: {:?}",
        run.output
    );
}

#[track_caller]
fn assert_core_suite_verdicts(runtime: &str, flags: &str) {
    let run = run_warped(runtime, flags);
    let unsigned = [
        ("signature-present", "fail"),
        ("signature-verifies", "not-applicable"),
        ("replay-protection", "not-applicable"),
        ("cloudevents-structure", "not-applicable"),
        ("idempotency-key", "fail"),
    ];
    run.assert_passes_except(&[if runtime == "rust" { &unsigned[..] } else { &[] }, &[NO_JITTER]].concat());
    assert_eq!(run.get_outcomes().len(), 15);
    assert_schedule(&run);
}

/// Nothing may fail, and what was left undecided names the cause.
#[track_caller]
fn assert_warp_failure(run: &ConformOutput, expected_reason: &str) {
    let checks = run.json["checks"].as_array().unwrap();
    let last = checks.iter().find(|check| check["id"] == "gives-up-eventually").unwrap();
    assert!(
        last["outcome"] == "inconclusive" && last["summary"].as_str().unwrap().contains(expected_reason),
        "{:?}",
        run.output
    );
    assert!(checks.iter().all(|check| check["outcome"] != "fail"), "{:?}", run.output);
}

#[test]
fn the_reference_policies_keep_their_verdicts() {
    TestDirectory::new().run_conform("--warp --target reference").assert_passes_except(&[]);
    let differences = [("replay-protection", "fail"), ("honours-retry-after", "fail"), NO_JITTER];
    TestDirectory::new().run_conform("--warp --target reference:mimic").assert_passes_except(&differences);
    let fanout = TestDirectory::new().run_conform("--warp --target reference:fanout");
    assert!(fanout.get_outcomes().values().all(|outcome| *outcome != "inconclusive"), "{:?}", fanout.output);
}

#[test]
fn warp_without_a_process_is_rejected() {
    let directory = TestDirectory::new()
        .with_file("t.toml", "[[trigger]]\npost = 'http://127.0.0.1:1/'\nbody = '{{url}} {{marker}}'");
    directory.run("conform --warp --target t.toml").assert_stderr_contains(2, &["nothing to supervise"]);
}

#[test]
fn a_refused_ptrace_is_explained() {
    // A process that is being traced can't be traced again.
    let output = TestDirectory::new()
        .run("conform --warp --patience 5s -- '{{self}}' conform --warp --target reference --secret '{{url}}'");
    output.assert_stderr_contains(3, &["exited with code 2", "SYS_PTRACE"]);
}

#[test]
fn nothing_that_is_supervised_outlives_hookproof() {
    // It leaves its process group, so only the tracer's death can end it.
    let script = "setsid sh -c 'echo $$ > pid.new; mv pid.new pid; while :; do :; done' # {{url}}";
    let directory = TestDirectory::new()
        .with_file("t.toml", format!("[[trigger]]\nrun = ['sh', '-c', {script:?}]\ndelivers = true"));
    let mut hookproof =
        directory.build_command("conform --warp --target t.toml").stderr(Stdio::null()).spawn().unwrap();
    let wait_until = |condition: &dyn Fn() -> bool| {
        (0..1_000).any(|_| {
            std::thread::sleep(std::time::Duration::from_millis(20));
            condition()
        })
    };
    assert!(wait_until(&|| directory.get_path("pid").exists()));
    hookproof.kill().and_then(|()| hookproof.wait()).unwrap();
    let stat = format!("/proc/{}/stat", directory.read_text("pid").trim());
    assert!(wait_until(&|| std::fs::read_to_string(&stat).ok().is_none_or(|stat| stat.contains(") Z"))));
}

#[test]
#[ignore = "needs Python"]
fn workflow_that_fails_under_the_warp_is_repeated() {
    let directory =
        TestDirectory::new().with_file("policy.toml", "extends = 'recommended'\ndefects = ['never-reclaims']");
    // The engine never polls, and a FAIL is repeated only if some tick was stretched.
    let poller = "[[process]]\nrun = ['python3', '-ISc', '''import time\nwhile True: time.sleep(0.1)''']\n[[process]]";
    let directory =
        directory.with_file("t.toml", hookproof::producer::presets::REFERENCE.replacen("[[process]]", poller, 1));
    let run =
        directory.run_conform("--warp --target t.toml --var policy=policy.toml --patience 1m --checks survives-crash");
    run.assert_passes_except(&[("survives-crash", "fail")]);
    let workflows = run.json["history"]["trials"].as_array().unwrap();
    assert_eq!(Vec::from_iter(workflows.iter().map(|workflow| workflow["superseded"] == true)), [true, false]);
}

#[test]
#[ignore = "needs curl"]
fn the_clock_does_not_jump_while_a_shell_forks_and_reaps() {
    let script =
        r#"for n in $(seq 12); do curl -sf -m 10 -d x "$0" && exit; (sleep 1000 & wait) | cat; sleep 800; done"#;
    let target = format!("[[trigger]]\ndelivers = true\nrun = ['sh', '-c', '{script}', '{{{{url}}}}']");
    let run =
        TestDirectory::new().with_file("t.toml", target).run_conform(&format!("--warp --target t.toml {SEQUENCES}"));
    assert_intervals(&run, &[1800.0; 11]);
}

#[test]
#[ignore = "needs Python"]
fn file_timestamps_follow_the_warp() {
    assert_intervals(&run_with_clock(TestDirectory::new(), "mtime", ""), &[5.0, 600.0, 3600.0]);
}

#[test]
#[ignore = "needs Python"]
fn reading_proc_uptime_is_inconclusive() {
    assert_inconclusive(&run_with_clock(TestDirectory::new(), "proc-uptime", ""), "/proc/uptime");
}

/// These two wake so often that the whole suite takes minutes, which is left to `slow`.
#[test]
#[ignore = "needs Java, Python and PostgreSQL"]
fn java_and_postgresql_pass_the_first_retry_checks() {
    for runtime in ["java", "postgresql"] {
        let run =
            run_warped(runtime, "--checks signature-verifies,retries-on-5xx,honours-retry-after,retries-on-timeout");
        run.assert_passes_except(&[]);
        assert!(run.json["history"]["warp"]["doubt"].is_null(), "{:?}", run.output);
    }
}

#[test]
#[ignore = "needs Python, Node and Go"]
fn warp_supports_python_node_go_and_rust() {
    assert_core_suite_verdicts("python", "");
    assert_core_suite_verdicts("node", "--var manner=poll");
    assert_core_suite_verdicts("go", "");
    assert_core_suite_verdicts("rust", "");
}

#[test]
#[ignore = "needs Python"]
fn endless_retries_are_inconclusive() {
    let run = run_warped("python", "--var manner=never-stops --checks gives-up-eventually");
    run.assert_passes_except(&[("gives-up-eventually", "inconclusive")]);
    run.output.assert_stdout_contains(3, &["still going"]);
}

#[test]
#[ignore = "needs Python"]
fn busy_waiting_is_reported() {
    assert_warp_failure(&run_warped("python", &format!("--var manner=busy {SEQUENCES}")), "never idle");
}

#[test]
#[ignore = "needs Python and PostgreSQL"]
fn an_unsupervised_database_gives_no_finding() {
    use hookproof_claims::server::{DatabaseProduct, Server};
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let database = runtime.block_on(Server::start_installed(DatabaseProduct::Postgresql)).unwrap();
    let full_target = include_str!("../producers/slow_schedule/postgresql.toml");
    let target = full_target[full_target.rfind("[[process]]").unwrap()..]
        .replace("postgres://queue@127.0.0.1:{{port.database}}/postgres", database.url())
        .replace("sender.py", &format!("{PRODUCERS}/sender.py"));
    let run = TestDirectory::new().with_file("t.toml", target).run_conform("--warp --target t.toml");
    assert_warp_failure(&run, "which is not supervised");
    assert_eq!(run.get_outcomes()["retries-on-5xx"], "pass");
    runtime.block_on(database.stop());
}

mod slow {
    use super::*;

    #[test]
    #[ignore = "needs Java"]
    fn warp_supports_java() {
        assert_core_suite_verdicts("java", "");
    }

    #[test]
    #[ignore = "needs Python and PostgreSQL"]
    fn warp_supports_a_postgresql_queue() {
        assert_core_suite_verdicts("postgresql", "");
    }

    #[test]
    #[ignore = "needs Python, Node, Java and Go"]
    fn warp_supports_sleep_and_poll_modes_per_runtime() {
        assert_core_suite_verdicts("node", "");
        for runtime in ["python", "java", "go", "rust"] {
            assert_core_suite_verdicts(runtime, "--var manner=poll");
        }
    }

    #[test]
    #[ignore = "needs Python"]
    fn every_timer_api_gives_the_expected_intervals() {
        for wait_mode in ["setitimer", "posix-timer", "timerfd", "keeps-a-lease", "counts-ticks"] {
            let run = run_warped("python", &format!("--var manner={wait_mode} {SEQUENCES}"));
            run.assert_passes_except(&[]);
            assert_schedule(&run);
        }
    }

    #[test]
    #[ignore = "needs Python"]
    fn a_timer_that_keeps_real_time_gives_no_finding() {
        assert_warp_failure(&run_warped("python", &format!("--var manner=real-time {SEQUENCES}")), "follow real time");
        assert_warp_failure(
            &run_warped("python", &format!("--var manner=unmovable-later {SEQUENCES}")),
            "message queue",
        );
    }

    #[test]
    #[ignore = "needs Python"]
    fn other_kernel_clocks_cause_no_error() {
        for clock_name in ["explicit-mtime", "times", "sysinfo", "delayed-ack"] {
            assert_intervals(&run_with_clock(TestDirectory::new(), clock_name, ""), &[5.0, 600.0, 3600.0]);
        }
    }

    #[test]
    #[ignore = "needs Python"]
    fn the_reported_error_covers_a_chain_of_ticks() {
        assert_intervals(&run_with_clock(TestDirectory::new(), "chained-ticks", ""), &[5.3, 600.3, 3600.3]);
    }

    #[test]
    #[ignore = "needs Python"]
    fn a_late_first_retry_in_real_time_is_inconclusive() {
        assert_inconclusive(&run_with_clock(TestDirectory::new(), "slow-tsc", "--patience 10m"), "follow real time");
    }

    #[test]
    #[ignore = "needs Python"]
    fn a_time_server_reached_by_datagram_is_inconclusive() {
        let server = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let address = server.local_addr().unwrap();
        std::thread::spawn(move || {
            while let Ok((_, client)) = server.recv_from(&mut [0; 8]) {
                server.send_to(read_real_time().as_bytes(), client).unwrap();
            }
        });
        assert_warp_failure(
            &run_with_clock(TestDirectory::new(), &format!("datagram {}", address.port()), ""),
            &address.to_string(),
        );
    }

    #[test]
    #[ignore = "needs Python"]
    fn a_clock_in_a_shared_file_is_inconclusive() {
        for (clock_name, expected_reason) in [
            ("shared-file", "follow real time"),
            ("shared-file-start", "does not move"),
            ("shared-file-end", "does not move"),
        ] {
            let directory = TestDirectory::new().with_file("now", read_real_time());
            let (path, temporary_path) = (directory.get_path("now"), directory.get_path("now.tmp"));
            // It ends when the directory is removed.
            std::thread::spawn(move || {
                while std::fs::write(&temporary_path, read_real_time())
                    .and(std::fs::rename(&temporary_path, &path))
                    .is_ok()
                {
                    std::thread::sleep(std::time::Duration::from_millis(10));
                }
            });
            assert_inconclusive(&run_with_clock(directory, clock_name, ""), expected_reason);
        }
    }

    #[test]
    #[ignore = "needs Python"]
    fn an_unsupervised_sender_gives_no_finding() {
        let reserved_port = hookproof_os::ReservedPort::reserve().unwrap();
        let port = reserved_port.number();
        let mut sender = Command::new("python3");
        sender.args([&format!("{PRODUCERS}/sender.py"), &port.to_string(), "whsec_AAAA", "sleep"]);
        let mut sender = sender.spawn().unwrap();
        let target = format!(
            "[[process]]\nrun = ['sleep', '999999']\nready = 'tcp://127.0.0.1:{port}'\n\
             [[trigger]]\npost = 'http://127.0.0.1:{port}'\nbody = '{{{{url}}}}'"
        );
        let run = TestDirectory::new()
            .with_file("t.toml", target)
            .run_conform(&format!("--warp --target t.toml {SEQUENCES}"));
        sender.kill().and_then(|()| sender.wait()).unwrap();
        assert_warp_failure(&run, "a process that is not supervised");
    }
}
