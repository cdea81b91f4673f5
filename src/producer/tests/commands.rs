//! Commands and processes, and that none outlives its run.

use std::process::{Command, Stdio};

use hookproof_checks::history::DeliveryStatus;

use super::*;

/// A process that ignores SIGTERM, and writes the pid of a child that also ignores it.
const PARENT: &str =
    r#"run = ["sh", "-c", "trap '' TERM; sleep 300 & echo $! >$0.new; mv $0.new $0; wait", "{{pid_file}}", "{{url}}"]"#;

async fn wait_until<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    for _ in 0..1_200 {
        if let Some(value) = poll() {
            return value;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    panic!("the condition was not met within 60 s");
}

fn is_alive(pid: &str) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", pid.trim()]).output().unwrap().stdout;
    state.trim_ascii().first().is_some_and(|state| *state != b'Z')
}

/// Asserts that the child of [`PARENT`] is alive before `terminate` runs, and exits afterwards.
async fn assert_terminates_child(pid_file: &Path, terminate: impl AsyncFnOnce()) {
    let pid = wait_until(|| std::fs::read_to_string(pid_file).ok()).await;
    assert!(is_alive(&pid));
    terminate().await;
    wait_until(|| (!is_alive(&pid)).then_some(())).await;
}

async fn start_parent(pid_file: &Path) -> Producer {
    let producer =
        create_producer(&format!("[[process]]\n{PARENT}{TRIGGER}"), &[("pid_file", pid_file.to_str().unwrap())]);
    producer.start().await.unwrap();
    producer
}

#[tokio::test]
async fn stop_removes_children_and_workspace() {
    let directory = tempfile::tempdir().unwrap();
    let pid_file = directory.path().join("id");
    let producer = start_parent(&pid_file).await;
    assert_terminates_child(&pid_file, async || assert!(producer.stop().await.is_empty())).await;
    assert!(!producer.directory().exists());
    assert_eq!(producer.describe_exit(), None);
}

#[tokio::test]
async fn drop_kills_children() {
    let directory = tempfile::tempdir().unwrap();
    let pid_file = directory.path().join("id");
    let producer = start_parent(&pid_file).await;
    assert_terminates_child(&pid_file, async || drop(producer)).await;
}

#[tokio::test]
async fn watchdog_removes_children_and_workspace_after_sigkill() {
    // The test runs a copy of itself as the process to kill.
    if let Some(pid_file) = std::env::var_os("HOOKPROOF_TEST_PID_FILE") {
        let _producer = start_parent(pid_file.as_ref()).await;
        return tokio::time::sleep(Duration::from_secs(120)).await;
    }
    let directory = tempfile::tempdir().unwrap();
    let pid_file = directory.path().join("id");
    let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
    child.arg("watchdog_removes_children_and_workspace_after_sigkill").env("HOOKPROOF_TEST_PID_FILE", &pid_file);
    let mut child = child.env("TMPDIR", directory.path()).stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let count_directories =
        || std::fs::read_dir(&directory).unwrap().flatten().filter(|entry| entry.path().is_dir()).count();
    assert_terminates_child(&pid_file, async || {
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(count_directories(), 1);
        child.kill().await.unwrap();
    })
    .await;
    wait_until(|| (count_directories() == 0).then_some(())).await;
}

#[tokio::test]
async fn dropping_a_delivery_kills_its_children() {
    let directory = tempfile::tempdir().unwrap();
    let pid_file = directory.path().join("id");
    let producer = create_producer(
        &format!("[[trigger]]\ndelivers = true\n{PARENT}"),
        &[("pid_file", pid_file.to_str().unwrap())],
    );
    let producer = std::sync::Arc::new(producer);
    let shared = producer.clone();
    let task = tokio::spawn(async move { trigger_event(&shared, "").await });
    assert_terminates_child(&pid_file, async || task.abort()).await;
}

#[tokio::test]
async fn delivery_waits_for_last_child_regardless_of_timeout_and_exit_code() {
    let argv = ["sh", "-c", "(sleep 1; echo late $0 {{secret}} >&2) & exit 7", "{{url}}"].map(String::from);
    let config = ProducerConfig { step_timeout: Duration::from_millis(50), ..create_config() };
    let result = trigger_event(&Producer::new(Target::from_command(&argv, &[]).unwrap(), config).unwrap(), "").await;
    result.outcome.unwrap();
    assert_eq!(result.exit, Some(Some(7)));
    assert_eq!(result.output, "late http://127.0.0.1:1/event [redacted]");
}

#[tokio::test]
async fn a_process_that_exits_before_it_is_ready_is_reported_with_its_output() {
    let text = r#"
        [[process]]
        files = { "conf/a" = "port {{port.api}}" }
        before = [["cp", "{{dir}}/conf/a", "{{dir}}/b"]]
        run = ["sh", "-c", "head -c 3000000 /dev/zero; echo; cat {{dir}}/b; echo \" $MODE $DB_PASSWORD $no_proxy\"; exit 3"]
        env = { MODE = 8080, DB_PASSWORD = "hunter2" }
        ready = "tcp://127.0.0.1:{{port}}"
    "#;
    let error = create_producer(&format!("{text}{TRIGGER}"), &[]).start().await.unwrap_err().to_string();
    assert_contains_all(
        &error,
        &["[[process]] at line 2", "exited with code 3", "output: port ", "8080 [redacted]", "::1"],
    );
}

#[tokio::test]
async fn commands_receive_unsplit_arguments_and_provide_captures_and_status() {
    let text = r#"
        [[trigger]]
        run = ["printf", '{"got": "%s"}', "{{text}} {{marker}} {{ env.HOOKPROOF_UNSET | default('x') }}"]
        capture = { got = "$.got" }
        [[trigger]]
        run = ["sh", "-c", "test -x \"$0\" && test $1 -gt 0 -a $1 != $2", "{{self}}", "{{port}}", "{{port.other}}"]
        [status]
        run = ["echo", " {{got}}"]
        delivered = ["A; $B MARKER1 X"]
    "#;
    let producer = create_producer(text, &[]);
    let result = trigger_event(&producer, "a; $b").await;
    result.outcome.unwrap();
    assert_eq!(producer.get_status(&result.scope).await, (DeliveryStatus::Delivered, "a; $b marker1 x".into()));
}

#[tokio::test]
async fn a_failed_teardown_step_does_not_stop_the_next() {
    let text = "teardown = [{ run = ['./absent'] }, { run = ['sh', '-c', 'echo why >&2; exit 4'] }]";
    let producer = create_producer(&format!("{text}{TRIGGER}"), &[]);
    producer.start().await.unwrap();
    let errors = producer.stop().await;
    assert_contains_all(&errors[0].to_string(), &["no executable program `./absent`"]);
    assert_contains_all(&errors[1].to_string(), &["exited with code 4; stderr: why"]);
}

#[tokio::test]
async fn only_root_switches_user_and_that_user_can_write_to_workspace() {
    let text = r#"
        trigger = [{ run = ["/bin/sh", "-c", "echo >{{dir}}/{{marker}}"], user = "nobody" }]
        status = { run = ["/usr/bin/id", "-u"], user = "nobody", dead = [0] }
    "#;
    let producer = create_producer(text, &[]);
    let result = trigger_event(&producer, "").await;
    result.outcome.unwrap();
    let (status, uid) = producer.get_status(&result.scope).await;
    let current_uid = nix::unistd::geteuid();
    assert_eq!((status, uid == current_uid.to_string()), (DeliveryStatus::Pending, !current_uid.is_root()));
}
