//! The sections on the timeout, the signature and the deduplication key.

use hookproof_checks::policy::{DeduplicationKey, RequestTimeout, Signing};
use hookproof_checks::request::{SignatureRecipe, TimeUnit};
use hookproof_checks::time::DisplayDuration;

use super::{format_code, format_text, render_table};

pub fn render_timeout(timeout: RequestTimeout) -> String {
    match timeout {
        RequestTimeout::Closed(duration) => {
            format!("The sender closed a request that got no response after **{}**.", DisplayDuration(duration))
        }
        RequestTimeout::RetriedWithoutClose(duration) => format!(
            "After **{}** without a response, the event was sent again. The first request was not seen to close.",
            DisplayDuration(duration)
        ),
        RequestTimeout::StillOpen(duration) => format!(
            "No timeout was observed: a request that got no response was still open after {}.",
            DisplayDuration(duration)
        ),
    }
}

pub fn render_signing(signing: &Signing) -> String {
    let Signing::Verified { recipes, is_always_present } = signing else {
        return "No signature was found in the request that was examined.".into();
    };
    let introduction = match recipes.len() {
        1 => "The signature verified as follows.",
        _ => "Each of these signatures verified.",
    };
    let caveat = if *is_always_present { "" } else { " **Some requests had no signature.**" };
    let tables = recipes.iter().map(render_recipe);
    Vec::from_iter([format!("{introduction}{caveat}")].into_iter().chain(tables)).join("\n\n")
}

fn render_recipe(recipe: &SignatureRecipe) -> String {
    let mut rows = vec![["Header".into(), format_code(&recipe.header)]];
    let mut add_row = |label: &str, value: Option<String>| rows.extend(value.map(|value| [label.to_owned(), value]));
    add_row("Its value", recipe.header_format.as_deref().map(format_code));
    add_row("Scheme", recipe.scheme.as_deref().map(format_text));
    add_row("Signature", Some(format_code(&recipe.description)));
    let time_source = recipe.timestamp.as_ref().map(|(header, unit)| {
        let time = match unit {
            Some(TimeUnit::Seconds) => "the Unix time in seconds",
            Some(TimeUnit::Milliseconds) => "the Unix time in milliseconds",
            None => "the time, exactly as it is written",
        };
        format!("{time}, from {}", format_code(header))
    });
    let headers = Vec::from_iter(recipe.covered_headers.iter().map(|header| format_code(header))).join(", ");
    let (mut time_source, mut headers) = (time_source, Some(headers).filter(|headers| !headers.is_empty()));
    for &placeholder in &recipe.placeholders {
        let meaning = match placeholder {
            "{timestamp}" => time_source.take(),
            "{id}" => headers.take().map(|header| format!("the value of {header}")),
            "{body}" if recipe.may_sign_decoded_body => {
                Some("the request body, either as received or decoded (decompressed, or a form's `payload` field): the run did not record which".into())
            }
            "{body}" => Some("the request body, byte for byte".into()),
            "{url}" => Some("the endpoint's URL".into()),
            "{path}" => Some("the request's path and query".into()),
            "{method}" => Some("the request's method".into()),
            "{fields}" => Some("each form field's name and value, concatenated in the order of the names".into()),
            _ => None,
        };
        add_row(&format_code(placeholder), meaning);
    }
    add_row("Signed time", time_source);
    add_row("Signed headers", headers);
    if recipe.has_decoded_key {
        add_row("Key", Some("remove any `whsec_` prefix from the secret before decoding it".into()));
    }
    render_table(["Part", "Value"], rows)
}

pub fn render_deduplication_key(key: &DeduplicationKey) -> String {
    const PROPERTIES: &str = "was the same in each retry of an event, and differed between events";
    match key {
        DeduplicationKey::Event { location, is_signed } => format!(
            "Deduplicate on the {}: it {PROPERTIES}. It was {} by a verified signature.",
            format_location(location),
            if *is_signed { "covered" } else { "**not** covered" }
        ),
        DeduplicationKey::Entity { location } => format!(
            "The {} {PROPERTIES}. It may identify an entity that several events share, so it was **not** shown to be \
             a deduplication key.",
            format_location(location)
        ),
        DeduplicationKey::Absent => format!("No id was found that {PROPERTIES}."),
    }
}

fn format_location(location: &str) -> String {
    match location.split_once(' ') {
        Some(("header", name)) => format!("header {}", format_code(name)),
        Some(("body", path)) => format!("body field {}", format_code(path)),
        _ => format!("value at {}", format_code(location)),
    }
}
