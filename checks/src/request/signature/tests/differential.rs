//! Mutates signed requests, and compares hookproof's result with that of the official Standard Webhooks library.

use fastrand::Rng;
use http::{HeaderMap, HeaderName, HeaderValue};
use standardwebhooks::{Webhook, WebhookAsymmetric, WebhookAsymmetricSigner};

use super::*;

const SEED: u64 = 12;
const HMAC_CASE_COUNT: usize = 3000;
/// Ed25519 is slow in an unoptimised build.
const ED25519_CASE_COUNT: usize = 300;
const NOW_SECONDS: i64 = 1_800_000_000;
/// Its base64 has `+`, `/` and padding, so that every form of the secret differs.
const KEY: &[u8] = b"\xfb\xff\xbf0123456789abcdef0123456789abc";

struct Case {
    raw: RawRequest,
    secret: String,
    endpoint_id: Option<&'static str>,
}

/// Returns `correct`, or one time in eight a random one of `mutations`.
fn choose_value<T>(rng: &mut Rng, correct: T, mutations: impl Into<Vec<T>>) -> T {
    if rng.u8(..8) > 0 { correct } else { rng.choice(mutations.into()).unwrap() }
}

fn choose_timestamp(rng: &mut Rng) -> String {
    let seconds = NOW_SECONDS + choose_value(rng, 0, [-18_000, -301, -300, -1, 1, 300, 301, 18_000]);
    let mutations =
        ["{}000", "{}000000", "{}.0", "{}.5", "+{}", "0{}", "-{}", "t={}", "\"{}\"", "2027-01-15T08:00:00Z", "0", ""];
    choose_value(rng, "{}", mutations).replace("{}", &seconds.to_string())
}

fn choose_signature_header(rng: &mut Rng, version: &str, signature: &[u8]) -> String {
    let (base64, hex) = (BASE64_STANDARD.encode(signature), hex::encode(signature));
    let encodings = [
        BASE64_STANDARD_NO_PAD.encode(signature),
        BASE64_URL_SAFE.encode(signature),
        BASE64_STANDARD.encode(&hex),
        format!("{base64}="),
        format!("\"{base64}\""),
        format!(":{base64}:"),
        hex,
    ];
    let version = choose_value(rng, version, ["v0", "v1", "V1", "v1a", "v2", "v2a", "xv1", "sha256", ""]);
    let item =
        [version, choose_value(rng, ",", ["=", ":", ", ", " ", ",,", ""]), &choose_value(rng, base64, encodings)]
            .concat();
    let mut items = vec![item];
    for _ in 0..rng.usize(..3) {
        items.insert(rng.usize(..=items.len()), format!("v1,{}", BASE64_STANDARD.encode([rng.u8(..); 32])));
    }
    items.join(choose_value(rng, " ", [",", ", ", ";", "\t", "  ", " \u{e9} ", ""]))
}

/// Changes the request after it has been signed.
fn mutate_request(rng: &mut Rng, raw: &mut RawRequest) {
    let index = rng.usize(..raw.headers.len());
    match rng.u8(..40) {
        0 => raw.body.push(b'\n'),
        1 => raw.body = r#"{"a":[1,2],"b":"é"}"#.into(),
        2 => _ = raw.headers.remove(index),
        3 => raw.trailers.push(raw.headers.remove(index)),
        4 => raw.headers.insert(0, (raw.headers[index].0.clone(), "1".into())),
        5 => raw.headers.push((raw.headers[index].0.clone(), "1".into())),
        6 => raw.headers[index].0.insert_str(0, "x-"),
        7 => raw.headers[index].1.push('0'),
        8 => raw.headers.push(("x-signature".into(), sign_as_hex(BODY))),
        9 => {
            raw.headers.push(("x-original".into(), raw.headers[index].1.clone()));
            raw.headers[index].1 = "1800000001".into();
        }
        _ => {}
    }
}

fn create_request(rng: &mut Rng, version: &str, sign: impl FnOnce(&[u8]) -> Vec<u8>) -> RawRequest {
    let (id, timestamp) =
        (choose_value(rng, "msg_1", ["", "a.b", "a b", "caf\u{e9}", "a\u{7f}"]), choose_timestamp(rng));
    let body = choose_value(rng, BODY.as_bytes(), [&b""[..], b"\xff\xfe", b"payload=%7B%7D"]);
    let prefix = choose_value(rng, "{id}.{time}.", ["{time}.", "{id}:{time}:", "{id}.1800000000.", ""]);
    let message = [prefix.replace("{id}", id).replace("{time}", &timestamp).as_bytes(), body].concat();
    let signature = choose_signature_header(rng, version, &sign(&message));
    let headers = [("webhook-id", id), ("webhook-timestamp", &timestamp), ("webhook-signature", &signature)];
    let mut raw = RawRequest { body: body.into(), ..set_received_at(build_post(&headers, ""), 0) };
    mutate_request(rng, &mut raw);
    raw
}

fn create_hmac_case(rng: &mut Rng) -> Case {
    let base64 = BASE64_STANDARD.encode(KEY);
    let secrets = [
        format!("whsec_{}", BASE64_STANDARD_NO_PAD.encode(KEY)),
        format!("whsec_{}", BASE64_URL_SAFE.encode(KEY)),
        format!("whsec_{}", hex::encode(KEY)),
        format!("whsec_whsec_{base64}"),
        format!("whsec_{base64}\n"),
        base64.clone(),
        "not base64!".to_owned(),
        "whsec_".to_owned(),
    ];
    let secret = choose_value(rng, format!("whsec_{base64}"), secrets);
    let key = choose_value(rng, KEY, [secret.as_bytes(), base64.as_bytes(), b"other", b""]);
    let key = if secret.contains(' ') { secret.as_bytes() } else { key };
    let raw = create_request(rng, "v1", |message| compute_hmac_sha256(key, message));
    Case { raw, secret, endpoint_id: None }
}

fn create_ed25519_case(rng: &mut Rng) -> Case {
    let endpoint_id = choose_value(rng, "ep_1", ["ep.1", ""]);
    let signed_endpoint_id = choose_value(rng, endpoint_id, ["ep_2"]);
    let (version, is_hashed) = choose_value(rng, ("v2a", true), [("v1a", false), ("v2a", false)]);
    let raw = create_request(rng, version, |message| {
        let digest = Sha256::digest([signed_endpoint_id.as_bytes(), b".", message].concat());
        SigningKey::from_bytes(&[3; 32]).sign(if is_hashed { &digest } else { message }).to_bytes().to_vec()
    });
    let secret = WebhookAsymmetricSigner::new(PRIVATE_KEY).unwrap().public_key();
    Case { raw, secret, endpoint_id: Some(endpoint_id) }
}

/// Returns `None` where the library cannot be given the headers, the secret or the endpoint id.
fn verify_with_library(Case { raw, secret, endpoint_id }: &Case) -> Option<()> {
    let mut headers = HeaderMap::new();
    for (name, value) in &raw.headers {
        headers.append(name.parse::<HeaderName>().ok()?, HeaderValue::from_bytes(value.as_bytes()).ok()?);
    }
    match endpoint_id {
        Some(id) => WebhookAsymmetric::new(id, &[secret]).ok()?.verify_with_timestamp(&raw.body, &headers, NOW_SECONDS),
        None => Webhook::new(secret).ok()?.verify_with_timestamp(&raw.body, &headers, NOW_SECONDS),
    }
    .ok()
}

/// The Rust library accepts these, and the others do not all agree: it reads the first of two headers, allows an empty
/// id, and signs `+1` and `01` as `1`.
fn depends_on_the_library(raw: &RawRequest) -> bool {
    let header_count = raw.headers.iter().filter(|(name, _)| name.starts_with("webhook-")).count();
    header_count > 3
        || raw.get_header("webhook-id") == Some("")
        || raw.get_header("webhook-timestamp").is_some_and(|timestamp| timestamp.starts_with(['+', '0']))
}

fn compare_with_library(case_count: usize, create_case: fn(&mut Rng) -> Case) {
    let mut rng = Rng::with_seed(SEED);
    let (mut accepted_count, mut rejected_count, mut explained_count) = (0, 0, 0);
    for _ in 0..case_count {
        let case = create_case(&mut rng);
        let status = analyze_request(&case.raw, Some(&case.secret), case.endpoint_id, &RequestOverrides::default())
            .signature_status;
        let texts = status.verified_signatures().iter().map(ToString::to_string).chain([status.to_string()]);
        let claims_acceptance = texts.into_iter().any(|text| text.contains("verifies (Standard Webhooks)"));
        let is_accepted = verify_with_library(&case).is_some();
        assert!(
            claims_acceptance == is_accepted || (is_accepted && depends_on_the_library(&case.raw)),
            "the library accepts: {is_accepted}; hookproof: {status}\n{:?} with {:?}",
            case.raw,
            case.secret
        );
        accepted_count += usize::from(claims_acceptance);
        rejected_count += usize::from(!is_accepted);
        let is_explained = matches!(status, SignatureStatus::Mismatch { cause: Some(_), .. });
        explained_count += usize::from(is_explained || status.get_time_violation().is_some());
    }
    println!("{accepted_count} accepted, {rejected_count} rejected, {explained_count} with a named cause");
    assert!([accepted_count, rejected_count, explained_count].iter().all(|count| *count >= case_count / 8));
}

#[test]
fn v1_verifies_only_where_the_official_library_accepts() {
    compare_with_library(HMAC_CASE_COUNT, create_hmac_case);
}

#[test]
fn v2a_verifies_only_where_the_official_library_accepts() {
    compare_with_library(ED25519_CASE_COUNT, create_ed25519_case);
}
