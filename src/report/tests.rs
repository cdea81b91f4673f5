//! Renders one fixed run, and one full of hostile text, and writes them out.

use std::assert_matches;
use std::fs;
use std::path::Path;

use anstream::adapter::strip_str;
use hookproof_checks::history::AbortReason;
use hookproof_checks::registry;
use serde_json::{Value, json};

use super::*;

mod ci;

fn build_report_json() -> Value {
    let mut history = serde_json::to_value(hookproof_checks::history::History::default()).unwrap();
    history["coupling"] = json!("behind-hangs");
    history["observed_until"] = json!(133.0);
    history["stalls"] = json!([{ "from": 4.0, "to": 4.5 }, { "from": 9.0, "to": 10.0 }]);
    history["refused"] = json!([{ "at": 1.0, "cause": "not HTTP" }, { "at": 2.0, "cause": "not HTTP" }]);
    history["cut_short"] = json!({ "producer-exited": "`./engine` exited with code 1\nerror: the disk is full" });
    json!({
        "schema": 1, "kind": "conform", "target": "example", "note": "This is a model, so its verdicts are predictions.",
        "command": "hookproof conform --target example.toml", "started": "2026-03-01T12:00:00Z", "history": history,
        "checks": [
            { "id": "cloudevents-structure", "basis": "CloudEvents 1.0", "outcome": "not-applicable",
              "summary": "not a CloudEvent", "evidence": [] },
            { "id": "retries-on-5xx", "basis": "good practice", "outcome": "pass",
              "summary": "retried a 500 after 1.01 s", "evidence": ["500 → 1.01 s → 200"] },
            { "id": "gives-up-eventually", "basis": "good practice", "outcome": "inconclusive",
              "summary": "silent for 2 m after 3 attempts, which does not show that it has stopped, as it may only be waiting",
              "evidence": ["500 → 1 s → 500 → 2 s → 500"], "advice": "Add `longest_gap = \"64s\"` under `[promises]`." },
            { "id": "backoff-jitter", "basis": "good practice", "outcome": "warn",
              "summary": "five sequences kept the same gaps", "evidence": [], "advice": "Randomise each wait." },
            { "id": "honours-retry-after", "basis": "RFC 9110 §10.2.3", "outcome": "fail",
              "summary": "asked to wait 3 s, it came back after 1.02 s",
              "evidence": ["429 → 1.01 s → 200", "429+3s → 1.02 s → 200"],
              "advice": "Read `Retry-After` on a 429, and wait for the longer of that and your own backoff before the next attempt at the same delivery." },
        ],
    })
}

fn build_report() -> Report {
    serde_json::from_value(build_report_json()).unwrap()
}

fn build_document_with_text(text: &str) -> Document {
    build_report_with_text(text).build_document()
}

fn build_report_with_text(text: &str) -> Report {
    let Report::Conform(mut run) = build_report() else { panic!("not a conform report") };
    run.metadata = RunMetadata { target: text.into(), note: Some(text.into()), command: text.into(), ..run.metadata };
    for CheckResult { verdict, .. } in &mut run.checks {
        (verdict.summary, verdict.advice) = (text.into(), Some(text.into()));
        verdict.evidence = vec![text.into(); 40];
    }
    run.history.rejected_requests[0].reason = text.into();
    run.history.abort_reason = Some(AbortReason::ProducerExited(text.into()));
    Report::Conform(run)
}

fn build_outputs(out: &Path, json: &Path) -> Outputs {
    Outputs { out: Some(out.into()), json: Some(json.into()), ..Outputs::default() }
}

#[test]
fn terminal_output_is_readable_without_color() {
    insta::assert_snapshot!("terminal", strip_str(&terminal::render_document(&build_report().build_document(), 120)));
}

#[test]
fn markdown_adds_the_passes_and_the_command() {
    insta::assert_snapshot!("markdown", markdown::render_document(&build_report().build_document()));
}

#[test]
fn evaluated_report_round_trips_through_json() {
    let Report::Conform(ConformReport { metadata, history, .. }) = build_report() else {
        panic!("not a conform report")
    };
    let report = Report::Conform(ConformReport::from_history(metadata, registry::CORE, history));
    let json = serde_json::to_value(&report).unwrap();
    assert_eq!([&json["schema"], &json["kind"], &json["target"]], [&json!(1), &json!("conform"), &json!("example")]);
    assert_eq!(json["checks"][0]["id"], registry::CORE[0].id);
    assert_eq!(json["checks"][0]["outcome"], "inconclusive");
    assert_eq!(serde_json::from_str::<Report>(&json.to_string()).unwrap(), report);
}

#[test]
fn unknown_schema_version_is_rejected() {
    let mut json = build_report_json();
    json["schema"] = json!(2);
    assert!(serde_json::from_value::<Report>(json).unwrap_err().to_string().contains("has schema 2"));
}

#[test]
fn terminal_and_markdown_escape_control_characters() {
    let document = build_document_with_text("a\x1b[2J\x07\r\0\u{9b}\u{202e}\u{2066}\u{2028}\nforged");
    for rendered in [terminal::render_document(&document, 120), markdown::render_document(&document)] {
        assert!(!rendered.contains("\x1b[2J"));
        assert!(!rendered.contains(['\x07', '\r', '\0', '\u{9b}', '\u{202e}', '\u{2066}', '\u{2028}']));
    }
    assert_eq!(escape_control_characters("a\r\nb\x1b\u{202e}é"), "a\nb\\u{1b}\\u{202e}é");
}

#[test]
fn long_text_is_truncated_and_wrapped() {
    let document = build_document_with_text(&"語x\n".repeat(20_000));
    assert!(markdown::render_document(&document).len() < 300_000);
    for width in [50, 120] {
        let page = strip_str(&terminal::render_document(&document, width)).to_string();
        assert!(page.len() < 300_000);
        assert!(page.lines().all(|line| textwrap::core::display_width(line) <= width.into()), "{width}");
    }
}

#[test]
fn markdown_escapes_markup() {
    for (raw, escaped) in [
        ("<img src=x> ![a](b) *c* &lt;", r"\<img src=x\> !\[a\](b) \*c\* \&lt;"),
        (r"a | \`<d>`", r"a \| \\`<d>`"),
        ("`b|<c>`", r"\`b\|\<c\>\`"),
        ("`<a>`` <b>`", r"\`\<a\>\`\` \<b\>\`"),
        ("one ` <a>", r"one \` \<a\>"),
        ("    # a\n- b", r"\# a - b"),
        ("---", r"\---"),
        ("1. http://a.test www.a.test @a", r"1\. http\://a.test www\.a.test @&#8288;a"),
    ] {
        assert_eq!(markdown::render_inline(&raw.into()), escaped);
    }
    assert!(markdown::render_document(&build_document_with_text("````")).ends_with("`````text\n````\n`````\n"));
}

#[test]
fn files_are_written_to_new_directories_with_default_permissions() {
    let directory = tempfile::tempdir().unwrap();
    let (out, json) = (directory.path().join("a/b/run.md"), directory.path().join("run.json"));
    fs::write(&json, "old").unwrap();
    let default_permissions = json.metadata().unwrap().permissions();
    build_outputs(&out, &json).prepare_paths(&[]).unwrap();
    assert_eq!(fs::read_dir(out.parent().unwrap()).unwrap().count(), 0);
    assert_eq!(fs::read_to_string(&json).unwrap(), "old");
    assert!(build_outputs(&out, &json).write_formats(&build_report()).is_empty());
    assert_eq!(serde_json::from_slice::<Report>(&fs::read(json).unwrap()).unwrap(), build_report());
    assert_eq!(out.metadata().unwrap().permissions(), default_permissions);
}

#[test]
fn invalid_paths_are_rejected_before_the_run() {
    let directory = tempfile::tempdir().unwrap();
    let (file, stdout) = (directory.path().join("file"), Path::new("-"));
    for outputs in [build_outputs(&file, &directory.path().join("a/../file")), build_outputs(stdout, stdout)] {
        assert_matches!(outputs.prepare_paths(&[]), Err(OutputError::DuplicatePath { .. }));
    }
    fs::write(&file, "").unwrap();
    for invalid_path in [directory.path(), &file.join("run.md"), &directory.path().join("new/")] {
        assert_matches!(
            build_outputs(invalid_path, stdout).prepare_paths(&[]),
            Err(OutputError::Unwritable { .. }),
            "{invalid_path:?}"
        );
    }
}

#[test]
fn one_failing_file_does_not_stop_the_other() {
    let directory = tempfile::tempdir().unwrap();
    let json = directory.path().join("run.json");
    assert_matches!(
        build_outputs(directory.path(), &json).write_formats(&build_report())[..],
        [OutputError::Unwritable { .. }]
    );
    assert!(json.is_file());
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    outputs::write_to_stream(writer, "text").unwrap();
}
