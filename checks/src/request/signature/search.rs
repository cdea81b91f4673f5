//! Tests keys, layouts and hashes against the candidate signatures, the most likely first.

use std::cell::Cell;

use sha2::{Digest, Sha256};

use super::candidates::{self, HeaderToken, SignatureCandidate};
use super::crypto::{Encoding, Hash, is_body_digest};
use super::keys::{KeyForm, Keys};
use super::layout::{BODY, DOCUMENTED, FIELDS, ID, STANDARD_WEBHOOKS, TIMESTAMP, TWILIO, covers_query};
use super::library::Library;
use super::message::{self, BodySource, BodyVariant, Message};
use super::public_key::ED25519_BYTES;
use super::request_url::{self, RequestUrl};
use super::scheme::{self, DECLARED, STANDARD, STANDARD_LAYOUT, STANDARD_V1A, Scheme};
use super::signature_match::{SignatureMatch, Signer, list_deviations};
use super::{SignatureStatus, SignedTime, UnverifiableReason, VerifiedSignature, jwt, rfc9421, unverified};
use crate::request::body::{Body, Content, FORM_MEDIA_TYPE};
use crate::request::patterns::parse_unix_millis;
use crate::request::{AnalysisContext, RawRequest};

/// The hashing budget of one request. Each try costs its message length plus `TRY_OVERHEAD_BYTES`.
const MAX_HASHED_BYTES: usize = 160 << 20;
const TRY_OVERHEAD_BYTES: usize = 32 << 10;

struct Search<'a> {
    raw: &'a RawRequest,
    body: &'a Body,
    keys: &'a Keys,
    endpoint_id: Option<&'a str>,
    urls: &'a [RequestUrl<'a>],
    twilio_urls: &'a [RequestUrl<'a>],
    candidates: &'a [SignatureCandidate<'a>],
    hashed_bytes: Cell<usize>,
    matches: Vec<SignatureMatch<'a>>,
}

pub fn detect_signature(raw: &RawRequest, body: &Body, context: AnalysisContext<'_>) -> SignatureStatus {
    let keys = Keys::from_secret(context.secret);
    let schemes = scheme::list_applicable(raw, context.overrides.signature.as_ref());
    let candidates = candidates::find_signatures(raw, &schemes);
    let urls = request_url::list_candidates(raw, context.origin);
    let twilio_urls: Vec<_> = urls.iter().flat_map(RequestUrl::list_port_variants).collect();
    let sent_variants = message::list_sent_variants(raw, body);
    let reserialized_variants;
    let (hashed_bytes, matches) = Default::default();
    let mut search = Search {
        raw,
        body,
        keys: &keys,
        endpoint_id: context.endpoint_id,
        urls: &urls,
        twilio_urls: &twilio_urls,
        candidates: &candidates,
        hashed_bytes,
        matches,
    };

    for scheme in &schemes {
        search.try_layout(scheme.layout, &sent_variants, Some(scheme));
    }
    let is_unparsed_form = matches!(body.content, Content::TooLarge) && raw.get_media_type() == FORM_MEDIA_TYPE;
    let incomplete_reason =
        match search.is_budget_exhausted() || candidates::is_truncated(&candidates) || is_unparsed_form {
            true => Some(UnverifiableReason::TooLarge),
            false => raw.is_still_compressed().then_some(UnverifiableReason::Compressed),
        };
    DOCUMENTED.iter().for_each(|layout| search.try_layout(layout, &sent_variants, None));
    if search.matches.is_empty() && !candidates.is_empty() && context.secret.is_some() {
        reserialized_variants = message::list_reserialized_variants(raw, body);
        schemes.iter().for_each(|scheme| search.try_layout(scheme.layout, &reserialized_variants, Some(scheme)));
        DOCUMENTED.iter().for_each(|layout| search.try_layout(layout, &reserialized_variants, None));
    }

    let mut statuses: Vec<_> =
        search.matches.iter().map(|signature_match| search.evaluate_match(signature_match, &schemes)).collect();
    for scheme in schemes.iter().filter(|scheme| {
        search.matches.iter().all(|signature_match| signature_match.candidate.token.header != scheme.header)
    }) {
        statuses.extend(unverified::classify_scheme_header(
            raw,
            body,
            scheme,
            &candidates,
            &keys,
            context.endpoint_id,
            incomplete_reason,
        ));
    }
    statuses.extend(rfc9421::verify_request(raw, &keys, &urls));
    statuses.extend(jwt::verify_request(raw, &keys));
    let reason = match context.secret {
        None => UnverifiableReason::NoSecret,
        Some(_) if search.is_budget_exhausted() => UnverifiableReason::TooLarge,
        Some(_) if raw.is_still_compressed() => UnverifiableReason::Compressed,
        Some(_) => UnverifiableReason::UnknownScheme,
    };
    merge_statuses(raw, &schemes, statuses)
        .unwrap_or_else(|| unverified::classify_by_pattern(raw, body, context.secret, reason))
}

/// One verified signature suffices, unless the declared one mismatches or an official library would reject another.
fn merge_statuses(raw: &RawRequest, schemes: &[Scheme<'_>], statuses: Vec<SignatureStatus>) -> Option<SignatureStatus> {
    let verified = statuses.iter().filter(|status| matches!(status, SignatureStatus::Verified { .. }));
    let mut verified_signatures: Vec<_> = verified.flat_map(SignatureStatus::verified_signatures).cloned().collect();
    verified_signatures.dedup();
    let is_declared_verified =
        verified_signatures.iter().any(|signature| signature.scheme.as_deref() == Some(DECLARED));
    // Gitea copies its signature into GitHub's header even when it signs a form field, so ignore a mismatch there.
    let is_authoritative = |name: &str| {
        let has_authoritative_library =
            |scheme: &Scheme<'_>| scheme.library.is_some_and(|library| library != Library::GitHub);
        let is_verified =
            |scheme: &Scheme<'_>| verified_signatures.iter().any(|signature| signature.header == scheme.header);
        schemes.iter().any(|scheme| scheme.name == name && has_authoritative_library(scheme) && !is_verified(scheme))
    };
    let best = statuses.into_iter().min_by_key(|status| match status {
        SignatureStatus::Mismatch { scheme: Some(scheme), .. } if scheme == DECLARED && !is_declared_verified => 0,
        SignatureStatus::Mismatch { scheme: Some(scheme), cause: Some(_), .. }
            if is_authoritative(scheme) && !is_declared_verified =>
        {
            0
        }
        SignatureStatus::Verified { .. } => 1,
        SignatureStatus::NonStandardKey { .. } => 2,
        SignatureStatus::Mismatch { cause: Some(_), .. } => 3,
        SignatureStatus::Mismatch { .. } => 4,
        _ => 5,
    })?;
    Some(match best {
        SignatureStatus::Verified { .. } => SignatureStatus::Verified {
            unverified: unverified::list_unverified_headers(raw, &verified_signatures),
            verified_signatures,
        },
        other => other,
    })
}

impl<'a> Search<'a> {
    fn is_budget_exhausted(&self) -> bool {
        self.hashed_bytes.get() > MAX_HASHED_BYTES
    }

    /// Returns the candidates that are not in `matches`.
    fn list_unmatched(&self) -> Vec<&'a SignatureCandidate<'a>> {
        self.candidates
            .iter()
            .filter(|candidate| {
                self.matches.iter().all(|signature_match| signature_match.candidate.token != candidate.token)
            })
            .collect()
    }

    fn try_layout(&mut self, layout: &'a str, variants: &'a [BodyVariant<'a>], scheme: Option<&Scheme<'_>>) {
        let choices = |placeholder, tokens: Vec<HeaderToken<'a>>| match layout.contains(placeholder) {
            true => tokens.into_iter().map(Some).collect(),
            false => vec![None],
        };
        let times =
            choices(TIMESTAMP, candidates::find_timestamps(self.raw, scheme.and_then(|scheme| scheme.timestamp)));
        let ids = choices(ID, candidates::find_ids(self.raw, scheme.and_then(|scheme| scheme.id)));
        let get_variant_limit = |is_used| if is_used { usize::MAX } else { 1 };
        let urls = if layout == TWILIO { self.twilio_urls } else { self.urls };
        for body_variant in variants.iter().take(get_variant_limit(layout.contains(BODY))) {
            for url in urls.iter().take(get_variant_limit(covers_query(layout))) {
                for (&time, &id) in times.iter().flat_map(|time| ids.iter().map(move |id| (time, id))) {
                    self.try_message(Message { layout, body_variant, time, id, url }, scheme.map(|scheme| scheme.key));
                }
            }
        }
    }

    fn try_message(&mut self, message: Message<'a>, preferred_key_form: Option<KeyForm>) {
        let mut keys: Vec<_> = self.keys.symmetric.iter().collect();
        keys.sort_by_key(|(form, _)| Some(*form) != preferred_key_form);
        let hmacs = keys.into_iter().flat_map(|(form, key)| Hash::ALL.map(|hash| Signer::Hmac(hash, *form, key)));
        let mut bytes = None;
        let endpoint_id = self.endpoint_id.filter(|_| message.layout == STANDARD_WEBHOOKS);
        let v2a = endpoint_id.map(|endpoint_id| Signer::Ed25519Digest { endpoint_id });
        for signer in hmacs.chain(v2a.into_iter().chain([Signer::Ed25519]).filter(|_| self.keys.has_ed25519())) {
            let size = if let Signer::Hmac(hash, ..) = signer { hash.get_output_length() } else { ED25519_BYTES };
            let mut unmatched = self.list_unmatched();
            unmatched.retain(|candidate| candidate.bytes.len() == size);
            if unmatched.is_empty() || self.is_budget_exhausted() {
                continue;
            }
            let bytes = bytes.get_or_insert_with(|| message.render_bytes(self.raw, self.body));
            let verified = self.filter_verified(signer, bytes, unmatched);
            self.matches.extend(verified.into_iter().map(|candidate| SignatureMatch { candidate, message, signer }));
        }
    }

    /// Returns the `candidates` that are valid signatures of `bytes` by `signer`.
    fn filter_verified(
        &self,
        signer: Signer<'_>,
        bytes: &[u8],
        mut candidates: Vec<&'a SignatureCandidate<'a>>,
    ) -> Vec<&'a SignatureCandidate<'a>> {
        let add_cost = |cost: usize| self.hashed_bytes.set(self.hashed_bytes.get().saturating_add(bytes.len() + cost));
        match signer {
            Signer::Hmac(hash, _, key) => {
                add_cost(TRY_OVERHEAD_BYTES);
                let tag = hash.compute_hmac(key, bytes);
                candidates.retain(|candidate| tag.as_ref() == Some(&candidate.bytes));
            }
            Signer::Ed25519 => candidates.retain(|candidate| {
                add_cost(32 * TRY_OVERHEAD_BYTES);
                self.keys.verify_ed25519(bytes, &candidate.bytes)
            }),
            Signer::Ed25519Digest { endpoint_id } => {
                add_cost(TRY_OVERHEAD_BYTES);
                let digest = Sha256::new().chain_update(endpoint_id).chain_update(".").chain_update(bytes).finalize();
                return self.filter_verified(Signer::Ed25519, &digest, candidates);
            }
        }
        candidates
    }

    fn evaluate_match(&self, signature_match: &SignatureMatch<'a>, schemes: &[Scheme<'_>]) -> SignatureStatus {
        let header = signature_match.candidate.token.header;
        let scheme = schemes.iter().find(|scheme| scheme.header == header);
        let name = scheme.map(|scheme| scheme.name.to_owned());
        let mut deviations = Vec::new();
        if let BodySource::Reserialized(description) = &signature_match.message.body_variant.source {
            deviations.push(format!("it signs {description}, not the bytes sent"));
        }
        if let Some(scheme) = scheme {
            deviations.extend(scheme.list_request_errors(self.raw, self.body));
            deviations.extend(list_deviations(self.raw, signature_match, scheme));
        }
        if let (Some(scheme), Signer::Hmac(_, form, _)) = (scheme, signature_match.signer)
            && form != scheme.key
            && !(scheme.name == STANDARD && self.keys.is_plain_text && form == KeyForm::Text)
        {
            if scheme.name == STANDARD && deviations.is_empty() {
                return SignatureStatus::NonStandardKey {
                    signature: self.build_verified_signature(signature_match, Some(scheme)),
                };
            }
            deviations.push(format!("it is keyed with {form}, not {}", scheme.key));
        }
        if deviations.is_empty() {
            SignatureStatus::Verified {
                verified_signatures: vec![self.build_verified_signature(signature_match, scheme)],
                unverified: Vec::new(),
            }
        } else {
            SignatureStatus::Mismatch {
                location: format!("header {header}"),
                scheme: name,
                cause: Some(deviations.join("; ")),
            }
        }
    }

    /// The name "Standard Webhooks" is reserved for a signature that every official library accepts with this secret.
    fn get_scheme_name(&self, scheme: &Scheme<'_>, signer: Signer<'_>) -> &'static str {
        match (scheme.name, signer) {
            (STANDARD, Signer::Ed25519) => STANDARD_V1A,
            (STANDARD, Signer::Hmac(_, _, key)) if self.keys.standard_key.as_deref() != Some(key) => STANDARD_LAYOUT,
            (name, _) => name,
        }
    }

    fn build_verified_signature(
        &self,
        signature_match: &SignatureMatch<'a>,
        scheme: Option<&Scheme<'_>>,
    ) -> VerifiedSignature {
        let SignatureMatch { candidate, message, signer } = *signature_match;
        let Message { layout, .. } = message;
        let is_signed = |time: &HeaderToken<'_>| {
            let changed = HeaderToken { text: &format!("{}0", time.text), ..*time };
            let bytes = Message { time: Some(changed), ..message }.render_bytes(self.raw, self.body);
            self.filter_verified(signer, &bytes, vec![candidate]).is_empty()
        };
        let covers_query = covers_query(layout);
        let has_body_digest = |(name, digest): (_, std::borrow::Cow<'_, str>)| {
            name == "bodySHA256"
                && Encoding::Hex.decode(&digest).is_some_and(|digest| is_body_digest(self.raw, &digest))
        };
        let encoding = candidate.encoding;
        VerifiedSignature {
            header: candidate.token.header.to_owned(),
            scheme: scheme.map(|scheme| self.get_scheme_name(scheme, signer).to_owned()),
            description: match signer {
                Signer::Hmac(hash, form, _) => format!("{hash} of {layout} in {encoding}, keyed with {form}"),
                Signer::Ed25519 => format!("Ed25519 of {layout} in {encoding}"),
                Signer::Ed25519Digest { .. } => {
                    format!("Ed25519 of the SHA-256 of {{endpoint_id}}.{layout} in {encoding}")
                }
            },
            timestamp: (message.time.filter(is_signed))
                .map(|time| SignedTime { header: time.header.to_owned(), unix_millis: parse_unix_millis(time.text) })
                .or_else(|| request_url::find_signed_time(self.raw, |_| covers_query)),
            covers_body: layout.contains(BODY)
                || layout.contains(FIELDS) && !self.body.as_form().is_empty()
                || covers_query
                    && self.raw.parse_query().find(|(name, _)| name == "bodySHA256").is_some_and(has_body_digest),
            covers_query,
            covered_headers: message.id.iter().map(|id| id.header.to_owned()).collect(),
            time_violation: scheme.and_then(|scheme| scheme.library?.check_timestamp(self.raw, scheme)),
        }
    }
}
