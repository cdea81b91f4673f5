//! Runs without CA certificates, and with a low descriptor limit.

use crate::harness::{CommandOutput, TestDirectory};

#[test]
fn the_reference_engine_needs_no_certificates() {
    let directory = TestDirectory::new().with_file("none.pem", "");
    let mut command = directory.build_command("conform --target reference --checks signature-verifies");
    command.env("SSL_CERT_FILE", directory.get_path("none.pem")).env("SSL_CERT_DIR", directory.get_path("none"));
    CommandOutput::from(command.output().unwrap()).assert_stdout_contains(0, &["1 pass"]);
}

#[test]
#[cfg(unix)]
fn claims_raises_a_low_limit_on_open_files() {
    let line = r#"ulimit -Sn 32 && exec "$0" claims --strategies single-statement --workers 32 --rows 500 --rounds 1"#;
    let mut command = std::process::Command::new("sh");
    command.args(["-c", line, env!("CARGO_BIN_EXE_hookproof")]);
    CommandOutput::from(command.output().unwrap()).assert_stdout_contains(0, &["single-statement"]);
}
