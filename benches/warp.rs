//! How much producer time the core suite covers in a second, on each small producer with a 27-hour schedule.

use std::error::Error;
use std::process::Command;

use serde_json::Value;

fn main() -> Result<(), Box<dyn Error>> {
    let runtimes = ["python", "node", "java", "go", "rust"];
    let cases = runtimes.into_iter().flat_map(|runtime| [(runtime, Some("sleep")), (runtime, Some("poll"))]);
    for (runtime, wait_mode) in cases.chain([("postgresql", None)]) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hookproof"));
        command.args(["conform", "--warp", "--json", "-", "--target"]);
        command.arg(format!("{}/tests/producers/slow_schedule/{runtime}.toml", env!("CARGO_MANIFEST_DIR")));
        let output = command.args(wait_mode.map(|wait_mode| format!("--var=manner={wait_mode}"))).output()?;
        let report: Value =
            serde_json::from_slice(&output.stdout).map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())?;
        let history = &report["history"];
        let get_seconds = |value: &Value| value.as_f64().ok_or("the run was not warped");
        let (warped_seconds, real_seconds) =
            (get_seconds(&history["observed_until"])?, get_seconds(&history["warp"]["real_time"])?);
        let checks = report["checks"].as_array().ok_or("no checks")?;
        let inconclusive_count = checks.iter().filter(|check| check["outcome"] == "inconclusive").count();
        println!(
            "warp: {runtime} {}: {:.1} h in {real_seconds:.1} s, {:.0}x (goal: 1000x), {inconclusive_count} undecided",
            wait_mode.unwrap_or("poll"),
            warped_seconds / 3600.0,
            warped_seconds / real_seconds
        );
    }
    Ok(())
}
