//! A file that exceeds a limit is rejected with a short error, and never exhausts the stack or the memory.

use crate::harness::TestDirectory;

fn format_trigger(argument: &str) -> String {
    format!("[[trigger]]\nrun = ['{{{{self}}}}', '{{{{url}}}}', '{argument}']\n")
}

/// `level_count` levels of `width` variables, each of which uses the whole previous level `repeat_count` times.
fn format_nested_vars(level_count: usize, width: usize, repeat_count: usize) -> String {
    let format_value = |level: usize| match level {
        0 => "x".repeat(10_000),
        _ => (0..width).map(|var| format!("{{{{v{}_{var}}}}}", level - 1).repeat(repeat_count)).collect(),
    };
    let lines = (0..level_count)
        .flat_map(|level| (0..width).map(move |var| format!("v{level}_{var} = '{}'\n", format_value(level))));
    format!("[vars]\n{}{}", lines.collect::<String>(), format_trigger(&format!("{{{{v{}_0}}}}", level_count - 1)))
}

#[test]
fn each_limit_of_a_target_file_is_named() {
    let dotted = format!("{{ {}a = ", "a.".repeat(60));
    for (text, code, expected_error) in [
        ("#".repeat((1 << 20) + 1), 2, "limit of 1 MiB"),
        (format!("[[trigger]]\njson = {}1{}", dotted.repeat(10), "}".repeat(10)), 2, "limit of 80"),
        (format!("name = '{}' oops", "x".repeat(70_000)), 2, "t.toml:1:70011"),
        (format_trigger(&format!("{{{{ url{} }}}}", "~url".repeat(20_000))), 2, "limit of 2000 bytes"),
        (format!("event_id = '${}.a{}'", "[?@".repeat(30), "]".repeat(30)), 2, "limit of 10"),
        (format_trigger(&format!("{{% if url %}}{}{{% endif %}}", "{% elif url %}".repeat(5_000))), 2, "limit of 200 "),
        (format_nested_vars(14, 1, 1), 2, "limit of 12"),
        (format_nested_vars(11, 8, 1), 2, "limit of 100000 times"),
        (format_nested_vars(3, 1, 1_000), 3, "limit of 16 MiB"),
    ] {
        let output = TestDirectory::new().with_file("t.toml", text).run("conform --target t.toml");
        output.assert_stderr_contains(code, &[expected_error]);
        assert!(output.stderr.len() < 3_000, "{output:?}");
    }
}
