//! The endpoint verification extension of Standard Webhooks.

use base64::prelude::*;

use super::crypto::Hash;
use super::keys::{KeyForm, Keys};
use crate::request::RawRequest;

const VERIFICATION_KEY_LABEL: &[u8] = b"wev-v1";

/// Returns the challenge of an endpoint verification request, which is not a delivery.
pub fn get_challenge(request: &RawRequest) -> Option<&str> {
    request.get_header("webhook-challenge").filter(|challenge| request.method == "POST" && !challenge.is_empty())
}

/// Returns the value of `webhook-challenge-response`, or `None` if `secret` is a public key and `endpoint_id` is unknown.
pub fn create_challenge_response(challenge: &str, secret: &str, endpoint_id: Option<&str>) -> Option<String> {
    let keys = Keys::from_secret(Some(secret));
    let (version, endpoint_key) = match &keys.public {
        Some(public_key) => ("v2a", [public_key.get_ed25519_bytes()?, b".", endpoint_id?.as_bytes()].concat()),
        None => {
            let key_form = if keys.is_plain_text { KeyForm::Text } else { KeyForm::Base64 };
            ("v1", keys.symmetric.iter().find(|(form, _)| *form == key_form)?.1.clone())
        }
    };
    let verification_key = Hash::Sha256.compute_hmac(&endpoint_key, VERIFICATION_KEY_LABEL)?;
    let tag = Hash::Sha256.compute_hmac(&verification_key, challenge.as_bytes())?;
    Some(format!("{version},{}", BASE64_STANDARD.encode(tag)))
}

#[cfg(test)]
mod tests {
    use standardwebhooks::{Webhook, WebhookAsymmetric, WebhookAsymmetricSigner};

    use super::*;
    use crate::request::fixtures::{PRIVATE_KEY, SECRET, build_post};

    #[test]
    fn response_equals_that_of_the_official_library() {
        let expected = Webhook::new(SECRET).unwrap().endpoint_verification_response("c1");
        assert_eq!(create_challenge_response("c1", SECRET, Some("unused")), Some(expected));
        let expected = Webhook::from_bytes(b"not base64!".into()).unwrap().endpoint_verification_response("c1");
        assert_eq!(create_challenge_response("c1", "not base64!", None), Some(expected));

        let public_key = WebhookAsymmetricSigner::new(PRIVATE_KEY).unwrap().public_key();
        let expected = WebhookAsymmetric::new("ep_1", &[&public_key]).unwrap().endpoint_verification_response("c1");
        for secret in [PRIVATE_KEY, &public_key] {
            assert_eq!(create_challenge_response("c1", secret, Some("ep_1")).as_ref(), Some(&expected));
            assert_eq!(create_challenge_response("c1", secret, None), None);
        }
    }

    #[test]
    fn only_a_post_with_a_non_empty_challenge_is_a_verification_request() {
        let request = build_post(&[("webhook-challenge", "c1")], "");
        assert_eq!(get_challenge(&request), Some("c1"));
        assert_eq!(get_challenge(&RawRequest { method: "PUT".into(), ..request }), None);
        assert_eq!(get_challenge(&build_post(&[("webhook-challenge", "")], "{}")), None);
    }
}
