//! Runs the recipes of docs/ci.md from its text, against a correct producer and a defective one.

use std::path::Path;
use std::process::Command;

use crate::harness::{CommandOutput, TestDirectory, run_rows_concurrently};

const PAGE: &str = include_str!("../../docs/ci.md");

/// The engine's policy, and the exit code that a recipe must have for it.
const POLICIES: [(&str, i32); 2] = [("recommended", 0), ("mimic", 1)];

/// Returns the code block whose first line is a comment that names the file.
fn find_recipe(file_name: &str) -> &'static str {
    let mut blocks = PAGE.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1);
    blocks.find(|text| text.lines().next().unwrap().ends_with(&format!(" {file_name}"))).unwrap()
}

fn create_project(recipe_file_name: &str, policy: &str) -> TestDirectory {
    let target = hookproof::producer::presets::REFERENCE.replace("\"recommended\"", &format!("{policy:?}"));
    TestDirectory::new().with_file("hookproof.toml", target).with_file(recipe_file_name, find_recipe(recipe_file_name))
}

/// Runs `script` with the built command on the PATH.
fn run_shell(directory: &TestDirectory, script: &str) -> CommandOutput {
    let binary_directory = Path::new(env!("CARGO_BIN_EXE_hookproof")).parent().unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(directory.get_path("")).env_remove("GITHUB_ACTIONS");
    shell.env("PATH", format!("{}:{}", binary_directory.display(), std::env::var("PATH").unwrap()));
    // As in `TestDirectory::build_command`.
    shell.env("TMPDIR", "/dev/shm").output().unwrap().into()
}

fn assert_test_runner_gates(recipe_file_name: &str, script: &str, success_text: &str) {
    run_rows_concurrently(&POLICIES, |&(policy, expected_code)| {
        let expected_text = if expected_code == 0 { success_text } else { "FAIL replay-protection" };
        run_shell(&create_project(recipe_file_name, policy), script)
            .assert_stdout_contains(expected_code, &[expected_text]);
    });
}

#[test]
#[ignore = "needs pytest"]
fn the_pytest_recipe_fails_only_for_a_defective_producer() {
    assert_test_runner_gates("test_webhooks.py", "pytest --color=no", "1 passed");
}

#[test]
#[ignore = "needs node"]
fn the_node_recipe_fails_only_for_a_defective_producer() {
    assert_test_runner_gates("webhooks.test.mjs", "node --test", "pass 1");
}

#[test]
#[ignore = "needs check-jsonschema"]
fn the_gitlab_recipe_is_valid_and_writes_its_artifacts() {
    let recipe = find_recipe(".gitlab-ci.yml");
    let get_value =
        |key: &str| recipe.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix(": ")).unwrap();
    run_rows_concurrently(&POLICIES, |&(policy, expected_code)| {
        let directory = create_project(".gitlab-ci.yml", policy);
        run_shell(&directory, "check-jsonschema --builtin-schema vendor.gitlab-ci .gitlab-ci.yml")
            .assert_stdout_contains(0, &["ok"]);
        run_shell(&directory, get_value("script")).assert_stdout_contains(expected_code, &["replay-protection"]);
        assert_eq!(directory.read_text(get_value("junit")).contains("<failure"), expected_code != 0);
        assert!(directory.read_text(get_value("paths").trim_matches(['[', ']'])).contains("<html"));
    });
}
