//! Valid and invalid events in each content mode.

use std::assert_matches;

use serde_json::json;

use super::*;
use crate::request::fixtures::{analyze, build_post};

fn parse_cloud_event(headers: &[(&str, &str)], body: &str) -> CloudEvent {
    match analyze(&build_post(headers, body)).envelope {
        Envelope::CloudEvent(event) => event,
        other => panic!("{other:?}"),
    }
}

fn list_violations_with(overrides: &Value) -> Vec<String> {
    let mut event = json!({"specversion": "1.0", "id": "1", "source": "/a", "type": "a.b"});
    event.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    parse_cloud_event(&[("content-type", "Application/CloudEvents+JSON; charset=utf-8")], &event.to_string()).violations
}

#[test]
fn events_allowed_by_the_specification_are_valid() {
    for overrides in [
        json!({"subject": null, "time": null, "Odd-Name": null, "data": {}, "data_base64": null}),
        json!({"specversion": "0.3", "schemaurl": "/relative", "nested": {"a": 1}}),
        json!({"datacontenttype": "application/vnd.a+json; charset=utf-8", "data": {"a": 1}}),
        json!({"time": "2027-01-05T10:00:00.5+02:00", "count": -5, "flag": true, "note": ""}),
    ] {
        assert_eq!(list_violations_with(&overrides), [""; 0], "{overrides}");
    }
}

#[test]
fn each_violation_is_reported() {
    for (overrides, expected_text) in [
        (json!({"id": null}), "`id` is missing"),
        (json!({"id": 7}), "`id` is not a string"),
        (json!({"type": ""}), "`type` is empty"),
        (json!({"source": "a b"}), "URI reference"),
        (json!({"specversion": "1"}), "`specversion` is not valid"),
        (json!({"time": "2027-01-05 10:00"}), "`time` is not valid"),
        (json!({"dataschema": "/relative"}), "`dataschema` is not valid"),
        (json!({"dataschema": "http://a.example/order schema"}), "not an absolute URI"),
        (json!({"dataschema": "urn:{order}"}), "not an absolute URI"),
        (json!({"time": "2027-01-05 10:00:00Z"}), "upper-case `T`"),
        (json!({"time": "2027-01-05t10:00:00Z"}), "upper-case `T`"),
        (json!({"time": "2027-01-05T10:00:00z"}), "upper-case `T`"),
        (json!({"tenantId": "a"}), "lower-case"),
        (json!({"big": 1_u64 << 31}), "32-bit"),
        (json!({"subject": "a\nb"}), "control"),
        (json!({"datacontenttype": "json"}), "media type"),
        (json!({"datacontenttype": "text/xml", "data": {}}), "a string is expected"),
        (json!({"data": 1, "data_base64": "AA=="}), "both"),
    ] {
        let violations = list_violations_with(&overrides);
        assert!(violations.len() == 1 && violations[0].contains(expected_text), "{overrides}: {violations:?}");
    }
}

#[test]
fn binary_mode_is_read_from_the_headers() {
    let headers = [
        ("ce-specversion", "1.0"),
        ("ce-id", "1"),
        ("ce-source", "/a%20b"),
        ("ce-type", "a"),
        ("content-type", "text/plain"),
    ];
    assert_eq!(
        parse_cloud_event(&headers, "x"),
        CloudEvent { mode: Mode::Binary, violations: vec![], wrong_media_type: None }
    );
    assert_eq!(parse_cloud_event(&headers[1..], "x").violations, ["`specversion` is missing"]);
    let extra = [("ce-datacontenttype", "text/plain"), ("ce-id", "2"), ("ce-subject", "é")];
    assert_eq!(parse_cloud_event(&[&headers[..], &extra].concat(), "x").violations.len(), 3);
}

#[test]
fn binary_mode_requires_percent_encoding_and_a_content_type() {
    let attributes = [("ce-specversion", "1.0"), ("ce-id", "1"), ("ce-source", "/"), ("ce-type", "a")];
    let list_violations =
        |extra: &[(&str, &str)], body| parse_cloud_event(&[&attributes[..], extra].concat(), body).violations;
    let content_type = ("content-type", "text/plain");
    for (subject, expected) in [("100%", "`%`"), ("5%2 off", "`%`"), ("a b", "a space"), ("a\"b", "a space or `\"`")] {
        let violations = list_violations(&[content_type, ("ce-subject", subject)], "x");
        assert!(violations.len() == 1 && violations[0].contains(expected), "{subject}: {violations:?}");
    }
    for header in [("ce-subject", "100%25%20off"), ("ce-subject", "\"a b\""), ("ce-dataschema", "http://a/b%20c")] {
        assert_eq!(list_violations(&[content_type, header], "x"), [""; 0], "{header:?}");
    }
    assert_eq!(list_violations(&[], "x"), ["the request has a body and no Content-Type"]);
    assert_eq!(list_violations(&[("content-type", "json")], "x"), ["its Content-Type is not a media type"]);
    assert_eq!(list_violations(&[], ""), [""; 0]);
}

#[test]
fn batch_violation_includes_the_event_number() {
    let body = r#"[{"specversion":"1.0","id":"1","source":"/","type":"a"}, 5]"#;
    let batch = parse_cloud_event(&[("content-type", "application/cloudevents-batch+json")], body);
    assert_eq!((batch.mode, batch.wrong_media_type), (Mode::Batch, None));
    assert_eq!(batch.violations, ["event 2: the event is not a JSON object"]);
}

#[test]
fn parser_limit_is_not_a_violation() {
    let event = |data: &str| format!(r#"{{"specversion":"1.0","id":"1","source":"/","type":"a","data":{data}}}"#);
    let nested_arrays = format!("{}{}", "[".repeat(200), "]".repeat(200));
    for media_type in ["application/cloudevents+json", "application/json"] {
        for data in [&nested_arrays, r#""\ud83d""#, "1e999"] {
            let envelope = analyze(&build_post(&[("content-type", media_type)], &event(data))).envelope;
            assert_matches!(envelope, Envelope::Unparsed { .. }, "{data}: {envelope:?}");
        }
    }
    let other_format = analyze(&build_post(&[("content-type", "application/cloudevents+own")], r#"{"v":1}"#)).envelope;
    assert_matches!(other_format, Envelope::Unparsed { .. });
    assert_eq!(
        parse_cloud_event(&[("content-type", "application/cloudevents+json")], &event("")).violations,
        ["the body is not JSON"]
    );
}
