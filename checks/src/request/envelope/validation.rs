//! Validates a CloudEvent against the specification's MUST requirements.

use iri_string::types::{UriReferenceStr, UriStr};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value, json};

use crate::request::RawRequest;

pub const REQUIRED_ATTRIBUTES: [&str; 4] = ["id", "source", "specversion", "type"];
const OPTIONAL_ATTRIBUTES: [&str; 4] = ["time", "dataschema", "subject", "datacontenttype"];
const DATA_MEMBERS: [&str; 2] = ["data", "data_base64"];
pub const MAX_VIOLATION_COUNT: usize = 10;

pub fn validate_batch(events: &[Value]) -> Vec<String> {
    let validate_numbered = |(event, event_number)| {
        validate_event(event).into_iter().map(move |violation| format!("event {event_number}: {violation}"))
    };
    events.iter().zip(1..).flat_map(validate_numbered).take(MAX_VIOLATION_COUNT).collect()
}

pub fn validate_headers(raw: &RawRequest) -> Vec<String> {
    let mut violations = Vec::new();
    let mut attributes = Map::new();
    for (name, header_value) in raw.headers.iter().filter_map(|(name, value)| Some((name.strip_prefix("ce-")?, value)))
    {
        if name == "datacontenttype" || DATA_MEMBERS.contains(&name) {
            violations.push(format!("the header ce-{name} is not allowed in binary mode"));
            continue;
        }
        let unquoted = header_value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(header_value);
        let decoded = percent_decode_str(unquoted).decode_utf8().ok().filter(|_| header_value.is_ascii());
        if decoded.is_none() {
            violations.push(format!("the header ce-{name} is not percent-encoded UTF-8"));
        } else if has_bare_percent_sign(unquoted) {
            violations.push(format!("the header ce-{name} has a `%` that is not percent-encoded as %25"));
        } else if unquoted == header_value && header_value.contains([' ', '"']) {
            violations.push(format!("the header ce-{name} has a space or `\"` that is not percent-encoded"));
        }
        // A URI's percent-encoding is indistinguishable from the HTTP binding's, so accept either interpretation.
        let is_uri = ["source", "dataschema"].contains(&name) && UriReferenceStr::new(unquoted).is_ok();
        let value = decoded.as_deref().filter(|_| !is_uri).unwrap_or(unquoted);
        if attributes.insert(name.to_owned(), value.into()).is_some() {
            violations.push(format!("the header ce-{name} appears more than once"));
        }
    }
    // In binary mode, Content-Type carries this attribute.
    let content_type = raw.get_header("content-type").filter(|value| !value.is_empty());
    if content_type.is_some_and(|value| !is_media_type(value)) {
        violations.push("its Content-Type is not a media type".into());
    }
    violations.extend(validate_event(&attributes.into()));
    violations
}

fn has_bare_percent_sign(text: &str) -> bool {
    let starts_with_hex_pair = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    !text.split('%').skip(1).all(starts_with_hex_pair)
}

fn is_media_type(text: &str) -> bool {
    text.replace(" ;", ";").parse::<mime::Mime>().is_ok()
}

/// The SDK's parser also accepts a space, `t` or `z`, and a minus sign outside ASCII.
fn has_strict_time_separators(time: &str) -> bool {
    time.is_ascii() && !time.contains([' ', 't', 'z'])
}

pub fn validate_event(event: &Value) -> Vec<String> {
    let Some(members) = event.as_object() else { return vec!["the event is not a JSON object".into()] };
    let get_member = |name: &str| members.get(name).filter(|value| !value.is_null());
    // Version 0.3 allows maps as extensions, and encodes its data differently.
    let is_current = event["specversion"] != "0.3";
    let missing =
        REQUIRED_ATTRIBUTES.iter().filter(|name| get_member(name).is_none()).map(|name| format!("`{name}` is missing"));
    let attributes = members.iter().filter(|(name, value)| !value.is_null() && !DATA_MEMBERS.contains(&name.as_str()));
    let invalid = attributes.filter_map(|(name, value)| {
        validate_attribute(name, value, is_current).map(|reason| format!("`{name}` {reason}"))
    });
    let mut violations: Vec<_> = missing.chain(invalid).take(MAX_VIOLATION_COUNT).collect();
    if is_current {
        // The SDK does not recognise a JSON media type that has parameters or upper-case letters.
        let media_type = get_member("datacontenttype").and_then(Value::as_str).and_then(|text| text.parse().ok());
        let is_json = media_type.is_none_or(|m: mime::Mime| m.subtype() == "json" || m.suffix() == Some(mime::JSON));
        let media_type = json!(if is_json { "application/json" } else { "text/plain" });
        let data = DATA_MEMBERS.into_iter().filter_map(|name| Some((name, get_member(name)?)));
        let error = find_sdk_error(data.chain([("datacontenttype", &media_type)]));
        violations.extend(error.map(|reason| format!("the data is not valid ({reason})")));
    }
    violations
}

fn validate_attribute(name: &str, value: &Value, is_current: bool) -> Option<String> {
    let is_defined = REQUIRED_ATTRIBUTES.contains(&name) || OPTIONAL_ATTRIBUTES.contains(&name);
    let violation = match value.as_str() {
        _ if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit()) => {
            "has a name that is not all lower-case letters and digits"
        }
        None if is_defined => "is not a string",
        None if !is_current
            || value.is_boolean()
            || value.as_i64().is_some_and(|event_number| i32::try_from(event_number).is_ok()) =>
        {
            return None;
        }
        None => "is not a string, a boolean or a 32-bit integer",
        Some("") if is_defined => "is empty",
        Some(text) if text.chars().any(is_forbidden) => "holds a control character or a noncharacter",
        Some(text) if name == "source" && UriReferenceStr::new(text).is_err() => "is not a URI reference",
        Some(text) if name == "dataschema" && UriStr::new(text).is_err() => "is not valid (it is not an absolute URI)",
        Some(text) if name == "time" && !has_strict_time_separators(text) => {
            "is not valid (it must be RFC 3339 with an upper-case `T` and `Z`, and no space)"
        }
        Some(text) if name == "datacontenttype" && !is_media_type(text) => "is not a media type",
        Some(_) if is_defined => {
            return find_sdk_error([(name, value)]).map(|reason| format!("is not valid ({reason})"));
        }
        Some(_) => return None,
    };
    Some(violation.to_owned())
}

fn is_forbidden(c: char) -> bool {
    c.is_control() || ('\u{fdd0}'..='\u{fdef}').contains(&c) || u32::from(c) & 0xfffe == 0xfffe
}

/// Parses `members` in an otherwise valid event, because the SDK reports only its first error, without a location.
fn find_sdk_error<'a>(members: impl IntoIterator<Item = (&'a str, &'a Value)>) -> Option<String> {
    let mut event = json!({"specversion": "1.0", "id": "1", "source": "/", "type": "t"});
    for (name, value) in members {
        event[name] = value.clone();
    }
    let error = serde_json::from_value::<cloudevents::Event>(event).err()?.to_string();
    // A type error quotes the data, which may hold anything.
    Some(if error.starts_with("invalid type") { "a string is expected".into() } else { error })
}
