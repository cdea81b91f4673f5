//! Decides which parts of an argument, a setting or a field are treated as secrets.

use std::collections::HashSet;
use std::path::Path;
use std::sync::LazyLock;

use super::Confidence;
use super::names::{is_credential_name, is_identifier_name, is_metadata_name, is_sensitive_name};
use super::patterns::find_credentials;

/// A word inside a script or a payload needs this length, and both letters and digits.
const MIN_TOKEN_BYTES: usize = 8;
const MAX_PASSPHRASE_BYTES: usize = 128;
const MAX_SMALL_NUMBER_DIGITS: usize = 5;

/// Common configuration and HTTP words. A value that consists only of these is not treated as a secret.
static COMMON_WORDS: LazyLock<HashSet<&str>> =
    LazyLock::new(|| include_str!("common_words.txt").split_whitespace().collect());

/// A value to redact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Candidate<'a> {
    pub value: &'a str,
    pub confidence: Confidence,
}

impl<'a> Candidate<'a> {
    fn from_possible_secret(value: &'a str) -> Self {
        Self { value, confidence: Confidence::Possible }
    }

    /// Returns the credentials in `text` that match by name or by pattern.
    pub fn find_in_text(text: &'a str) -> Vec<Self> {
        let credentials = find_credentials(text.as_bytes()).into_iter();
        let candidates =
            credentials.filter_map(|found| Some(Self { value: text.get(found.range)?, confidence: found.confidence }));
        // In a script, a credential's name is followed by an expression.
        let is_expression = |value: &str| value.starts_with(['$', '{', '[']) || value.contains(['(', '\n']);
        let is_ambiguous = |found: &Self| found.confidence == Confidence::Possible && is_non_secret(found.value);
        candidates.filter(|found| !is_expression(found.value) && !is_ambiguous(found)).collect()
    }

    /// Returns the secrets in a header, JSON member, capture or variable. Only a sensitive name marks a value as
    /// secret.
    pub fn find_in_field(name: &str, value: &'a str) -> Vec<Self> {
        let mut candidates = Self::find_in_text(value);
        if !is_sensitive_name(name) || is_boolean_or_empty(value) {
            return candidates;
        }
        let confidence = if is_credential_name(name) { Confidence::Certain } else { Confidence::Possible };
        if is_url(value) {
            candidates.extend(find_tokens(value));
        } else if !is_non_secret(value) || confidence == Confidence::Certain && !is_metadata_name(name) {
            candidates.push(Self { value, confidence });
            candidates.extend(find_header_parts(value).map(|value| Self { value, confidence }));
        }
        candidates
    }

    /// Returns the secrets in an environment variable or flag value, where a secret may have any `name`.
    pub fn find_in_setting(name: &str, value: &'a str) -> Vec<Self> {
        let mut candidates = Self::find_in_field(name, value);
        if is_non_secret(value) || is_identifier_name(name) {
            return candidates;
        }
        if is_single_value(value) {
            candidates.push(Self::from_possible_secret(value));
        }
        candidates.extend(find_tokens(value));
        candidates
    }

    /// Returns the secrets in the value of `{{env.NAME}}`, which passes a credential of any name or length to a target
    /// file.
    pub fn find_in_environment(name: &str, value: &'a str) -> Vec<Self> {
        let mut candidates = Self::find_in_setting(name, value);
        candidates.extend((!is_non_secret(value) && !is_url(value)).then_some(Self::from_possible_secret(value)));
        candidates
    }

    /// Returns the secrets in a variable that every command inherits. The target does not reference it, so it affects
    /// no verdict.
    pub fn find_in_inherited_variable(name: &str, value: &'a str) -> Vec<Self> {
        let values = Self::find_in_field(name, value).into_iter().map(|candidate| candidate.value);
        values
            .filter(|value| value.len() >= MIN_TOKEN_BYTES && !is_non_secret(value))
            .map(Self::from_possible_secret)
            .collect()
    }

    /// The secrets in a command's arguments.
    pub fn find_in_arguments(arguments: &'a [String]) -> Vec<Self> {
        let find = |Argument { name, value }| {
            let mut candidates = Self::find_in_setting(name, value);
            candidates.extend(get_password(name, value).map(|value| Self { value, confidence: Confidence::Certain }));
            candidates
        };
        parse_arguments(arguments).flat_map(find).collect()
    }

    /// Returns the secrets in `command`. The first element is searched only if it is not a program name, such as
    /// `TOKEN=x` or a whole command line in one string.
    pub fn find_in_command(command: &'a [String]) -> Vec<Self> {
        let has_program = command.first().is_some_and(|program| is_program_name(program));
        Self::find_in_arguments(&command[usize::from(has_program)..])
    }

    /// Returns the secrets in `arguments` that have a sensitive name.
    pub fn find_named_in_arguments(arguments: &'a [String]) -> Vec<Self> {
        parse_arguments(arguments).flat_map(|Argument { name, value }| Self::find_in_field(name, value)).collect()
    }
}

/// False for what a shell would have read as an assignment, a flag or several words.
pub fn is_program_name(word: &str) -> bool {
    !word.starts_with('-') && !word.contains(['=', ' ', '@', ':']) || Path::new(word).is_file()
}

/// For each of `arguments`, the suffix that may be a secret and that has no structure worth showing.
pub fn find_opaque_values(arguments: &[String]) -> impl Iterator<Item = Option<&str>> {
    parse_arguments(arguments).map(|Argument { name, value }| {
        let is_named = is_sensitive_name(name) && !is_metadata_name(name) && !is_boolean_or_empty(value);
        let is_structured = is_url(value) || value.starts_with(['{', '[', '<']);
        let is_shown = is_structured || is_non_secret(value) || is_identifier_name(name);
        (is_named || !is_shown).then_some(value)
    })
}

/// The value suffix of an argument, and its innermost name.
struct Argument<'a> {
    name: &'a str,
    value: &'a str,
}

fn parse_arguments(arguments: &[String]) -> impl Iterator<Item = Argument<'_>> {
    let previous_arguments = std::iter::once("").chain(arguments.iter().map(String::as_str));
    previous_arguments.zip(arguments).map(|(previous, argument)| {
        let flag = if is_flag(previous) { previous } else { "" };
        let (name, value) = match split_assignment(argument) {
            // Any argument after a sensitive flag is its value, unless it is itself a flag.
            _ if is_sensitive_name(flag) && !is_flag(argument) => (flag, argument.as_str()),
            _ if is_flag(argument) => ("", ""),
            Some((name, value)) if name.starts_with("--") || is_flag(name) => (name, value),
            _ if argument.starts_with('-') && !argument.starts_with("--") => split_short_flag(argument),
            _ => (flag, argument.as_str()),
        };
        // As in `-H 'Authorization: x'`, `--env TOKEN=x` and `env TOKEN=x`.
        let inner = split_assignment(value).filter(|_| !is_sensitive_name(name) && !is_user_flag(name));
        let (name, value) = inner.unwrap_or((name, value));
        Argument { name, value }
    })
}

/// True of `--max-time`, `-sS` and `-port`, but not of `-pSw0rdfish`.
fn is_flag(argument: &str) -> bool {
    match argument.strip_prefix('-') {
        Some(name) if name.starts_with('-') => is_name(name) && !name.split('-').any(is_token),
        Some(name) => {
            let is_cluster = name.len() <= 4 && name.bytes().all(|byte| byte.is_ascii_alphabetic());
            name.len() <= 1 || is_cluster || is_name(name) && (is_common_phrase(name) || is_flag_word(name))
        }
        None => false,
    }
}

/// A Go-style flag such as `-api-token`.
fn is_flag_word(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
        && name.split('-').all(|word| is_common_word(word) || ["token", "secret", "password", "key"].contains(&word))
}

/// Splits `-ume:x` after its flag, and `-sSume:x` after the cluster.
fn split_short_flag(argument: &str) -> (&str, &str) {
    let cluster = argument[1..].trim_start_matches(['s', 'S', 'f', 'L', 'k', 'v', 'i']);
    match cluster.strip_prefix('u').filter(|value| value.contains(':')) {
        Some(value) => ("-u", value),
        None => argument.split_at(argument.ceil_char_boundary(2)),
    }
}

/// Splits `name=value` and `Name: value`, but not a form, a `user:password` or padded base64.
fn split_assignment(text: &str) -> Option<(&str, &str)> {
    let (name, rest) = text.split_at(text.find(['=', ':'])?);
    let value = rest[1..].trim_start();
    let is_assignment = if rest.starts_with('=') {
        value.contains(|c| c != '=') && (name.starts_with('-') || !value.split('&').skip(1).any(|p| p.contains('=')))
    } else {
        !name.starts_with('-') && (rest.starts_with(": ") || is_sensitive_name(name) && !rest.starts_with("://"))
    };
    (is_assignment && is_name(name) && !is_token(name)).then_some((name, value))
}

fn is_user_flag(name: &str) -> bool {
    matches!(name, "-u" | "-U" | "-a" | "--user" | "--proxy-user")
}

fn get_password<'a>(flag: &str, value: &'a str) -> Option<&'a str> {
    let (_, password) = value.split_once(':')?;
    let is_user_info = is_user_flag(flag) && !is_url(value) && !is_non_secret(value);
    is_user_info.then_some(password)
}

/// The token of `Bearer x`, and the values of `a=x; b=y`.
fn find_header_parts(value: &str) -> impl Iterator<Item = &str> {
    let words = value.split(';').filter_map(|part| part.split_whitespace().next_back());
    let parts = words.map(|word| split_assignment(word).map_or(word, |(_, value)| value));
    parts.filter(move |part| *part != value && !is_non_secret(part) && !value.contains('\n'))
}

/// Returns the words of `text` that match the token pattern and do not follow an identifier name.
fn find_tokens(text: &str) -> impl Iterator<Item = Candidate<'_>> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"_-+".contains(c)).filter(|word| !word.is_empty());
    let names = std::iter::once("").chain(words.clone());
    let tokens = names.zip(words).filter(|(name, word)| is_token(word) && !is_identifier_name(name));
    tokens.map(|(_, word)| Candidate::from_possible_secret(word))
}

fn is_token(word: &str) -> bool {
    let has = |class: fn(&u8) -> bool| word.as_bytes().iter().any(class);
    let case_changes =
        word.as_bytes().windows(2).filter(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
    word.len() >= MIN_TOKEN_BYTES
        && has(u8::is_ascii_alphabetic)
        && (has(u8::is_ascii_digit) || case_changes.count() >= 4)
        && !is_common_phrase(word)
        && word.get(..10).is_none_or(|date| date.parse::<chrono::NaiveDate>().is_err())
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

fn is_url(value: &str) -> bool {
    value.split_once("://").is_some_and(|(scheme, _)| is_name(&scheme.replace(['+', ':'], "")))
        && !value.contains(char::is_whitespace)
}

/// False for a URL, a document, a form or a script, whose parts are considered one by one.
fn is_single_value(value: &str) -> bool {
    let is_form = value.split('&').count() > 1 && value.split('&').all(|pair| pair.contains('='));
    let is_script = value.contains(char::is_whitespace)
        && (value.len() > MAX_PASSPHRASE_BYTES || value.contains(['/', ';', '$', '(', '"', '\'', '\n']));
    let is_key = value.contains("PRIVATE KEY-----");
    is_key || !(is_url(value) || value.starts_with(['{', '[', '<']) || is_form || is_script)
}

/// A switch such as `USE_TOKEN=true` is no secret, and its value is in most payloads.
fn is_boolean_or_empty(value: &str) -> bool {
    ["", "true", "false", "none", "null"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

/// Whether `value` cannot be a secret: it is very short, a duration, a path, or only small numbers and common words.
pub fn is_non_secret(value: &str) -> bool {
    value.len() <= 3 || is_common_phrase(value) || crate::time::parse_duration(value).is_ok() || is_path(value)
}

/// True of `production`, `application/json`, `utf-8` and `127.0.0.1:8080`.
fn is_common_phrase(value: &str) -> bool {
    let words = || value.split([' ', '-', '_', '.', ',', ':', ';', '/', '=', '+']).filter(|word| !word.is_empty());
    let is_number = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
    let is_small_number = |word: &str| is_number(word) && word.trim_end_matches('0').len() <= MAX_SMALL_NUMBER_DIGITS;
    // Numbers in groups, as in `1234-5678-9012`, or after a word, as in `test-83127`, may be a code.
    let is_numeric =
        value.bytes().all(|byte| byte.is_ascii_digit() || b".,: ".contains(&byte)) || value.starts_with("localhost:");
    let is_harmless = |word: &str| is_common_word(word) || is_small_number(word) && (is_numeric || word.len() <= 2);
    words().all(is_harmless) && words().next().is_some()
}

fn is_common_word(word: &str) -> bool {
    COMMON_WORDS.contains(word.to_ascii_lowercase().as_str())
}

fn is_path(value: &str) -> bool {
    const EXTENSIONS: [&str; 20] = [
        "py", "js", "mjs", "ts", "rb", "sh", "php", "pl", "go", "jar", "exe", "json", "toml", "yml", "yaml", "ini",
        "conf", "db", "pem", "log",
    ];
    let path = Path::new(value.strip_prefix('@').unwrap_or(value));
    let has_root = ["/", "./", "../", "~/"].iter().any(|root| value.starts_with(root));
    let has_extension = path.extension().is_some_and(|extension| EXTENSIONS.iter().any(|known| extension == *known));
    let has_plain_names =
        value.split(['/', '.', '~', '@']).all(|name| name.is_empty() || is_name(name) && !is_token(name));
    let has_parent = || path.parent().is_some_and(|parent| parent.file_name().is_some() && parent.is_dir());
    (has_root || has_extension) && has_plain_names
        || value.contains(std::path::is_separator)
            && (path.exists() || has_parent() && !value.contains([' ', '?', '=']))
}
