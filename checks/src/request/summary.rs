//! The part of a request that a log line shows. It omits the headers and the body, and so the cost of redacting them.

use super::body::Body;
use super::{AnalysisContext, Envelope, RawRequest, SignatureStatus, redaction};

/// Redacted and bounded, like the same fields of a [`super::Request`].
pub struct RequestSummary {
    pub method: String,
    pub target: String,
    pub body_bytes: usize,
    pub signature_status: SignatureStatus,
    pub envelope: Envelope,
}

impl RequestSummary {
    pub fn new(raw: &RawRequest, context: AnalysisContext<'_>) -> Self {
        let body = Body::from_request(raw);
        let context = AnalysisContext { redactor: &redaction::with_credentials(raw, context), ..context };
        Self {
            method: redaction::redact_label(&raw.method, context.redactor),
            target: redaction::redact_value(&raw.target, context.redactor),
            body_bytes: raw.get_payload().len(),
            signature_status: SignatureStatus::from_request(raw, &body, context),
            envelope: Envelope::from_request(raw, &body, context.redactor),
        }
    }
}
