//! Reads a flag without clap, for settings that must apply even if the command line is invalid.

use std::ffi::OsString;

/// The value of the first `flag VALUE` or `flag=VALUE` before `--`.
pub fn find_value(arguments: impl Iterator<Item = OsString>, flag: &str) -> Option<OsString> {
    let mut arguments = arguments.take_while(|argument| argument != "--");
    let prefix = format!("{flag}=");
    while let Some(argument) = arguments.next() {
        if argument == flag {
            return arguments.next().filter(|value| value == "-" || !value.as_encoded_bytes().starts_with(b"-"));
        } else if let Some(value) = argument.to_str().and_then(|argument| argument.strip_prefix(&prefix)) {
            return Some(value.into());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_only_a_value_of_hookproofs_own_flag() {
        for (line, expected) in [
            ("conform --bad --junit a.xml", Some("a.xml")),
            ("conform --junit=a.xml -- send --junit=b.xml", Some("a.xml")),
            ("conform --junit -", Some("-")),
            ("conform --junit --strict", None),
            ("conform -- send --junit=b.xml", None),
        ] {
            assert_eq!(find_value(line.split(' ').map(Into::into), "--junit"), expected.map(Into::into), "{line}");
        }
    }
}
