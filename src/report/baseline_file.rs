//! Writes the baseline of `--baseline-out`: the part of a `conform` report that `--baseline` reads.

use std::io;

use serde_json::json;

use super::{CheckResult, ConformReport, Schema, json};

pub fn render_baseline(run: &ConformReport) -> io::Result<String> {
    let checks = run.checks.iter().map(|CheckResult { id, verdict, waiver, .. }| {
        let mut entry =
            json!({ "id": id, "outcome": verdict.outcome, "summary": verdict.summary, "evidence": verdict.evidence });
        waiver.iter().for_each(|reason| entry["waiver"] = reason.as_str().into());
        entry
    });
    let mut baseline =
        json!({ "schema": Schema, "kind": "conform", "target": run.metadata.target, "checks": Vec::from_iter(checks) });
    // This makes `--baseline` reject the file.
    run.history.abort_reason.iter().for_each(|reason| baseline["history"] = json!({ "cut_short": reason }));
    json::render_report(&baseline)
}
