//! The signature schemes that a header name identifies.

use super::DeclaredSignature;
use super::crypto::{Encoding, Hash};
use super::keys::KeyForm;
use super::layout::{BODY, STANDARD_WEBHOOKS, TWILIO};
use super::library::{Library, get_twilio_hash};
use crate::request::RawRequest;
use crate::request::body::Body;

pub const DECLARED: &str = "the declared scheme";
pub const STANDARD: &str = "Standard Webhooks";
/// These two name signatures under the standard's headers that an official library may reject.
pub const STANDARD_LAYOUT: &str = "the layout of Standard Webhooks";
pub const STANDARD_V1A: &str = "the obsolete v1a of Standard Webhooks";
pub const GITEA: &str = "Gitea's scheme";

#[derive(Clone, Copy)]
pub struct Scheme<'a> {
    pub name: &'static str,
    pub header: &'a str,
    pub prefix: &'a str,
    pub layout: &'a str,
    /// The headers that the layout's time and id must come from, where that is fixed.
    pub timestamp: Option<&'a str>,
    pub id: Option<&'a str>,
    pub key: KeyForm,
    /// Absent where the sender may choose.
    pub hash: Option<Hash>,
    pub encoding: Encoding,
    /// The official library whose rules apply.
    pub library: Option<Library>,
}

impl Scheme<'_> {
    /// Lists the reasons for which the scheme's library rejects the request under any key.
    pub fn list_request_errors(&self, raw: &RawRequest, body: &Body) -> Vec<String> {
        self.library.map(|library| library.list_request_errors(raw, body, self)).unwrap_or_default()
    }
}

const fn build_hex_scheme(
    name: &'static str,
    header: &'static str,
    prefix: &'static str,
    layout: &'static str,
) -> Scheme<'static> {
    let (key, hash, encoding) = (KeyForm::Text, Some(Hash::Sha256), Encoding::Hex);
    Scheme { name, header, prefix, layout, timestamp: None, id: None, key, hash, encoding, library: None }
}

const fn build_standard_scheme(header: &'static str, timestamp: &'static str, id: &'static str) -> Scheme<'static> {
    Scheme {
        timestamp: Some(timestamp),
        id: Some(id),
        key: KeyForm::Base64,
        encoding: Encoding::Base64,
        library: Some(Library::StandardWebhooks),
        ..build_hex_scheme(STANDARD, header, "v1,", STANDARD_WEBHOOKS)
    }
}

/// Omits products with a configurable layout (Convoy, Outpost, Grafana), whose header names do not identify a scheme.
const KNOWN_SCHEMES: [Scheme<'static>; 12] = [
    build_standard_scheme("webhook-signature", "webhook-timestamp", "webhook-id"),
    build_standard_scheme("svix-signature", "svix-timestamp", "svix-id"),
    build_hex_scheme(GITEA, "x-gitea-signature", "", BODY),
    build_hex_scheme(GITEA, "x-forgejo-signature", "", BODY),
    build_hex_scheme(GITEA, "x-gogs-signature", "", BODY),
    Scheme {
        library: Some(Library::GitHub),
        ..build_hex_scheme("GitHub's scheme", "x-hub-signature-256", "sha256=", BODY)
    },
    Scheme { hash: None, ..build_hex_scheme("WebSub", "x-hub-signature", "", BODY) },
    Scheme {
        library: Some(Library::Stripe),
        ..build_hex_scheme("Stripe's scheme", "stripe-signature", "v1=", "{timestamp}.{body}")
    },
    build_hex_scheme("Paddle's scheme", "paddle-signature", "h1=", "{timestamp}:{body}"),
    Scheme {
        timestamp: Some("x-slack-request-timestamp"),
        library: Some(Library::Slack),
        ..build_hex_scheme("Slack's scheme", "x-slack-signature", "v0=", "v0:{timestamp}:{body}")
    },
    Scheme { encoding: Encoding::Base64, ..build_hex_scheme("Shopify's scheme", "x-shopify-hmac-sha256", "", BODY) },
    Scheme {
        library: Some(Library::Twilio),
        encoding: Encoding::Base64,
        ..build_hex_scheme("Twilio's scheme", "x-twilio-signature", "", TWILIO)
    },
];

/// Returns the schemes whose headers are in `raw`, with `declared` first.
pub fn list_applicable<'a>(raw: &RawRequest, declared: Option<&'a DeclaredSignature>) -> Vec<Scheme<'a>> {
    let declared = declared.map(|declared| Scheme {
        name: DECLARED,
        header: &declared.header,
        prefix: &declared.prefix,
        layout: &declared.signed,
        timestamp: declared.timestamp.as_deref(),
        id: declared.id.as_deref(),
        key: declared.key,
        hash: Some(declared.hash),
        encoding: declared.encoding,
        library: None,
    });
    let known = KNOWN_SCHEMES.into_iter().filter(|scheme| {
        declared.is_none_or(|declared| declared.header != scheme.header)
            && scheme.timestamp.iter().chain(&scheme.id).all(|header_name| raw.get_field(header_name).is_some())
    });
    let known = known.map(|scheme| match scheme.library {
        Some(Library::Twilio) => Scheme { hash: get_twilio_hash(raw), ..scheme },
        _ => scheme,
    });
    declared.into_iter().chain(known).filter(|scheme| raw.get_field(scheme.header).is_some()).collect()
}
