//! Runs the scripts of action.yml. A mock on loopback stands in for GitHub's release downloads.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use sha2::{Digest, Sha256};

use crate::harness::{CommandOutput, TestDirectory};

const REPOSITORY_ROOT: &str = env!("CARGO_MANIFEST_DIR");
const HOOKPROOF: &str = env!("CARGO_BIN_EXE_hookproof");
const ARCHIVE: &str = "hookproof-x86_64-unknown-linux-musl.tar.gz";
const CHECKSUM: &str = "hookproof-x86_64-unknown-linux-musl.tar.gz.sha256";

fn build_script_command(directory: &TestDirectory, script: &str) -> Command {
    let mut command = Command::new("bash");
    command.arg(format!("{REPOSITORY_ROOT}/.github/action/{script}")).current_dir(directory.get_path(""));
    command.env_remove("GITHUB_ACTIONS");
    command
}

fn run_action(directory: &TestDirectory, program: &str, command: &str, arguments: &str) -> CommandOutput {
    let variables = [("HOOKPROOF", program), ("REPORTS", "my reports"), ("COMMAND", command), ("ARGS", arguments)];
    build_script_command(directory, "run.sh").envs(variables).output().unwrap().into()
}

#[test]
#[ignore = "needs bash"]
fn args_are_split_at_white_space_and_keep_their_backslashes() {
    let directory = TestDirectory::new();
    for (arguments, expected_words) in [
        (r"--target ci\hooks.toml \\server\share\ a\n", r"[--target][ci\hooks.toml][\\server\share\][a\n]"),
        (r#""C:\my files\" '^\d+ $'"#, r"[C:\my files\][^\d+ $]"),
        (r#"--var=a="b c"'d "e"' '' "it's""#, r#"[--var=a=b cd "e"][][it's]"#),
        ("  a\r\n\tb \n'c\nd' é\n", "[a][b][c\nd][é]"),
        ("$(false) `false` $HOME * ~ ; #", "[$(false)][`false`][$HOME][*][~][;][#]"),
        (" \n", "[]"),
    ] {
        let output = run_action(&directory, "printf", "[%s]", arguments);
        assert_eq!((output.code, output.stdout.as_str()), (Some(0), expected_words), "{output:?}");
    }
    run_action(&directory, "printf", "[%s]", "--target 'open").assert_stderr_contains(2, &["quote that is not closed"]);
}

#[test]
#[ignore = "needs bash"]
fn format_flags_go_to_exactly_the_commands_that_take_them() {
    let directory = TestDirectory::new();
    let help = directory.run("--help").stdout;
    let command_lines = help.lines().skip_while(|line| *line != "Commands:").take_while(|line| !line.is_empty());
    let commands: Vec<_> = command_lines
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !name.is_empty())
        .collect();
    assert!(commands.contains(&"soak") && commands.contains(&"listen"), "{help}");
    for command in commands {
        let takes_format_flags = directory.run(&format!("help {command}")).stdout.contains("--junit <");
        let arguments = run_action(&directory, "echo", command, "").stdout;
        assert_eq!(arguments.contains("--junit="), takes_format_flags, "{arguments}");
    }
}

#[test]
#[ignore = "needs bash"]
fn commands_write_their_files_and_set_the_exit_code() {
    let directory = TestDirectory::new();
    let run = |command, arguments| run_action(&directory, HOOKPROOF, command, arguments);
    run("conform", "--target reference:mimic\n--checks 'replay-protection'").assert_stdout_contains(1, &["FAIL"]);
    run("report", "'my reports/conform.json'").assert_stdout_contains(1, &["FAIL"]);
    for command in ["conform", "report"] {
        for extension in ["md", "json", "xml", "html"] {
            assert!(directory.read_text(&format!("my reports/{command}.{extension}")).contains("replay-protection"));
        }
    }
    assert_eq!(run("init", "").code, Some(0));
    assert!(directory.read_text("hookproof.toml").contains("[[trigger]]"));
    run("checks", "").assert_stdout_contains(0, &["replay-protection"]);
    run("confrom", "").assert_stderr_contains(2, &["confrom", "conform"]);
}

/// The status code and body of each file of a release. Any other path gets 404.
type ReleaseFiles = BTreeMap<&'static str, (u16, Vec<u8>)>;

/// Has the names and the layout that `dist build` produces.
fn build_release_files() -> ReleaseFiles {
    let directory = TestDirectory::new();
    let archive_root = ARCHIVE.strip_suffix(".tar.gz").unwrap();
    std::fs::create_dir(directory.get_path(archive_root)).unwrap();
    let directory = directory.with_file(&format!("{archive_root}/hookproof"), "the released binary");
    let tar =
        Command::new("tar").args(["-czf", "-", archive_root]).current_dir(directory.get_path("")).output().unwrap();
    let checksum_line = format!("{} *{ARCHIVE}\n\n", hex::encode(Sha256::digest(&tar.stdout)));
    [("source-hash.txt", "1234\n".into()), (CHECKSUM, checksum_line.into()), (ARCHIVE, tar.stdout)]
        .map(|(name, body)| (name, (200, body)))
        .into()
}

/// Returns the server's URL. As GitHub does, it redirects each download to another path.
fn start_release_mock(files: ReleaseFiles) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let release_path = format!("/owner/name/releases/download/v{}/", env!("CARGO_PKG_VERSION"));
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let head: Vec<_> =
                BufReader::new(&stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let path = head[0].split(' ').nth(1).unwrap();
            let (status_code, location, body) = match path.strip_prefix(&release_path) {
                Some(name) if files.contains_key(name) => (302, format!("location: /storage/{name}\r\n"), vec![]),
                _ => {
                    let file = path.strip_prefix("/storage/").and_then(|name| files.get(name));
                    let (status_code, body) = file.cloned().unwrap_or((404, vec![]));
                    (status_code, String::new(), body)
                }
            };
            let length = body.len();
            write!(
                stream,
                "HTTP/1.1 {status_code} -\r\n{location}content-length: {length}\r\nconnection: close\r\n\r\n"
            )
            .unwrap();
            stream.write_all(&body).unwrap();
        }
    });
    url
}

struct Download {
    output: CommandOutput,
    step_outputs: String,
    installed_binary: Option<String>,
}

fn run_download(files: ReleaseFiles, overrides: &[(&str, &str)]) -> Download {
    let directory = TestDirectory::new().with_file("outputs", "");
    let mut command = build_script_command(&directory, "download.sh");
    command.envs([
        ("REPOSITORY", "owner/name"),
        ("SOURCE_HASH", "1234"),
        ("RUNNER_OS", "Linux"),
        ("RUNNER_ARCH", "X64"),
    ]);
    command.env("GITHUB_SERVER_URL", start_release_mock(files)).env("no_proxy", "127.0.0.1");
    command.env("GITHUB_ACTION_PATH", REPOSITORY_ROOT).env("GITHUB_OUTPUT", directory.get_path("outputs"));
    command.env("INSTALL_ROOT", directory.get_path("my root")).envs(overrides.iter().copied());
    Download {
        output: command.output().unwrap().into(),
        step_outputs: directory.read_text("outputs"),
        installed_binary: std::fs::read_to_string(directory.get_path("my root/bin/hookproof")).ok(),
    }
}

fn build_release_files_with(name: &'static str, status_code: u16, body: &str) -> ReleaseFiles {
    build_release_files().into_iter().chain([(name, (status_code, body.into()))]).collect()
}

#[test]
#[ignore = "needs bash, curl and tar"]
fn a_release_of_the_same_sources_is_installed() {
    let download = run_download(build_release_files(), &[]);
    download.output.assert_stdout_contains(0, &[ARCHIVE]);
    assert_eq!(download.step_outputs, "installed=true\n");
    assert_eq!(download.installed_binary.as_deref(), Some("the released binary"));
}

#[test]
#[ignore = "needs bash, curl and tar"]
fn a_missing_release_requests_a_build() {
    for (download, expected_reason) in [
        (run_download(ReleaseFiles::new(), &[]), "there is no release"),
        (run_download(build_release_files(), &[("SOURCE_HASH", "5678")]), "other sources"),
        (run_download(build_release_files(), &[("REPOSITORY", "")]), "local path"),
        (run_download(build_release_files(), &[("RUNNER_ARCH", "ARM64")]), "no hookproof-aarch64-unknown-linux-musl"),
        (run_download(build_release_files(), &[("RUNNER_ARCH", "X86")]), "Linux on X86"),
    ] {
        download.output.assert_stdout_contains(0, &[expected_reason]);
        assert_eq!((download.step_outputs.as_str(), download.installed_binary), ("installed=false\n", None));
    }
}

#[test]
#[ignore = "needs bash, curl and tar"]
fn an_unverified_download_is_an_error_and_requests_no_build() {
    for (files, expected_error) in [
        (build_release_files_with(ARCHIVE, 200, "other bytes"), "differs from"),
        (build_release_files_with(CHECKSUM, 200, ""), "differs from"),
        (build_release_files_with(CHECKSUM, 404, ""), "no checksum"),
        (build_release_files_with(ARCHIVE, 403, ""), "status 403"),
        (build_release_files_with("source-hash.txt", 403, ""), "status 403"),
    ] {
        let download = run_download(files, &[]);
        download.output.assert_stderr_contains(3, &[expected_error]);
        assert_eq!((download.step_outputs.as_str(), download.installed_binary), ("", None));
    }
}

#[test]
fn the_source_hash_covers_every_workspace_member() {
    let manifest: toml::Table = include_str!("../../Cargo.toml").parse().unwrap();
    let script = include_str!("../../.github/action/hash-sources.sh");
    let hashed_paths: Vec<_> = script.lines().find_map(|line| line.strip_prefix("find ")).unwrap().split(' ').collect();
    for member in manifest["workspace"]["members"].as_array().unwrap() {
        let member = std::path::Path::new(member.as_str().unwrap());
        assert!(hashed_paths.iter().any(|path| member.starts_with(path)), "{member:?}");
    }
}
