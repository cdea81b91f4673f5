//! A failed write is reported, exits 3, and leaves no partial file.

use std::process::Command;

use crate::harness::{CommandOutput, TestDirectory};

const CONFORM: &str = "conform --target reference --checks signature-present";

/// Runs `line` with files limited to `max_blocks`, which simulates a full disk.
fn run_with_file_size_limit(max_blocks: usize, directory: &TestDirectory, line: &str) -> CommandOutput {
    let mut shell = Command::new("sh");
    shell.args([
        "-c",
        &format!("trap '' XFSZ; ulimit -f {max_blocks}; exec \"$0\" {line}"),
        env!("CARGO_BIN_EXE_hookproof"),
    ]);
    shell.current_dir(directory.get_path("")).env_remove("GITHUB_ACTIONS").output().unwrap().into()
}

fn count_files(directory: &TestDirectory) -> usize {
    std::fs::read_dir(directory.get_path("")).unwrap().count()
}

#[test]
fn failed_write_keeps_the_existing_report() {
    let directory = TestDirectory::new().with_file("run.html", "older");
    directory.run(&format!("{CONFORM} --json run.json")).assert_stdout_contains(0, &[]);
    let output = run_with_file_size_limit(1, &directory, "report run.json --html run.html");
    output.assert_stderr_contains(3, &["cannot write `run.html`"]);
    output.assert_stdout_contains(3, &["signature-present"]);
    assert_eq!((directory.read_text("run.html").as_str(), count_files(&directory)), ("older", 2));
}

#[test]
fn full_disk_is_detected_before_the_run() {
    let directory = TestDirectory::new();
    let output = run_with_file_size_limit(0, &directory, &format!("{CONFORM} --json run.json"));
    output.assert_stderr_contains(3, &["cannot write `run.json`"]);
    assert_eq!((output.stdout.as_str(), count_files(&directory)), ("", 0));
}

#[test]
fn init_leaves_no_partial_file() {
    let directory = TestDirectory::new();
    run_with_file_size_limit(1, &directory, "init").assert_stderr_contains(3, &["cannot write hookproof.toml"]);
    assert_eq!(count_files(&directory), 0);
}

#[test]
fn a_full_stdout_is_an_error_and_a_closed_one_is_not() {
    let directory = TestDirectory::new();
    for line in ["--help", "checks", "completions bash", &format!("{CONFORM} --junit run.xml")] {
        let (_, closed) = std::io::pipe().unwrap();
        let output = CommandOutput::from(directory.build_command(line).stdout(closed).output().unwrap());
        assert!(output.code == Some(0) && !output.stderr.contains("error"), "{output:?}");
        if let Ok(full) = std::fs::File::options().write(true).open("/dev/full") {
            CommandOutput::from(directory.build_command(line).stdout(full).output().unwrap())
                .assert_stderr_contains(3, &["No space left"]);
        }
    }
    assert!(directory.read_text("run.xml").contains("signature-present"));
}
