//! Runs the binary as a user would, and measures it.

mod memory;

use std::fmt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    pub time: Duration,
    /// The peak memory of hookproof without its children. `None` outside Linux, or if the run ends before the first
    /// sample.
    pub megabytes: Option<u64>,
}

impl fmt::Display for Cost {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{:.2?}", self.time)?;
        self.megabytes.map_or(Ok(()), |megabytes| write!(formatter, ", {megabytes} MB"))
    }
}

/// The median of `run_count` runs of `hookproof LINE` in `directory`, each of which must exit with `expected_code`.
pub fn measure_median(directory: &Path, line: &str, expected_code: i32, run_count: usize) -> Result<Cost> {
    let mut costs = (0..run_count).map(|_| measure_run(directory, line, expected_code)).collect::<Result<Vec<_>>>()?;
    costs.sort();
    Ok(costs[run_count / 2])
}

fn measure_run(directory: &Path, line: &str, expected_code: i32) -> Result<Cost> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hookproof"));
    command.args(line.split(' ')).current_dir(directory).stdout(Stdio::null()).stderr(Stdio::piped());
    let started_at = Instant::now();
    let child = command.spawn()?;
    let (pid, (stop_sender, stop_receiver)) = (child.id(), mpsc::channel::<()>());
    let sampler = std::thread::spawn(move || {
        let mut peak = None;
        while stop_receiver.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout) {
            peak = peak.max(memory::read_peak_megabytes(pid));
        }
        peak
    });
    let (output, time) = (child.wait_with_output()?, started_at.elapsed());
    drop(stop_sender);
    assert_eq!(
        output.status.code(),
        Some(expected_code),
        "hookproof {line}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(Cost { time, megabytes: sampler.join().map_err(|_| "the watcher panicked")? })
}
