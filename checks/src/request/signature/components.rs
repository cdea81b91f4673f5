//! The signature base of RFC 9421, and the value of each component in it (section 2).

use sfv::{BareItem, Dictionary, FieldType, InnerList, Item, List, ListEntry, Parameters, Parser};

use super::request_url::RequestUrl;
use crate::request::RawRequest;

const MAX_COMPONENT_COUNT: usize = 64;
const KNOWN_PARAMETERS: [&str; 5] = ["sf", "key", "bs", "tr", "name"];

/// Returns `None` if a component cannot be derived.
pub fn build_base(raw: &RawRequest, url: &RequestUrl<'_>, input: &InnerList) -> Option<String> {
    if input.items.len() > MAX_COMPONENT_COUNT {
        return None;
    }
    let line = |item: &Item| Some(format!("{}: {}\n", item.serialize(), derive_component(raw, url, item)?));
    let lines: String = input.items.iter().map(line).collect::<Option<_>>()?;
    Some(format!("{lines}\"@signature-params\": {}", vec![ListEntry::InnerList(input.clone())].serialize()?))
}

fn derive_component(raw: &RawRequest, url: &RequestUrl<'_>, item: &Item) -> Option<String> {
    if item.params.keys().any(|key| !KNOWN_PARAMETERS.contains(&key.as_str())) {
        return None;
    }
    let (path, query) = url.path_and_query.split_once('?').unwrap_or((&url.path_and_query, ""));
    Some(match get_name(item)? {
        "@method" => raw.method.clone(),
        "@scheme" => url.scheme.to_owned(),
        "@authority" => {
            let default_port = if url.scheme == "https" { ":443" } else { ":80" };
            url.authority.trim_end_matches(default_port).to_lowercase()
        }
        "@target-uri" => url.to_string(),
        "@request-target" if raw.target.starts_with('/') => url.path_and_query.clone(),
        "@request-target" => raw.target.clone(),
        "@path" => if path.is_empty() { "/" } else { path }.to_owned(),
        "@query" => format!("?{query}"),
        "@query-param" => {
            percent_encode(&raw.parse_query().find(|(field_name, _)| is_query_parameter(item, field_name))?.1)
        }
        _ => derive_field(raw, item)?,
    })
}

fn derive_field(raw: &RawRequest, item: &Item) -> Option<String> {
    // Bytes that are not UTF-8 have been lost.
    let field_value =
        join_field_lines(raw, item).filter(|field_value| !field_value.contains(char::REPLACEMENT_CHARACTER))?;
    if has_flag(item, "bs") {
        iter_field_lines(raw, item).map(|line| Item::new(line.as_bytes().to_vec()).into()).collect::<List>().serialize()
    } else if let Some(key) = get_string_parameter(&item.params, "key") {
        vec![parse_dictionary(&field_value).get(key)?.clone()].serialize()
    } else if has_flag(item, "sf") {
        // The field's type is unknown, but text that parses as several types has the same serialisation in each.
        Parser::new(&field_value)
            .parse::<List>()
            .map_or_else(|_| parse_dictionary(&field_value).serialize(), |list| list.serialize())
    } else {
        Some(field_value)
    }
}

/// Joins all lines of the header or trailer that `item` names.
pub fn join_field_lines(raw: &RawRequest, item: &Item) -> Option<String> {
    let lines: Vec<_> = iter_field_lines(raw, item).collect();
    (!lines.is_empty()).then(|| lines.join(", "))
}

fn iter_field_lines<'a>(raw: &'a RawRequest, item: &'a Item) -> impl Iterator<Item = &'a str> {
    let section = if has_flag(item, "tr") { &raw.trailers } else { &raw.headers };
    section.iter().filter(|(field_name, _)| Some(field_name.as_str()) == get_name(item)).map(|(_, value)| value.trim())
}

/// Whether `item` is the `@query-param` component for the name `decoded`.
pub fn is_query_parameter(item: &Item, decoded: &str) -> bool {
    get_name(item) == Some("@query-param")
        && get_string_parameter(&item.params, "name") == Some(&percent_encode(decoded))
}

fn percent_encode(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

pub fn get_name(item: &Item) -> Option<&str> {
    item.bare_item.as_string().map(|name| name.as_str())
}

pub fn get_parameter<'a>(parameters: &'a Parameters, name: &str) -> Option<&'a BareItem> {
    parameters.iter().find(|(key, _)| key.as_str() == name).map(|(_, value)| value)
}

pub fn get_string_parameter<'a>(parameters: &'a Parameters, name: &str) -> Option<&'a str> {
    get_parameter(parameters, name)?.as_string().map(|text| text.as_str())
}

fn has_flag(item: &Item, flag: &str) -> bool {
    get_parameter(&item.params, flag).and_then(BareItem::as_boolean) == Some(true)
}

/// Returns an empty dictionary if `text` does not parse.
pub fn parse_dictionary(text: &str) -> Dictionary {
    Parser::new(text).parse().unwrap_or_default()
}
