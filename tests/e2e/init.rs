//! `init`, and targets that deliver nothing.

use hookproof::producer::presets;

use crate::harness::{Server, TestDirectory};

#[test]
fn default_template_runs_with_and_without_its_status_step() {
    let directory = TestDirectory::new();
    directory.run("init").assert_stdout_contains(0, &["hookproof conform --target hookproof.toml"]);
    let engine = Server::start_reference(&directory);
    let conform = format!("--target hookproof.toml --var api={} --checks", engine.url);
    directory.run_conform(&format!("{conform} signature-verifies")).assert_passes_except(&[]);

    let keys = ["capture = { delivery", "[status]", "get =", "field =", "delivered =", "dead ="];
    let text =
        keys.iter().fold(directory.read_text("hookproof.toml"), |text, key| text.replace(&format!("# {key}"), key));
    directory
        .with_file("hookproof.toml", text)
        .run_conform(&format!("{conform} no-retry-on-permanent"))
        .assert_passes_except(&[]);
}

#[test]
fn each_preset_is_written_as_it_is_compiled_in() {
    let directory = TestDirectory::new();
    for preset in presets::ALL.iter() {
        let path = format!("my targets/{}.toml", preset.name);
        directory
            .run(&format!("init {} --out '{path}'", preset.name.to_uppercase()))
            .assert_stdout_contains(0, &[&path]);
        assert_eq!(directory.read_text(&path), preset.text);
    }
    directory.run("init gitlab").assert_stderr_contains(2, &["`gitlab`", "gitea, svix"]);
    assert!(!directory.get_path("hookproof.toml").exists());
}

#[test]
fn existing_file_is_not_overwritten() {
    let directory = TestDirectory::new().with_file("hookproof.toml", "mine");
    directory.run("init gitea").assert_stderr_contains(2, &["hookproof.toml already exists", "--out"]);
    assert_eq!(directory.read_text("hookproof.toml"), "mine");
}

#[test]
fn a_service_that_accepts_events_and_sends_no_webhooks_gives_one_error() {
    let directory = TestDirectory::new();
    // With no subscription, the reference engine is such a service.
    let engine = Server::start_reference(&directory);
    let target = format!(
        "[[trigger]]\npost = '{}/v1/events'\njson = {{ type = 'a', data = ['{{{{marker}}}}', '{{{{url}}}}'] }}",
        engine.url
    );
    let output = directory.with_file("silent.toml", target).run("conform --target silent.toml --patience 3s");
    let hints = ["ALLOWED_HOST_LIST", "inactive", "group_wait", "--advertise", "sends no webhooks", "--verbose"];
    output.assert_stderr_contains(3, &hints);
    assert_eq!((output.stderr.matches("error:").count(), output.stdout.as_str()), (1, ""), "{output:?}");
    let (while_waiting, _) = output.stderr.split_once("error:").unwrap();
    assert!(while_waiting.contains("ALLOWED_HOST_LIST"), "{output:?}");
}
