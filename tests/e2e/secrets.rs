//! No secret reaches any output, whichever way it enters a run and however the producer returns it.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use crate::harness::{CommandOutput, TestDirectory};

const FORMAT_FLAGS: &str = "--out r.md --json r.json --junit r.xml --html r.html";
const FORMAT_FILES: [&str; 5] = ["r.md", "r.json", "r.xml", "r.html", "summary.md"];
const SIGNING_SECRET: &str = "whsec_Zq8x/T3vLm9K+2RwY7bNc5Hs";
/// Prints its arguments after the URL and `$UPSTREAM`, and sends them in a body and in a header.
const ECHO_SCRIPT: &str = r#"url=$1; shift
echo "arguments: $* $UPSTREAM" >&2
curl -s -o /dev/null -H "X-Copy: $*" --data-binary "copy $* $UPSTREAM" "$url""#;

/// Runs `command` with every format and GitHub's outputs. Returns the text of each output by name.
fn run_with_all_formats(
    directory: &TestDirectory,
    command: &str,
    arguments: &str,
) -> (CommandOutput, Vec<(&'static str, String)>) {
    let mut command = directory.build_command(&format!("{command} {FORMAT_FLAGS} {arguments}"));
    command.env("GITHUB_ACTIONS", "true").env("GITHUB_STEP_SUMMARY", directory.get_path("summary.md"));
    let output: CommandOutput = command.env("HOOK_SECRET", SIGNING_SECRET).output().unwrap().into();
    let files = FORMAT_FILES
        .into_iter()
        .filter(|name| directory.get_path(name).exists())
        .map(|name| (name, directory.read_text(name)));
    let texts =
        [("stdout", output.stdout.clone()), ("stderr", output.stderr.clone())].into_iter().chain(files).collect();
    (output, texts)
}

/// Asserts that no output holds 8 consecutive characters of any of `secrets`, even across a line break.
#[track_caller]
fn assert_no_leak(outputs: &[(&str, String)], secrets: &[impl AsRef<str>]) {
    for (name, text) in outputs {
        let joined: String = text.split_whitespace().collect();
        for secret in secrets.iter().map(AsRef::as_ref) {
            let mut fragments =
                (0..=secret.len().saturating_sub(8)).map(|start| &secret[start..secret.len().min(start + 8)]);
            assert_eq!(fragments.find(|fragment| joined.contains(fragment)), None, "{name} leaks {secret}:\n{text}");
        }
    }
}

#[track_caller]
fn assert_reports_have_no_leak(
    directory: &TestDirectory,
    command: &str,
    arguments: &str,
    secrets: &[impl AsRef<str>],
) -> CommandOutput {
    let (output, texts) = run_with_all_formats(directory, command, arguments);
    assert_eq!(texts.len(), FORMAT_FILES.len() + 2, "{output:?}");
    assert_no_leak(&texts, secrets);
    output
}

#[test]
fn no_argument_of_a_command_leaks_when_it_is_echoed_and_sent() {
    let directory = TestDirectory::new().with_file("send.sh", ECHO_SCRIPT);
    let command =
        "-v -- sh send.sh '{{url}}' production 4 -- --token=Kd2RwY7bNc5H -ume:swordfish Jm3vQx81LpZa -pquartzite";
    let secrets = ["Kd2RwY7bNc5H", "swordfish", "Jm3vQx81LpZa", "quartzite"];
    let output = assert_reports_have_no_leak(&directory, "soak --events 3 --fault-rate 0", command, &secrets);
    assert!(output.stderr.contains("arguments: production 4 -- --token=[redacted]"), "{output:?}");
    assert_reports_have_no_leak(&directory, "conform --checks signature-present", command, &secrets);
    let report = directory.read_json("r.json");
    let body = report["history"]["deliveries"][0]["attempts"][0]["request"]["body"].as_str().unwrap();
    assert!(body.starts_with("copy production 4 -- --token=[redacted] -u"), "{body}");

    std::fs::rename(directory.get_path("r.json"), directory.get_path("saved.json")).unwrap();
    assert_reports_have_no_leak(&directory, "report", "saved.json", &secrets);
}

#[test]
fn a_command_that_cannot_start_leaks_no_argument() {
    for command in ["TOKEN=swordfish curl '{{url}}'", "'curl -ume:swordfish {{url}}'", "./absent swordfish '{{url}}'"] {
        let (output, texts) = run_with_all_formats(&TestDirectory::new(), "conform -v", &format!("-- {command}"));
        output.assert_stderr_contains(3, &["no executable program"]);
        assert_no_leak(&texts, &["swordfish"]);
    }
}

#[test]
fn a_signing_secret_is_hidden_in_every_encoding() {
    let key = STANDARD.decode(&SIGNING_SECRET["whsec_".len()..]).unwrap();
    let escape_all = |escape: fn(u8) -> String| SIGNING_SECRET.bytes().map(escape).collect::<String>();
    let forms = [
        SIGNING_SECRET.replace('/', "%2f"),
        SIGNING_SECRET.replace('+', "\\u002B"),
        STANDARD.encode(format!("a:{SIGNING_SECRET}"))[4..].to_owned(),
        URL_SAFE_NO_PAD.encode(SIGNING_SECRET),
        hex::encode(SIGNING_SECRET),
        hex::encode_upper(&key),
        escape_all(|byte| format!("&#{byte};")),
        escape_all(|byte| format!("%25{byte:02X}")),
    ];
    let target = r#"
        secret = "{{env.HOOK_SECRET}}"
        [[trigger]]
        run = ["sh", "send.sh", "{{url}}?copy={{ secret | urlencode }}"]
        delivers = true
    "#;
    let script = r#"cat forms.txt >&2; curl -s -o /dev/null --data-binary @forms.txt "$1""#;
    let directory = TestDirectory::new()
        .with_file("t.toml", target)
        .with_file("send.sh", script)
        .with_file("forms.txt", forms.join(", "));
    assert_reports_have_no_leak(&directory, "conform -v --checks signature-present", "--target t.toml", &forms);
    assert_reports_have_no_leak(&directory, "compare -v --checks signature-present", "t.toml t.toml", &forms);
}

#[test]
fn a_key_in_a_query_or_a_header_is_hidden_and_an_idempotency_key_is_not() {
    let script = r#"curl -s -o /dev/null --retry 1 --retry-delay 1 -H 'X-Webhook-Key: Kd2RwY7bNc5H' -H "Idempotency-Key: evt_$$" -d x "$1?key=Jm3vQx81LpZa""#;
    let directory = TestDirectory::new().with_file("send.sh", script);
    let command = "conform --checks signature-present";
    assert_reports_have_no_leak(&directory, command, "-- sh send.sh '{{url}}'", &["Kd2RwY7bNc5H", "Jm3vQx81LpZa"]);
    assert!(directory.read_text("r.json").contains(r#""sample": "evt_"#));
}

#[test]
fn an_env_value_that_a_process_or_a_step_logs_is_hidden() {
    let target = r#"
        [[process]]
        run = ["sh", "engine.sh"]
        env = { UPSTREAM = "quartzite-Kd2RwY7b", MODE = "production", WORKERS = 4, DATA = "/var/lib/engine" }
        [[trigger]]
        run = ["sh", "send.sh", "{{url}}"]
        env = { UPSTREAM = "{{upstream}}" }
        [[trigger]]
        run = ["sh", "-c", "sleep 1; touch sent"]
    "#;
    let engine = r#"echo "using $UPSTREAM $MODE $WORKERS $DATA"; until test -e sent; do sleep 0.05; done; exit 5"#;
    let directory = TestDirectory::new()
        .with_file("send.sh", ECHO_SCRIPT)
        .with_file("engine.sh", engine)
        .with_file("t.toml", target);
    let arguments = "-v --checks retries-on-5xx --target t.toml --var upstream=swordfish";
    assert_reports_have_no_leak(&directory, "conform", arguments, &["quartzite-Kd2RwY7b", "swordfish"]);
    assert!(directory.read_text("r.json").contains("using [redacted] production 4 /var/lib/engine"));
}

#[test]
fn an_inherited_credential_is_hidden() {
    let directory =
        TestDirectory::new().with_file("send.sh", r#"curl -s -d "copy $(printf %s "$HOOK_SECRET" | base64)" "$1""#);
    let arguments = "--checks signature-present -- sh send.sh '{{url}}'";
    assert_reports_have_no_leak(&directory, "conform", arguments, &[STANDARD.encode(SIGNING_SECRET)]);
}

#[test]
fn an_error_in_the_flags_quotes_no_credential() {
    for arguments in ["--target http://me:swordfish@127.0.0.1/", "--target x --advertise http://me:swordfish@h:x/"] {
        let (output, texts) = run_with_all_formats(&TestDirectory::new(), "conform", arguments);
        output.assert_stderr_contains(2, &["http://me:[redacted]@"]);
        assert_no_leak(&texts, &["swordfish"]);
    }
}

#[test]
fn a_secret_that_is_captured_after_it_was_seen_is_hidden() {
    let target = r#"
        [[trigger]]
        run = ["sh", "send.sh", "{{url}}"]
        [[trigger]]
        run = ["cat", "value.json"]
        capture = { token = "$.value" }
    "#;
    let script = r#"cat value.json; curl -s -o /dev/null --data-binary @value.json "$1"; sleep 0.3"#;
    let directory = TestDirectory::new()
        .with_file("t.toml", target)
        .with_file("send.sh", script)
        .with_file("value.json", r#"{"value":"Kd2RwY7bNc5H"}"#);
    let command = "conform -v --checks retries-on-5xx --patience 2s";
    assert_reports_have_no_leak(&directory, command, "--target t.toml", &["Kd2RwY7bNc5H"]);
    assert!(directory.read_text("r.json").contains(r#"{\"value\":\"[redacted]\"}"#));
}

#[test]
fn an_error_in_a_target_file_shows_no_argument_that_may_be_a_secret() {
    let target = "[[trigger]]\nrun = ['curl', '-ume:swordfish', 'Kd2RwY7bNc5H', '{{ulr}}']";
    let (output, texts) =
        run_with_all_formats(&TestDirectory::new().with_file("t.toml", target), "conform", "--target t.toml");
    output.assert_stderr_contains(2, &["unknown variable `ulr`"]);
    assert_no_leak(&texts, &["swordfish", "Kd2RwY7bNc5H"]);
}
