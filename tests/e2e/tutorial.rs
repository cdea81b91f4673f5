//! Follows docs/tutorial.md as a reader would.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod slow {
    use crate::harness::TestDirectory;

    const PAGE: &str = include_str!("../../docs/tutorial.md");

    #[test]
    #[ignore = "needs node and redis-server"]
    fn tutorial_commands_print_the_documented_output() {
        let mut directory = TestDirectory::new();
        let packages = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/producers/tutorial/node_modules");
        std::os::unix::fs::symlink(packages, directory.get_path("node_modules")).unwrap();
        let mut commands = Vec::new();
        for block in PAGE.split("```").skip(1).step_by(2) {
            let (language, text) = block.split_once('\n').unwrap();
            match language {
                "js" | "toml" => directory = directory.with_file(parse_file_name(text), text),
                "diff" => {
                    let patched = apply_diff(&directory.read_text(parse_file_name(text)), text);
                    directory = directory.with_file(parse_file_name(text), patched);
                }
                "console" => commands.push(run_console_block(&directory, text)),
                "yaml" => {
                    let (_, arguments) = text.split_once("args: ").unwrap();
                    assert_eq!(commands.last(), Some(&format!("conform {}", arguments.trim())));
                }
                other => panic!("no way to follow a block of {other}"),
            }
        }
        assert_eq!(commands.len(), PAGE.matches("$ hookproof").count());
        assert!(!directory.read_text("baseline.json").contains("inconclusive"));
    }

    fn apply_diff(text: &str, diff: &str) -> String {
        let collect_side = |sign: char| {
            let lines = diff.lines().skip(1).filter_map(|line| line.strip_prefix([sign, ' ']));
            Vec::from_iter(lines).join("\n")
        };
        assert!(text.contains(&collect_side('-')), "{diff}");
        text.replace(&collect_side('-'), &collect_side('+'))
    }

    fn parse_file_name(text: &str) -> &str {
        text.lines().next().and_then(|line| line.split_once(' ')).unwrap().1
    }

    /// Runs a block's command, and returns its arguments. `…` stands for any output, and the exit code is 0 unless shown.
    fn run_console_block(directory: &TestDirectory, block: &str) -> String {
        let (session, code) = block.split_once("$ echo $?").unwrap_or((block, "0"));
        let (command, expected_output) = session.split_once('\n').unwrap();
        let arguments = command.strip_prefix("$ hookproof ").unwrap();
        let output = directory.run(arguments);
        let fragments: Vec<_> = expected_output
            .split('…')
            .map(|fragment| fragment.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect();
        output.assert_stdout_contains(
            code.trim().parse().unwrap(),
            &fragments.iter().map(String::as_str).collect::<Vec<_>>(),
        );
        arguments.to_owned()
    }
}

#[test]
fn the_example_targets_are_valid() {
    let directory = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/targets");
    for name in ["minio", "urllib3"] {
        assert_eq!(hookproof::producer::Target::load(&directory.join(format!("{name}.toml")), &[]).unwrap().name, name);
    }
}
