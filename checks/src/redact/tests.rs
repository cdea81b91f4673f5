use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use super::*;

const SECRET: &str = "p&ss/W0rd+<é>\"🚀\\x=%41 end?";

fn create_redactor(secret: &str) -> Redactor {
    let mut redactor = Redactor::default();
    redactor.add_secret(secret);
    redactor
}

fn escape_randomly(text: &str, rng: &mut fastrand::Rng, reserved: &str, escape: fn(char) -> String) -> String {
    text.chars().map(|c| if reserved.contains(c) || rng.u8(..3) == 0 { escape(c) } else { c.to_string() }).collect()
}

/// Applies the encoding with this `index`, with a random choice of the characters to escape and of the alignment.
fn encode_text(text: &str, index: usize, rng: &mut fastrand::Rng) -> String {
    let padded = format!("{}{text}", ":".repeat(rng.usize(..3)));
    match index {
        0 => escape_randomly(text, rng, "%", |c| c.to_string().bytes().map(|byte| format!("%{byte:02x}")).collect()),
        1 => form_urlencoded::byte_serialize(text.as_bytes()).collect(),
        2 => escape_randomly(text, rng, "\\\"", |c| {
            c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect()
        }),
        3 => serde_json::Value::from(text).to_string().replace('/', "\\/"),
        4 => escape_randomly(text, rng, "&", |c| format!("&#x{:x};", u32::from(c))),
        5 => text.replace('&', "&amp;").replace('<', "&lt;").replace('é', "&eacute;").replace('/', "&#47;"),
        6 => STANDARD.encode(padded),
        7 => URL_SAFE_NO_PAD.encode(padded),
        8 => hex::encode(text),
        _ => hex::encode_upper(text),
    }
}

#[test]
fn secret_is_redacted_under_any_three_encodings() {
    const IDENTITY: usize = 10;
    let mut rng = fastrand::Rng::with_seed(1);
    let mut leaks = Vec::new();
    for secret in [SECRET, "whsec_ab/cdefghijklmnop=", "hunter22"] {
        let redactor = create_redactor(secret);
        for combination_index in 0..(IDENTITY + 1).pow(3) {
            let encodings = [0, 1, 2].map(|level| combination_index / (IDENTITY + 1).pow(level) % (IDENTITY + 1));
            let mut encode_all = |text: &str| {
                let indices = encodings.into_iter().filter(|index| *index != IDENTITY);
                indices.fold(text.to_owned(), |text, index| encode_text(&text, index, &mut rng))
            };
            let encoded = encode_all(secret);
            let redacted = redactor.redact(&format!("before ({encoded}) after"));
            let inner_text = redacted.strip_prefix("before (").and_then(|rest| rest.strip_suffix(") after")).unwrap();
            // What may remain is the encoding of the quotes and the padding around the secret.
            let remainder = inner_text.replace(REDACTED, "").len();
            if !inner_text.contains(REDACTED) || (0..1_000).all(|_| encode_all("").len() + 4 < remainder) {
                leaks.push(format!("{encodings:?}: {encoded} -> {inner_text}"));
            }
        }
    }
    assert!(leaks.is_empty(), "{} leaks:\n{}", leaks.len(), leaks.join("\n"));
}

#[test]
fn exactly_the_secret_is_replaced() {
    let redactor = create_redactor("whsec_ab/cdefghijklmnop=");
    for form in [
        "whsec_ab/cdefghijklmnop=",
        "whsec_ab/cdefghijklmnop%3D",
        "ab%2fcdefghijklmnop%3d",
        r"ab\/cdefghijklmnop\u003d",
    ] {
        assert_eq!(redactor.redact(&format!("a=1&b={form}&c=2")), "a=1&b=[redacted]&c=2");
    }
    let basic = STANDARD.encode("whsec_ab/cdefghijklmnop=!");
    assert_eq!(redactor.redact(&format!("is {basic}, ok")), "is [redacted], ok");
}

#[test]
fn decoded_key_is_redacted() {
    let key: Vec<u8> = (0..32_u8).map(|index| index.wrapping_mul(251)).collect();
    let redactor = create_redactor(&format!("whsec_{}", STANDARD.encode(&key)));
    let bytes = |format: fn(&u8) -> String, separator| key.iter().map(format).collect::<Vec<_>>().join(separator);
    let forms = [
        hex::encode(&key),
        URL_SAFE_NO_PAD.encode(&key),
        bytes(|byte| format!("{byte:02X}"), ":"),
        bytes(|byte| format!("{byte:02x}"), " "),
        bytes(|byte| format!("\\x{byte:02x}"), ""),
    ];
    for form in forms {
        assert_eq!(redactor.redact(&format!("key ({form})")), "key ([redacted])");
    }
}

#[test]
fn truncated_or_wrapped_secret_is_redacted() {
    let secret = "Zq8xT3vLm9Kd2RwY7bNc5HsJ";
    let redactor = create_redactor(secret);
    for length in 6..secret.len() {
        let (prefix, suffix) = (&secret[..length], &secret[secret.len() - length..]);
        assert_eq!(redactor.redact(&format!("got {prefix}... more")), "got [redacted]... more");
        assert_eq!(redactor.redact(&format!("{suffix} was sent")), "[redacted] was sent");
    }
    for encoded in [secret.to_owned(), STANDARD.encode(secret), hex::encode(secret)] {
        for index in 1..encoded.len() {
            for separator in ["\n", "\r\n    ", " | ", "\\n", "\x1b[0m"] {
                let wrapped = format!("({}{separator}{})", &encoded[..index], &encoded[index..]);
                assert_eq!(redactor.redact(&wrapped), "([redacted])", "{wrapped:?}");
            }
        }
    }
}

#[test]
fn text_without_a_secret_is_unchanged() {
    let mut redactor = create_redactor("webhook-secret-for-tests");
    redactor.add_secret("flag");
    redactor.add_secret("abc");
    let text =
        r#"webhook-id: abc; 2 s of lag; 100% {"a":"x\u00e9\"","usage":"--token <token> x","Idempotency-Key":"e1"}"#;
    assert_eq!(redactor.redact_all(text), text);
}

#[test]
fn credentials_are_found_by_name_and_by_pattern() {
    let cases = [
        ("/hook?key=S3CR,ET&page=2", "/hook?key=[redacted]&page=2"),
        ("> X-Webhook-Key: S3CRET\n> Host: a", "> X-Webhook-Key: [redacted]\n> Host: a"),
        ("> Cookie: a=1; sid=S3CRET\nb", "> Cookie: [redacted]\nb"),
        ("Authorization: Bearer S3CRET ok", "Authorization: Bearer [redacted] ok"),
        (r#"{"a":"{\"token\": \"S3CRET\"}","b":1}"#, r#"{"a":"{\"token\": \"[redacted]\"}","b":1}"#),
        (r#"{"secrets":{"k":"a\"}b"},"z":1}"#, r#"{"secrets":[redacted],"z":1}"#),
        ("p=%7B%22token%22%3A+%22S3CRET%22%7D", "p=%7B%22token%22%3A+%22[redacted]%22%7D"),
        ("curl -u me:S3CRET --api-key S3CRET x", "curl -u me:[redacted] --api-key [redacted] x"),
        (r"at pg:\/\/me:p@ss@db\/x", r"at pg:\/\/me:[redacted]@db\/x"),
        ("sent <pwd>S3CRET</pwd> whsec_S3CRET", "sent <pwd>[redacted]</pwd> [redacted]"),
        ("unknown key: name", "unknown key: name"),
    ];
    for (text, expected) in cases {
        assert_eq!(Redactor::default().redact_all(text), expected);
    }
}

fn split_arguments(line: &str) -> Vec<String> {
    line.split('|').map(str::to_owned).collect()
}

fn create_redactor_for_arguments(arguments: &[String]) -> Redactor {
    Candidate::find_in_arguments(arguments).into_iter().collect()
}

#[test]
fn every_possibly_secret_argument_is_redacted() {
    let lines = [
        "--|--token=@",
        "--token|@",
        "-ume:@",
        "-sSume:@",
        "-u|me:@",
        "--user=me:@",
        "-p@",
        "@",
        "--|@",
        "--other=@",
        "-token=@",
        "-H|X-Webhook-Key: @",
        "-H|X-Other: @",
        "-HAuthorization: Bearer @",
        "TOKEN=@",
        "--env|OTHER=@",
        "https://h/a?key=@",
        "https://me:@@h/",
        "-d|a=1&password=@",
        r#"-d|{"secret":"@"}"#,
        "-c|send --token @ $0",
        "-Dapi.key=@",
    ];
    for secret in ["swordfish", "Zq8xT3vLm9Kd", "correct-horse-battery", "dGhpcyBpcyBhIGtleQ=="] {
        for line in lines {
            let arguments = split_arguments(&line.replacen('@', secret, 1));
            let redactor = create_redactor_for_arguments(&arguments);
            assert_eq!(redactor.redact(&format!("got {secret}!")), "got [redacted]!", "{arguments:?}");
            assert!(!redactor.redact_arguments(&arguments).concat().contains(&secret[..8]), "{arguments:?}");
        }
    }
}

#[test]
fn non_secret_arguments_are_not_redacted() {
    let line = "--retry|4|-sS|--max-time=30000|true|production|/usr/local/bin/send|./conf/app.yml|sender.py|1.5s|127.0.0.1:8080|\
                -H|Content-Type: application/json|-H|Idempotency-Key: evt_12345678|--token-file|/run/token|--use-token=true|\
                http://127.0.0.1:8080/v1/events|-d|{\"id\":\"evt_12345678\",\"type\":\"invoice.voided\"}";
    let arguments = split_arguments(line);
    let redactor = create_redactor_for_arguments(&arguments);
    assert!(redactor.is_empty(), "{:?}", Candidate::find_in_arguments(&arguments));
    assert_eq!(redactor.redact_arguments(&arguments), arguments);
}

#[test]
fn a_short_secret_in_another_case_is_hidden_only_as_a_whole_word() {
    assert_eq!(create_redactor("TIGER").redact("xTIGERx tiger tigers"), "x[redacted]x [redacted] tigers");
}

#[test]
fn short_unnamed_argument_is_redacted_only_as_a_whole_word() {
    let redactor = create_redactor_for_arguments(&split_arguments("tiger"));
    assert_eq!(redactor.redact("got tiger, not tigers"), "got [redacted], not tigers");
}

#[test]
fn a_possible_secret_changes_no_name_and_no_id() {
    let redactor = create_redactor_for_arguments(&split_arguments("--header|X-Acme-Signature"));
    assert_eq!(redactor.redact("x-acme-signature"), REDACTED);
    assert_eq!(redactor.redact_name("x-acme-signature"), "x-acme-signature");
    assert!(!redactor.is_secret("X-Acme-Signature"));
}

#[test]
fn arbitrary_text_causes_no_panic() {
    let parts = [
        "%",
        "\\",
        "\\u",
        "d83d",
        "&",
        "&#",
        ";",
        "é",
        "\"",
        "'",
        "<",
        ">",
        "</",
        "token",
        "key",
        "=",
        ":",
        "://",
        "@",
        "{",
        "}",
        "[",
        " ",
        "\n",
        "-",
        "-u",
        "Bearer ",
        "whsec_",
        "\x1b[",
        "hunter22",
        "aHVudGVyMjI",
        "41",
        "\\u{",
        "|",
    ];
    let (mut rng, redactor) = (fastrand::Rng::with_seed(2), create_redactor("hunter22"));
    for _ in 0..5_000 {
        let text: String = (0..rng.usize(..12)).map(|_| parts[rng.usize(..parts.len())]).collect();
        assert!(!redactor.redact_all(&text).contains("hunter22"), "{text:?}");
        let arguments = split_arguments(&text);
        assert_eq!(create_redactor_for_arguments(&arguments).redact_arguments(&arguments).len(), arguments.len());
    }
}
