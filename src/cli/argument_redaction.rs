//! Redacts the command line for reports.
//!
//! Any argument may be an unlabelled secret, so a value is displayed only if it is known to be safe.

use hookproof_checks::redact::{Candidate, REDACTED, Redactor, is_non_secret, is_program_name};

pub fn format_current_command() -> String {
    format_arguments(&get_arguments())
}

/// Removes from `text` the values of this process's arguments that have a sensitive name.
pub fn redact_secrets(text: &str) -> String {
    create_redactor(&get_arguments()).redact(text)
}

fn get_arguments() -> Vec<String> {
    std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into_owned()).collect()
}

fn create_redactor(arguments: &[String]) -> Redactor {
    // The value of `--tls-key` is a path, which errors must name.
    let arguments = Vec::from_iter(arguments.iter().map(|argument| argument.replacen("--tls-key", "--tls-file", 1)));
    Candidate::find_named_in_arguments(&arguments).into_iter().collect()
}

fn format_arguments(arguments: &[String]) -> String {
    let redactor = create_redactor(arguments);
    let command_start =
        arguments.iter().position(|argument| argument == "--").map_or(arguments.len(), |index| index + 1);
    let redacted = redactor.redact_arguments(arguments);
    let format_argument = |(index, argument): (usize, &String)| {
        let previous = index.checked_sub(1).map_or("", |index| arguments[index].as_str());
        let (flag, value) = split_flag(previous, argument);
        let prefix = &argument[..argument.len() - value.len()];
        match flag {
            _ if index == command_start && is_program_name(argument) => redactor.redact(argument),
            _ if index >= command_start => format_foreign_argument(argument, &redacted[index], &redactor),
            "--var" => {
                format!("{prefix}{}", format_foreign_argument(value, &redact_variable(value, &redactor), &redactor))
            }
            _ if value.contains("://") && flag != "--secret" => format!("{prefix}{}", format_url(value, &redactor)),
            "--secret" | "--url" => format!("{prefix}{REDACTED}"),
            _ => redactor.redact(argument),
        }
    };
    let quote = |word: String| shlex::try_quote(&word).map_or_else(|_| REDACTED.into(), String::from);
    let words = arguments.iter().enumerate().map(format_argument).map(quote);
    std::iter::once("hookproof".to_owned()).chain(words).collect::<Vec<_>>().join(" ")
}

/// Returns the flag of which `argument` is the value, if any, and that value.
fn split_flag<'a>(previous: &'a str, argument: &'a str) -> (&'a str, &'a str) {
    let assignment = argument.split_once('=').filter(|_| argument.starts_with("--") && previous != "--secret");
    assignment.unwrap_or((previous, argument))
}

fn redact_variable(assignment: &str, redactor: &Redactor) -> String {
    redactor.redact_arguments(&[assignment.to_owned()]).concat()
}

/// Formats an argument that is passed to the producer. Unlike a trace, a report also omits documents and URL queries.
fn format_foreign_argument(argument: &str, redacted: &str, redactor: &Redactor) -> String {
    let name_length = argument.find('=').filter(|&index| !argument[..index].contains([':', '{', '[', '<', '?', ' ']));
    let (prefix, value) = argument.split_at(name_length.map_or(0, |length| length + 1));
    match value {
        _ if is_variable(value) => redactor.redact(argument),
        _ if redacted.ends_with(REDACTED) && !redacted.contains("://") => redacted.into(),
        _ if value.contains("://") => format!("{}{}", redactor.redact(prefix), format_url(value, redactor)),
        _ if value.contains(['{', '[', '<']) && !is_non_secret(value) => {
            format!("{}{REDACTED}", redactor.redact(prefix))
        }
        _ => redacted.into(),
    }
}

/// Whether `value` is a single template variable, such as `{{url}}`.
fn is_variable(value: &str) -> bool {
    let name = value.strip_prefix("{{").and_then(|rest| rest.strip_suffix("}}"));
    name.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || " _.|".contains(c)))
}

/// Formats the URL in `text` without the components that may contain a credential.
fn format_url(text: &str, redactor: &Redactor) -> String {
    // An `@` after the host ends a misparsed password, and `;` starts the options of a connection string.
    let is_plain = |url: &url::Url| !url[url::Position::BeforeHost..].contains(['@', ';']) && !text.contains(' ');
    let Some(mut url) = url::Url::parse(text).ok().filter(|url| url.has_host() && is_plain(url)) else {
        return REDACTED.into();
    };
    let _ = (url.set_password(None), url.set_username(""));
    url.set_query(None);
    url.set_fragment(None);
    let mut redactor = redactor.clone();
    redactor.extend(
        Candidate::find_in_setting("", url.path()).into_iter().filter(|candidate| candidate.value != url.path()),
    );
    redactor.redact(url.as_str().trim_end_matches('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn format_line(line: &str) -> String {
        format_arguments(&shlex::split(line).unwrap())
    }

    #[test]
    fn command_without_secrets_is_unchanged() {
        let line = "conform --out r.md --var 'mode=production' -- curl --retry 4 --max-time 5 -d '{}' '{{url}}'";
        assert_eq!(format_line(line), format!("hookproof {line}"));
    }

    #[test]
    fn potential_secrets_are_redacted() {
        let line = "conform --secret hush1 --secret=hush2 --var key=hush3 --var api=http://u:hush4@h/v1?k=hush5 --url postgres://u:hush/6@h \
                    --url 'Server=h;Password=hush7' --var=a=hush --advertise https://h/T0/hush12345678 \
                    -- curl -H 'Authorization: hush8' -uu:hush9 --user=u:hush10 hush11 '{{url}}' -- --token=hush12 -- hush -phush \
                    -d '{\"a\":\"hush\"}' '{{url}}?k=hush' '{{\"hush\"}}' 'send hush http://h/' hushhush==";
        assert!(!format_line(line).contains("hush"), "{}", format_line(line));
        assert!(format_line(line).contains("api=http://h/v1"), "{}", format_line(line));
        assert!(!format_line("conform -- TOKEN=hush send").contains("hush"));
    }
}
