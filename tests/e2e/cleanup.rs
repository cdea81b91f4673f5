//! A run takes nothing from the producer's environment, tests no other server, and reports what it leaves behind.

use std::net::TcpListener;
use std::process::Command;

use crate::harness::{CommandOutput, Server, TestDirectory};

const TRIGGER: &str = r#"
    [[trigger]]
    run = ["curl", "-s", "-o", "/dev/null", "-d", "x", "{{url}}"]
    delivers = true
"#;
const CONFORM: &str = "conform --checks cloudevents-structure";
const SOAK: &str = "soak --events 2 --fault-rate 0";

/// Runs `command`, and asserts that stderr and the report's notes both have each of `texts`.
#[track_caller]
fn assert_warns(directory: &TestDirectory, command: &str, texts: &[&str]) {
    let output = directory.run(&format!("{command} --target t.toml --json r.json"));
    output.assert_stderr_contains(0, texts);
    directory.run("report r.json --out r.md").assert_stderr_contains(0, &[]);
    let report = directory.read_text("r.md").replace('\\', "");
    assert!(texts.iter().all(|text| report.contains(text)), "expected {texts:?} in:\n{report}");
}

#[test]
fn every_program_gets_the_descriptor_limit_of_the_user() {
    let target = r#"
        [[process]]
        before = [["sh", "limit.sh"]]
        run = ["sh", "-c", "sh limit.sh; touch started; exec sleep 600"]
        [[setup]]
        run = ["sh", "-c", "until test -e started; do sleep 0.05; done; sh limit.sh"]
        [[trigger]]
        run = ["sh", "-c", "sh limit.sh; curl -s -d x $0", "{{url}}"]
        delivers = true
    "#;
    let can_warp = cfg!(all(target_os = "linux", target_arch = "x86_64"));
    for flags in ["", "--warp"].into_iter().filter(|flags| flags.is_empty() || can_warp) {
        let directory =
            TestDirectory::new().with_file("t.toml", target).with_file("limit.sh", "ulimit -Sn >>limits.txt");
        let script = format!("ulimit -Sn 300; exec \"$0\" {CONFORM} --target t.toml {flags}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_hookproof")]).current_dir(directory.get_path(""));
        CommandOutput::from(shell.output().unwrap()).assert_stderr_contains(0, &[]);
        let limits = directory.read_text("limits.txt");
        assert!(limits.lines().count() >= 4 && limits.lines().all(|limit| limit == "300"), "{flags}: {limits}");
    }
}

/// A target whose subscriptions are files, followed by `extra_toml`.
fn create_subscribing_target(extra_toml: &str) -> TestDirectory {
    let target = r#"
        [[subscribe]]
        run = ["sh", "-c", "echo $0 >$1.subscription", "{{url}}", "{{topic}}"]
        [[trigger]]
        run = ["sh", "-c", "curl -s -d $1 $(cat $0.subscription)", "{{topic}}", "{{marker}}"]
    "#;
    TestDirectory::new().with_file("t.toml", format!("{target}{extra_toml}"))
}

#[test]
fn a_subscription_that_remains_is_reported() {
    let failing_step = "[[unsubscribe]]\nrun = ['sh', '-c', 'exit 7']";
    for (extra_toml, expected_reason) in [("", "has no [[unsubscribe]] step"), (failing_step, "exited with code 7")] {
        for command in [CONFORM, SOAK] {
            assert_warns(
                &create_subscribing_target(extra_toml),
                command,
                &["subscription", "at the producer", expected_reason],
            );
        }
    }
}

#[test]
fn an_unsubscribe_step_that_hangs_is_reported() {
    let directory = create_subscribing_target("[[unsubscribe]]\nrun = ['sleep', '600']");
    assert_warns(&directory, SOAK, &["1 subscription remains", "[[unsubscribe]] timed out"]);
}

#[test]
fn a_subscription_is_removed_even_if_a_later_subscribe_step_fails() {
    let unsubscribe = "[[unsubscribe]]\nrun = ['rm', '{{topic}}.subscription']\n";
    for (extra_toml, exit_code) in [("", 0), ("[[subscribe]]\nrun = ['false']", 3)] {
        let directory = create_subscribing_target(&format!("{unsubscribe}{extra_toml}"));
        let output = directory.run(&format!("{SOAK} --target t.toml"));
        assert!(output.code == Some(exit_code) && !output.stderr.contains("warning"), "{output:?}");
        assert_eq!(std::fs::read_dir(directory.get_path("")).unwrap().count(), 1);
    }
}

#[cfg(target_os = "linux")]
mod daemons {
    use std::time::{Duration, Instant};

    use super::*;

    /// Starts a daemon in a new session with an empty environment, and waits until it has written its pid.
    const DAEMON_SCRIPT: &str = r#"rm -f daemon.pid
        (setsid env -i /bin/sh -c 'echo $$ >daemon.new; mv daemon.new daemon.pid; exec sleep 600' >/dev/null 2>&1 &)
        until test -e daemon.pid; do sleep 0.05; done"#;

    fn is_running(pid: &str) -> bool {
        std::fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(|stat| !stat.contains(") Z "))
    }

    fn wait_until(condition: impl Fn() -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !condition() {
            assert!(Instant::now() < deadline, "the condition did not hold within 60 s");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    fn create_target(extra_toml: &str) -> TestDirectory {
        let target = format!("[[setup]]\nrun = ['sh', 'daemon.sh']\n{extra_toml}{TRIGGER}");
        TestDirectory::new().with_file("t.toml", target).with_file("daemon.sh", DAEMON_SCRIPT)
    }

    #[test]
    fn a_daemon_is_stopped_and_reported_and_no_other_process_is() {
        let mut unrelated = Command::new("setsid").args(["sleep", "120"]).spawn().unwrap();
        for command in [CONFORM, SOAK] {
            let directory = create_target("");
            assert_warns(&directory, command, &["left 1 daemon running, which hookproof stopped: ", "sleep"]);
            assert!(!is_running(&directory.read_text("daemon.pid")));
        }
        assert!(unrelated.try_wait().unwrap().is_none());
        unrelated.kill().and_then(|()| unrelated.wait()).unwrap();
    }

    #[test]
    fn a_daemon_ends_when_hookproof_is_killed() {
        let directory = create_target("[[setup]]\nrun = ['sleep', '600']");
        let mut hookproof = directory.build_command("conform --target t.toml").spawn().unwrap();
        wait_until(|| directory.get_path("daemon.pid").exists());
        hookproof.kill().and_then(|()| hookproof.wait()).unwrap();
        wait_until(|| !is_running(&directory.read_text("daemon.pid")));
    }

    #[test]
    fn a_kill_also_ends_the_daemons_of_the_process() {
        let script = format!(
            "test -e daemon.pid && cat /proc/$(cat daemon.pid)/cmdline >survivor.txt\n{DAEMON_SCRIPT}\nsleep 600"
        );
        let wait = "[[setup]]\nrun = ['sh', '-c', 'until test -e daemon.pid; do sleep 0.05; done']";
        let target = format!("[[process]]\nrun = ['sh', 'engine.sh']\n{wait}{TRIGGER}");
        let directory = TestDirectory::new().with_file("t.toml", target).with_file("engine.sh", script);
        directory
            .run("soak --events 4 --rate 1 --kills 1 --fault-rate 0 --target t.toml")
            .assert_stderr_contains(0, &[]);
        assert_eq!(directory.read_text("survivor.txt"), "");
    }
}

#[test]
fn a_template_loop_ends_with_an_error() {
    let long_loop = "{% for a in range(9999) %}{% for b in range(9999) %}{% for c in range(9999) %}{% endfor %}{% endfor %}{% endfor %}";
    let in_step = format!("[[setup]]\nrun = ['true', '{long_loop}']{TRIGGER}");
    let in_capture = format!("[[setup]]\nrun = ['true']\ncapture = {{ id = '$.a{long_loop}' }}{TRIGGER}");
    for (target, exit_code) in [(in_step, 3), (in_capture, 2)] {
        let output = TestDirectory::new().with_file("t.toml", target).run("conform --target t.toml");
        output.assert_stderr_contains(exit_code, &["its evaluation exceeds the limit"]);
    }
}

#[test]
fn ready_address_in_use_before_the_run_is_rejected() {
    let directory = TestDirectory::new();
    let old_server = Server::start_reference(&directory);
    for (command, scheme) in [(CONFORM, "http"), (SOAK, "tcp")] {
        let ready = old_server.url.replace("http", scheme);
        let processes =
            format!("[[process]]\nrun = ['sleep', '600']\n[[process]]\nrun = ['sleep', '600']\nready = '{ready}'");
        let output =
            TestDirectory::new().with_file("t.toml", processes + TRIGGER).run(&format!("{command} --target t.toml"));
        output.assert_stderr_contains(3, &["[[process]] at line 3", "was already in use before the run"]);
    }
}

#[test]
fn a_process_may_be_ready_at_the_address_of_an_earlier_one() {
    // Without `ready`, the first process binds its port only after the second has started.
    for ready in ["ready = 'http://127.0.0.1:{{port}}/health'", ""] {
        let processes = format!(
            "[[process]]\nrun = ['{{{{self}}}}', 'reference', '--listen', '127.0.0.1:{{{{port}}}}']\n{ready}\n\
             [[process]]\nrun = ['sleep', '600']\nready = 'tcp://localhost:{{{{port}}}}'"
        );
        let directory = TestDirectory::new().with_file("t.toml", processes + TRIGGER);
        directory
            .run("soak --events 4 --kills 1 --concurrency 1 --fault-rate 0 --target t.toml")
            .assert_stderr_contains(0, &["killing"]);
    }
}

#[test]
fn a_restart_is_refused_while_another_server_holds_the_ready_address() {
    // The test serves the address, as a container does that outlives its `docker run`.
    let reserved_port = hookproof_os::ReservedPort::reserve().unwrap();
    let port = reserved_port.number();
    let process =
        format!("[[process]]\nrun = ['sh', '-c', 'touch started; sleep 600']\nready = 'tcp://127.0.0.1:{port}'");
    let directory = TestDirectory::new().with_file("t.toml", process + TRIGGER);
    std::thread::scope(|scope| {
        let run =
            scope.spawn(|| directory.run("soak --events 4 --kills 1 --concurrency 1 --fault-rate 0 --target t.toml"));
        while !directory.get_path("started").exists() && !run.is_finished() {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        let _listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        run.join().unwrap().assert_stdout_contains(3, &["is still in use after the process was killed"]);
    });
}
