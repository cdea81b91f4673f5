//! The body of a delivery.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::records::Claim;

const SOURCE: &str = "/hookproof/reference";

#[derive(Clone, Copy, Debug, Deserialize)]
pub enum Envelope {
    /// A CloudEvent 1.0 in structured mode.
    #[serde(rename = "cloudevent")]
    CloudEvent,
    /// `{type, timestamp, data}`, with no id of its own.
    #[serde(rename = "plain")]
    Plain,
}

/// The payload of a delivery. It is identical on every attempt, so the receiver can deduplicate by `id`.
#[derive(Serialize)]
pub struct Message<'a> {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<&'static str>,
    r#type: &'a str,
    time: String,
    /// The published bytes, unchanged: parsing and serialising them again could round a number.
    data: &'a RawValue,
}

impl<'a> Message<'a> {
    pub fn from_claim(claim: &'a Claim) -> serde_json::Result<Self> {
        Ok(Self {
            id: claim.event_id.clone(),
            source: Some(SOURCE),
            r#type: &claim.event_type,
            time: claim.created_at.to_rfc3339(),
            data: serde_json::from_str(&claim.data)?,
        })
    }
}

#[derive(Serialize)]
struct CloudEvent<'a> {
    specversion: &'static str,
    datacontenttype: &'static str,
    #[serde(flatten)]
    message: &'a Message<'a>,
}

#[derive(Serialize)]
struct Plain<'a> {
    r#type: &'a str,
    timestamp: &'a str,
    data: &'a RawValue,
}

impl Envelope {
    pub fn get_content_type(self) -> &'static str {
        match self {
            Self::CloudEvent => "application/cloudevents+json; charset=utf-8",
            Self::Plain => "application/json",
        }
    }

    pub fn serialize_message(self, message: &Message) -> serde_json::Result<Vec<u8>> {
        match self {
            Self::CloudEvent => {
                serde_json::to_vec(&CloudEvent { specversion: "1.0", datacontenttype: "application/json", message })
            }
            Self::Plain => {
                serde_json::to_vec(&Plain { r#type: message.r#type, timestamp: &message.time, data: message.data })
            }
        }
    }
}
