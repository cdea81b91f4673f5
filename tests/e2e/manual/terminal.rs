//! Runs `conform --manual` on a pseudo-terminal, and reads its prompts as a user would.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::harness::{CommandOutput, ConformOutput, TestDirectory};

const PTY_SCRIPT: &str = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";

pub struct ManualRun {
    pub url: String,
    directory: TestDirectory,
    child: Child,
    terminal: BufReader<ChildStdout>,
    transcript: String,
}

impl ManualRun {
    pub fn start(directory: TestDirectory, flags: &str) -> Self {
        let conform = directory.build_command(&format!("conform --manual --json run.json --max-time 4m {flags}"));
        let mut command = Command::new("python3");
        command.args(["-c", PTY_SCRIPT]).arg(conform.get_program()).args(conform.get_args());
        // Without the variables of a CI service, progress is drawn as a live block.
        command.env_clear().env("TERM", "xterm").env("PATH", std::env::var_os("PATH").unwrap());
        let mut child =
            command.current_dir(directory.get_path("")).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let terminal = BufReader::new(child.stdout.take().unwrap());
        let mut run = Self { url: String::new(), directory, child, terminal, transcript: String::new() };
        run.url = run.read_line_after("register this URL with the producer: ").expect("the run printed no URL");
        run
    }

    /// Returns the rest of the next line that contains `text`, or `None` once the run has ended.
    pub fn read_line_after(&mut self, text: &str) -> Option<String> {
        loop {
            let mut line = String::new();
            self.terminal.read_line(&mut line).ok().filter(|length| *length > 0)?;
            self.transcript += &line;
            if let Some((_, rest)) = line.split_once(text) {
                return Some(rest.trim().into());
            }
        }
    }

    /// Returns the number of the event that the next prompt asks for.
    pub fn wait_for_prompt(&mut self) -> Option<usize> {
        Some(self.read_line_after(">>> send event ")?.split(' ').next()?.parse().unwrap())
    }

    pub fn type_ctrl_c(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\x03").unwrap();
    }

    /// Calls `send_event` at each prompt until the run ends. The output's `stderr` has the permanent lines.
    pub fn answer_prompts(mut self, mut send_event: impl FnMut(usize)) -> ConformOutput {
        while let Some(event_number) = self.wait_for_prompt() {
            send_event(event_number);
        }
        let code = self.child.wait().unwrap().code();
        let permanent_lines = self.transcript.lines().filter_map(|line| line.rsplit("\x1b[2K").next());
        let stderr =
            Vec::from_iter(permanent_lines.filter(|line| !line.contains("so far") && !line.contains("checks done")));
        let output = CommandOutput { code, stdout: String::new(), stderr: stderr.join("\n") };
        assert!(self.directory.get_path("run.json").exists(), "{output:?}");
        ConformOutput { json: self.directory.read_json("run.json"), output }
    }
}

impl Drop for ManualRun {
    fn drop(&mut self) {
        // hookproof gets SIGHUP when its terminal closes.
        let _ = (self.child.kill(), self.child.wait());
    }
}
