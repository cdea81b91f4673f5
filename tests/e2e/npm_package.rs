//! Packs and installs the npm package around shell scripts. `.ci/try-installing` does so with the real binary.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{CommandOutput, TestDirectory};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn run_successfully(directory: &TestDirectory, command: &mut Command) {
    let output = CommandOutput::from(command.current_dir(directory.get_path("")).output().unwrap());
    assert_eq!(output.code, Some(0), "{output:?}");
}

#[test]
#[ignore = "needs npm"]
fn the_launcher_is_replaced_by_the_binary_of_its_platform() {
    let directory =
        TestDirectory::new().with_file("hookproof", "#!/bin/sh\nexec sh \"$@\"\n").with_file("hookproof.exe", "");
    let mut pack = Command::new("node");
    pack.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/npm/pack.ts")).arg("packages");
    pack.args(["x86_64-pc-windows-msvc", "hookproof.exe", "x86_64-unknown-linux-musl", "hookproof"]);
    run_successfully(&directory, &mut pack);
    assert!(directory.get_path(&format!("packages/hookproof-win32-x64-{VERSION}.tgz")).exists());
    let mut install = Command::new("npm");
    install.args(["install", "--offline", "--no-audit", "--prefix", "."]);
    install.args(["hookproof", "hookproof-linux-x64"].map(|name| format!("./packages/{name}-{VERSION}.tgz")));
    run_successfully(&directory, &mut install);
    assert_eq!(
        directory.read_json("node_modules/hookproof/package.json")["optionalDependencies"],
        serde_json::json!({ "hookproof-win32-x64": VERSION, "hookproof-linux-x64": VERSION })
    );

    let build_command = |script: &str| {
        let mut command = Command::new(directory.get_path("node_modules/.bin/hookproof"));
        command.args(["-c", script]);
        command
    };
    let mut echo = build_command(r#"printf '[%s]' "$0" "$1" "$HOOK_SECRET"; exit 42"#);
    let output = CommandOutput::from(echo.args([r"a \b", ""]).env("HOOK_SECRET", "c").output().unwrap());
    assert_eq!((output.code, &*output.stdout, &*output.stderr), (Some(42), r"[a \b][][c]", ""));

    for (signal, expected_code, expected_signal) in
        [(Signal::SIGINT, Some(130), None), (Signal::SIGTERM, None, Some(15)), (Signal::SIGKILL, None, Some(9))]
    {
        let mut command = build_command("trap 'exit 130' INT; echo $$; read -r line");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let _open_stdin = child.stdin.take();
        let printed_id = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        assert_eq!(printed_id, child.id().to_string());
        kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
        let status = child.wait().unwrap();
        assert_eq!((status.code(), status.signal()), (expected_code, expected_signal));
    }

    let run_launcher = || CommandOutput::from(build_command("exit 0").output().unwrap());
    std::fs::remove_file(directory.get_path("node_modules/hookproof-linux-x64/hookproof")).unwrap();
    run_launcher().assert_stderr_contains(3, &["cannot run", "hookproof-linux-x64"]);
    std::fs::remove_dir_all(directory.get_path("node_modules/hookproof-linux-x64")).unwrap();
    run_launcher().assert_stderr_contains(3, &["hookproof-linux-x64", "is not installed"]);
}
