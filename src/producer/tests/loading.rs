//! Parsing and validation of target files.

use hookproof_checks::request::RawRequest;
use miette::{GraphicalReportHandler, GraphicalTheme};

use super::*;

fn render_error(text: &str, vars: &[(&str, &str)]) -> String {
    let mut report = String::new();
    let handler = GraphicalReportHandler::new_themed(GraphicalTheme::none()).with_width(400).with_context_lines(20);
    handler.render_report(&mut report, &parse_target(text, vars).unwrap_err()).unwrap();
    report
}

#[test]
fn each_error_has_location_and_hint() {
    let cases = [
        ("nmae = 'a'", ":1:1]", "did you mean `name`?"),
        ("[promises]\nlongest_gpa = '1s'", ":2:1]", "did you mean `longest_gap`?"),
        ("[[replay]]\r\nget = 'http://a/{{makrer}}'", ":2:19]", "did you mean `marker`?"),
        ("[[setup]]\nget = 'http://a/{{marker}}'", ":2:19]", "`marker` has no value in [[setup]]"),
        ("[vars]\na = '{{topic}}'\n[[setup]]\nrun = ['{{a}}']", ":2:8]", "through `a`"),
        ("[vars]\na = '{{b}}'\nb = '{{a}}'\n[[setup]]\nrun = ['{{a}}']", ":3:8]", "a -> b -> a"),
        ("[[setup]]\nrun = ['{{id}}']\ncapture.id = '$.id'", ":2:11]", "follow its capture"),
        ("[[setup]]\nget = 'http://a'\npost = 'http://a'", ":3:8]", "one HTTP call or one command"),
        ("[[setup]]\nget = 'localhost:80'", ":2:7]", "start it with http://"),
        ("[[setup]]\nrun = ['{{env.HOOKPROOF_UNSET}}']", ":2:11]", "HOOKPROOF_UNSET is not set"),
        ("[[setup]]\nrun = ['a']\ncapture = { id = '$.[' }", ":3:", "neither a JSONPath"),
        ("[[setup]]\nrun = ['a', '{{url']", ":2:", "bad template"),
        ("[[setup]]\nrun = 'a b'", ":2:7]", "each item by itself"),
        ("[setup]\nrun = ['a']", ":1:1]", "double brackets"),
        ("[status]\nrun = ['a']", ":1:1]", "`delivered`, `dead` or both"),
        ("[[process]]\nrun = ['a']\nfiles = { '../x' = '' }", ":3:", "not a plain path"),
        ("[vars]\nurl = 'a'", ":2:7]", "built-in"),
        ("[[process]]\nrun = ['a']\nname = ''", ":1:1]", "is empty"),
        ("[[process]]\nrun = ['a']\nname = 'a,b'", ":1:1]", "a comma"),
        ("[[process]]\nrun = ['a']\nname = \"a\\tb\"", ":1:1]", "a control character"),
        ("[[process]]\nrun = ['a']\nname = 'a '", ":1:1]", "end with a space"),
        ("[[process]]\nrun = ['a']\nname = 'a'\n[[process]]\nrun = ['a']\nname = 'a'", ":4:1]", "named `a`"),
        ("[[process]]\nrun = ['a']\nname = 'process 2'\n[[process]]\nrun = ['a']", ":4:1]", "named `process 2`"),
        ("[[rotate]]\nrun = ['a']", ":1:1]", "neither uses nor captures `new_secret`"),
        ("[[rollback]]\nrun = ['a']", ":1:1]", "does not use {{marker}}"),
        ("[[setup]]\nrun = ['{{new_secret}}']", ":2:11]", "use it in [[rotate]]"),
        ("[database]", ":1:1]", "needs `dialect` or `url`"),
        ("[database]\ndialect = 'sqlite'", ":2:11]", "postgresql"),
        ("[database]\ndialect = 'mysql'\nurl = 'redis://a'", ":3:7]", "of a redis server"),
        ("[database]\nurl = 'rediss://a'", ":2:7]", "demands TLS"),
        ("[database]\nurl = '{{database.url}}'", ":2:10]", "until the database has started"),
        ("[database]\nurl = '{{marker}}'", ":2:10]", "no value in [database]"),
        ("[[setup]]\nrun = ['{{database.url}}']", ":2:11]", "has no [database]"),
        ("database.dialect = 'redis'\n[[setup]]\nrun = ['{{database.prot}}']", ":3:11]", "did you mean `port`?"),
        ("database.dialect = 'redis'\n[[setup]]\nrun = ['{{database}}']", ":3:11]", "needs an attribute"),
        ("database.dialect = 'redis'\n[vars]\ndatabase = 'a'", ":3:12]", "built-in"),
    ];
    for (text, location, expected_text) in cases {
        assert_contains_all(
            &render_error(&format!("{text}{TRIGGER}"), &[]),
            &[&format!("engine.toml{location}"), expected_text],
        );
    }
}

#[test]
fn a_target_needs_a_trigger_whose_event_can_be_recognised() {
    assert_contains_all(&render_error("", &[]), &["no [[trigger]]"]);
    assert_contains_all(&render_error("[[trigger]]\nrun = ['a']", &[]), &["neither {{url}} nor {{marker}}"]);
    assert_contains_all(
        &Target::from_command(&["curl".into()], &[]).unwrap_err().to_string(),
        &["neither {{url}} nor {{marker}}"],
    );
}

#[test]
fn unused_var_flag_is_rejected() {
    let text = "[vars]\nserver = 'a'\n[[trigger]]\nrun = ['{{server}}', '{{url}}']";
    assert_contains_all(&render_error(text, &[("sever", "b")]), &["never uses", "did you mean `server`?"]);
}

#[test]
fn the_source_in_an_error_shows_no_credentials() {
    let text = r#"secret = "hunter-é1"
[[process]]
run = ["engine", "--api-key", "hunter2", "-u", "me:hunter3", "postgres://me:hunter4@db/x"]
env = { ANY = "hunter5" }
files = { "a.yml" = "password: hunter6" }
[[trigger]]
post = "http://a/{{makrer}}?token=hunter7"
headers = { Authorization = "Bearer hunter8" }
"#;
    for text in [text.to_owned(), text.replace("hunter8\" }", "hunter8"), text.replace("{ ANY = \"hunter5\" }", "1")] {
        let report = render_error(&text, &[]);
        assert!(!report.contains("hunter") && report.contains("{{makrer}}"), "{report}");
    }
}

#[test]
fn routing_follows_where_the_url_is_used() {
    let through_var = "[vars]\nto = '{{url}}'\n[[trigger]]\nrun = ['{{to}}', '{{marker}}']";
    assert_eq!(parse_target(through_var, &[]).unwrap().get_routing(), Routing::UrlPerEvent);
    assert_eq!(parse_target(through_var, &[("to", "{{url}}")]).unwrap().get_routing(), Routing::OneUrl);
    let subscribed = format!("[[subscribe]]\nrun = ['{{{{url}}}}']{TRIGGER}");
    assert_eq!(parse_target(&subscribed, &[]).unwrap().get_routing(), Routing::Subscriptions);
    let command = Target::from_command(&["/bin/curl".into(), "a\"\n{{url}}".into()], &[]).unwrap();
    assert_eq!(
        (command.name.as_str(), command.is_command_producer(), command.get_routing()),
        ("curl", true, Routing::UrlPerEvent)
    );
}

#[test]
fn filter_matches_only_requests_that_meet_every_condition() {
    let text = format!("[filter]\nmethod = 'post'\nbody_contains = 'firing'\nheader.X-Kind = 'alert'{TRIGGER}");
    let filter = parse_target(&text, &[]).unwrap().filter;
    let headers = vec![("x-kind".into(), "alert".into())];
    let matching = RawRequest { method: "POST".into(), headers, body: b"is firing".into(), ..RawRequest::default() };
    assert!(filter.matches(&matching));
    assert!(!filter.matches(&RawRequest { method: "PUT".into(), ..matching.clone() }));
    assert!(!filter.matches(&RawRequest { headers: Vec::new(), ..matching.clone() }));
    assert!(!filter.matches(&RawRequest { body: b"resolved".into(), ..matching }));
}

#[test]
fn the_schema_describes_a_step_as_it_is_written() {
    let schema = Target::schema().to_value();
    assert_eq!(schema["properties"]["trigger"]["items"]["$ref"], "#/$defs/Step");
    assert_eq!(schema["$defs"]["Step"]["additionalProperties"], false);
}

#[test]
fn documented_examples_load() {
    let documentation = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/targets.md")).unwrap();
    let examples: Vec<_> = documentation.split("```toml").skip(1).filter_map(|rest| rest.split("```").next()).collect();
    assert!(examples.len() > 2);
    for example in examples {
        parse_target(&format!("{example}{}", if example.contains("[[trigger]]") { "" } else { TRIGGER }), &[]).unwrap();
    }
}

#[test]
fn waivers_are_keyed_by_the_registered_id() {
    let target =
        parse_target(&format!("schema = 1\nwarp = true\n{TRIGGER}[waive]\nBackoff_Jitter = ' one\ttenant '"), &[]);
    let target = target.unwrap();
    assert!(target.requests_warp());
    assert_eq!(Vec::from_iter(target.waivers), [("backoff-jitter", "one tenant".to_owned())]);
}

#[test]
fn invalid_schemas_waivers_and_logins_name_their_cause() {
    for (head, tail, expected) in [
        ("schema = 2\nnew_key = 1", "", "the file has schema 2"),
        ("schema = '1'", "", "write schema = 1"),
        ("schema = 0", "", "write schema = 1"),
        ("", "[waive]\nbackoff-jiter = 'x'", "did you mean `backoff-jitter`"),
        ("", "[waive]\nbackoff-jitter = ' '", "has no reason"),
        ("", "[waive]\nbackoff-jitter = 'a'\nbackoff_jitter = 'b'", "waived twice"),
        ("", "[[login]]\nget = 'http://a'\ncapture = { secret = '$' }", "capture `secret` in [[setup]]"),
        ("", "[[login]]\nget = 'http://a/{{marker}}'", "no value in [[login]]"),
    ] {
        let error = render_error(&format!("{head}{TRIGGER}{tail}"), &[]);
        assert_contains_all(&error.split_whitespace().collect::<Vec<_>>().join(" "), &[expected]);
    }
}
