//! Invalid flags and files, and producers that cannot be tested.

use crate::harness::TestDirectory;

#[test]
fn an_unknown_check_suggests_the_nearest() {
    TestDirectory::new()
        .run("conform --target reference --checks backof-jitter")
        .assert_stderr_contains(2, &["did you mean `backoff-jitter`"]);
}

#[test]
fn an_unknown_target_lists_the_known_ones() {
    TestDirectory::new().run("conform --target nonesuch").assert_stderr_contains(2, &["reference", "alertmanager"]);
}

#[test]
fn target_file_error_has_its_line_number() {
    let directory = TestDirectory::new().with_file("t.toml", "name = 'x'\n[[trigger]]\nrun = ['send', '{{ulr}}']\n");
    directory.run("conform --target t.toml").assert_stderr_contains(2, &["t.toml:3", "`url`"]);
}

#[test]
fn unwritable_report_is_rejected_before_the_run() {
    TestDirectory::new()
        .with_file("file", "")
        .run("conform --target reference --out file/run.md")
        .assert_stderr_contains(2, &["cannot write"]);
}

#[test]
fn a_producer_that_sends_nothing_gives_one_set_up_error() {
    let output = TestDirectory::new()
        .with_file("t.toml", "[[trigger]]\nrun = ['{{self}}', '--version', '{{marker}}']")
        .run("conform --target t.toml --patience 2s");
    output.assert_stderr_contains(3, &["no delivery arrived", "nothing connected", "Likely causes"]);
    assert_eq!(output.stdout, "");
}

#[test]
fn a_command_that_fails_is_reported_with_its_output() {
    TestDirectory::new()
        .run("conform -- '{{self}}' --nonesuch '{{url}}'")
        .assert_stderr_contains(3, &["exited with code 2", "--nonesuch"]);
}

#[test]
fn a_port_in_use_is_named() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    TestDirectory::new()
        .run(&format!("conform --target reference --listen {address}"))
        .assert_stderr_contains(3, &[&address, "in use"]);
}

#[test]
fn startup_error_is_written_to_junit() {
    for (line, code, expected_text) in [
        ("conform --target nonesuch", 2, "no target `nonesuch`"),
        ("compare nonesuch.toml", 2, "cannot read nonesuch.toml"),
        ("claims --strategy-file nonesuch.toml", 2, "cannot read nonesuch.toml"),
        ("report nonesuch.json", 2, "cannot read nonesuch.json"),
        ("soak --events 5 --target t.toml", 3, "no executable program `nonesuch`"),
    ] {
        let directory =
            TestDirectory::new().with_file("t.toml", "[[process]]\nrun = ['nonesuch']\n[[trigger]]\nget = '{{url}}'");
        let directory = directory.with_file("run.xml", "<testsuites/>").with_file("run.json", "older");
        directory
            .run(&format!("{line} --junit run.xml --json run.json"))
            .assert_stderr_contains(code, &[expected_text]);
        let junit = directory.read_text("run.xml");
        assert!(
            junit.contains(expected_text) && quick_junit::Report::deserialize_from_str(&junit).unwrap().errors == 1
        );
        assert_eq!(directory.read_text("run.json"), "older");
    }
}

#[test]
fn junit_error_report_overwrites_only_junit_files() {
    let directory = TestDirectory::new().with_file("t.toml", "oops");
    directory.run("conform --target t.toml --junit t.toml").assert_stderr_contains(2, &["t.toml:1"]);
    assert_eq!(directory.read_text("t.toml"), "oops");
}

#[test]
fn color_flag_applies_to_early_errors() {
    for line in ["conform --target nonesuch", "conform --nonesuch", "claims --dialects nonesuch"] {
        let is_colored = |when: &str, variable: &str| {
            let mut command = TestDirectory::new().build_command(&format!("{line} --color {when}"));
            command.current_dir(".").env(variable, "1").output().unwrap().stderr.contains(&0x1b)
        };
        assert!(is_colored("always", "NO_COLOR") && !is_colored("never", "CLICOLOR_FORCE"), "{line}");
    }
}

#[test]
fn unfinished_checks_are_inconclusive_at_max_time() {
    let run = TestDirectory::new()
        .run_conform("--target reference --max-time 8s --checks signature-present,gives-up-eventually");
    run.assert_passes_except(&[("gives-up-eventually", "inconclusive")]);
    run.output.assert_stdout_contains(3, &["cut short with 1 check inconclusive: the run reached --max-time"]);
}

#[test]
fn target_file_syntax_errors_have_hints() {
    for (line, help) in [
        ("name\u{a0}= 'x'", "U+00A0"),
        ("name = “x”", "curly quotes"),
        ("```toml", "Markdown fence"),
        (r#"vars.engine = "C:\Users\engine.exe""#, "single quotes"),
        ("promises.jitter = '0.25'", "without quotes"),
        ("nmae = 'it’s'", "did you mean `name`"),
    ] {
        let directory = TestDirectory::new().with_file("t.toml", format!("# a target\n{line}\n"));
        directory.run("conform --target t.toml").assert_stderr_contains(2, &["t.toml:2", help]);
    }
}

#[test]
fn filter_with_an_invalid_method_is_rejected() {
    let directory = TestDirectory::new().with_file("t.toml", "filter.method = 'POST.'\n[[trigger]]\nget = '{{url}}'");
    directory.run("conform --target t.toml").assert_stderr_contains(2, &["`POST.` in [filter] is not an HTTP method"]);
}

#[test]
fn target_file_loads_with_any_encoding_and_line_ending() {
    let text = "# a target\n[[trigger]]\nrun = ['{{self}}', '--nonesuch', '{{url}}']\n[promises]\ntimeout = '1.5 S'\n";
    let encode_utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let windows_text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for content in
        [text.into(), text.replace('\n', "\r").into(), encode_utf16(&windows_text), windows_text.into_bytes()]
    {
        let output = TestDirectory::new().with_file("My Engine.TOML", content).run("conform --target 'My Engine.TOML'");
        output.assert_stderr_contains(3, &["[[trigger]] at line 2", "exited with code 2"]);
    }
}
