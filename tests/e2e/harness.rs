//! Runs the built command in a directory of its own, and reads what it wrote.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;

pub struct TestDirectory(tempfile::TempDir);

impl TestDirectory {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn with_file(self, name: &str, text: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.get_path(name), text).unwrap();
        self
    }

    pub fn read_text(&self, name: &str) -> String {
        std::fs::read_to_string(self.get_path(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"))
    }

    pub fn read_json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read_text(name)).unwrap()
    }

    /// The command, with its arguments split as a shell would.
    pub fn build_command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hookproof"));
        command.args(shlex::split(line).unwrap()).current_dir(self.0.path());
        // Many engines syncing to one disk would slow each other's retries.
        if cfg!(target_os = "linux") {
            command.env("TMPDIR", "/dev/shm");
        }
        command.env_remove("GITHUB_ACTIONS").env_remove("GITHUB_STEP_SUMMARY").env_remove("CLICOLOR_FORCE");
        command
    }

    pub fn run(&self, line: &str) -> CommandOutput {
        self.build_command(line).output().unwrap().into()
    }

    /// Runs `conform` with these arguments, and reads its JSON report.
    pub fn run_conform(&self, arguments: &str) -> ConformOutput {
        let ran = self.run(&format!("conform --json run.json {arguments}"));
        assert!(self.get_path("run.json").exists(), "{ran:?}");
        ConformOutput { json: self.read_json("run.json"), output: ran }
    }
}

/// A server on a free port, which lives as long as this does.
pub struct Server {
    pub url: String,
    child: Child,
    /// Kept open, so that the server can go on printing.
    _output: BufReader<std::io::PipeReader>,
}

impl Server {
    /// The command's first line of output must end with its URL.
    pub fn start(command: &mut Command) -> Self {
        let (reader, writer) = std::io::pipe().unwrap();
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        // Lets go of the pipe, so that a server that dies ends the read.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let (mut output, mut line) = (BufReader::new(reader), String::new());
        output.read_line(&mut line).unwrap();
        let url = line.split_whitespace().last().unwrap_or_default().to_owned();
        let server = Self { url, child, _output: output };
        assert!(server.url.starts_with("http://127.0.0.1:"), "the server said: {line}");
        server
    }

    pub fn start_reference(directory: &TestDirectory) -> Self {
        Self::start(&mut directory.build_command("reference --listen 127.0.0.1:0"))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

pub struct CommandOutput {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl std::fmt::Debug for CommandOutput {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "exit {:?}\n{}\n{}", self.code, self.stdout, self.stderr)
    }
}

impl CommandOutput {
    /// Asserts the exit code, and that stdout has each of these texts, wherever its lines were wrapped.
    #[track_caller]
    pub fn assert_stdout_contains(&self, code: i32, texts: &[&str]) {
        let shown = self.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(
            self.code == Some(code) && texts.iter().all(|text| shown.contains(text)),
            "wanted {code} and {texts:?}: {self:?}"
        );
    }

    /// Asserts the exit code, and that stderr has each of these texts.
    #[track_caller]
    pub fn assert_stderr_contains(&self, code: i32, texts: &[&str]) {
        assert!(
            self.code == Some(code) && texts.iter().all(|text| self.stderr.contains(text)),
            "wanted {code} and {texts:?}: {self:?}"
        );
    }
}

pub struct ConformOutput {
    pub json: Value,
    pub output: CommandOutput,
}

impl ConformOutput {
    pub fn get_outcomes(&self) -> BTreeMap<&str, &str> {
        let checks = self.json["checks"].as_array().unwrap().iter();
        checks.map(|check| (check["id"].as_str().unwrap(), check["outcome"].as_str().unwrap())).collect()
    }

    /// Asserts that these checks have these outcomes (`a|b` allows either), and that all others pass.
    #[track_caller]
    pub fn assert_passes_except(&self, exceptions: &[(&str, &str)]) {
        let outcomes = self.get_outcomes();
        let expected =
            |id: &str| exceptions.iter().find(|(known, _)| *known == id).map_or("pass", |(_, outcome)| outcome);
        let wrong: Vec<_> =
            outcomes.iter().filter(|(id, outcome)| !expected(id).split('|').any(|one| one == **outcome)).collect();
        let missing: Vec<_> = exceptions.iter().filter(|(id, _)| !outcomes.contains_key(id)).collect();
        assert!(wrong.is_empty() && missing.is_empty(), "unexpected {wrong:?}, missing {missing:?}\n{:?}", self.output);
    }

    /// The scripts of the deliveries that were triggered, in order.
    pub fn get_scripts(&self) -> Vec<&str> {
        let deliveries = self.json["history"]["deliveries"].as_array().unwrap().iter();
        deliveries.map(|delivery| delivery["scenario"]["script"].as_str().unwrap()).collect()
    }
}

/// Runs a table's rows side by side, a moment apart so that their start-ups don't starve one another.
pub fn run_rows_concurrently<Row: Sync>(rows: &[Row], test: impl Fn(&Row) + Sync) {
    std::thread::scope(|scope| {
        for row in rows {
            scope.spawn(|| test(row));
            std::thread::sleep(std::time::Duration::from_millis(500));
        }
    });
}
