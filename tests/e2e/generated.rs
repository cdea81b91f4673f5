//! Files that are generated from the code must match it. `UPDATE_GENERATED=1 cargo test generated` rewrites them.

use std::path::Path;

use hookproof_checks::registry;

use crate::harness::TestDirectory;

fn assert_current(name: &str, generated: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, generated).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap().replace("\r\n", "\n") == generated,
        "{name} is stale: run `UPDATE_GENERATED=1 cargo test generated`"
    );
}

#[test]
fn the_page_of_checks_is_current() {
    assert_current("docs/checks.md", &hookproof::report::check_docs::render_checks_page());
}

#[test]
fn the_manual_pages_are_current() {
    let directory = TestDirectory::new();
    clap_mangen::generate_to(hookproof::cli::command(), directory.get_path("")).unwrap();
    assert!(directory.read_text("hookproof-conform.1").contains("warp"));
    for page in std::fs::read_dir(directory.get_path("")).unwrap() {
        let name = page.unwrap().file_name().into_string().unwrap();
        assert_current(&format!("docs/man/{name}"), &directory.read_text(&name));
    }
}

#[test]
fn the_schemas_are_current() {
    for (name, schema) in [
        ("report", hookproof::report::Report::generate_schema()),
        ("target", hookproof::producer::Target::schema()),
        ("strategy", hookproof_claims::Strategy::generate_schema()),
    ] {
        assert_current(&format!("schemas/{name}.json"), &format!("{:#}\n", schema.as_value()));
    }
}

#[test]
fn every_check_is_listed_and_explained() {
    let directory = TestDirectory::new();
    let ids: Vec<_> = registry::list_all().map(|check| check.id).collect();
    directory.run("checks").assert_stdout_contains(0, &ids);
    for check in registry::list_all() {
        directory
            .run(&format!("checks {}", check.id))
            .assert_stdout_contains(0, &[check.title, check.probe, check.basis, check.advice]);
    }
    directory.run("checks retry-on-429").assert_stderr_contains(2, &["did you mean `retries-on-429`"]);
}

#[test]
fn each_shell_gets_completions() {
    let directory = TestDirectory::new();
    for shell in ["bash", "zsh", "fish", "PowerShell", "elvish"] {
        directory.run(&format!("completions {shell}")).assert_stdout_contains(0, &["compare", "baseline"]);
    }
    directory.run("completions csh").assert_stderr_contains(2, &["csh", "bash"]);
}
