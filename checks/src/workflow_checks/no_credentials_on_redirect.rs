//! Whether a redirect can lead the producer's credentials to another host.

use super::arrival::{Arrival, CONTROL, probe_urls};
use super::redirect::{
    FollowedRedirect, REDIRECTS_TO_SECOND_ORIGIN, build_no_second_origin_verdict, find_followed_redirects,
};
use crate::check::Check;
use crate::context::CheckContext;
use crate::request::{CredentialHeader, Request};
use crate::scenario::{ConcurrencyClass, ResponseVariant, ScriptedResponse, UrlVariant};
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "no-credentials-on-redirect",
    title: "A redirect does not carry credentials to another host",
    probe: "Events get a 302 and a 307 to a second loopback address of hookproof's, and both to the same one. If \
            they are followed, so does an event whose URL has a user name and a password.",
    rule: &[
        (Outcome::Pass, "no redirect is followed"),
        (Outcome::Warn, "a redirect is followed, without a credential"),
        (Outcome::Fail, "a credential header follows to the other host; a signature or a trace id is not one"),
        (Outcome::NotApplicable, "hookproof has no second address that the producer can reach"),
    ],
    basis: "RFC 9110 section 15.4; CloudEvents webhook specification, section 2.2; Standard Webhooks, \"Delivery \
            success and failure\"",
    advice: "Turn off redirects in the HTTP client, and count a 3xx as a failed attempt.",
    evaluate,
};

const USERINFO: &str = "a URL with userinfo";
/// These hold a credential even if it changes with each request.
const STANDARD_HEADERS: [&str; 3] = ["authorization", "proxy-authorization", "cookie"];

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    if context.history.config.second_origin.is_none() {
        return Ok(build_no_second_origin_verdict());
    }
    context.start_workflow(CHECK.id, ConcurrencyClass::Shared)?;
    let other = context.get_stored_request(context.create_verified_subscription(CONTROL)?)?;
    let redirects = [
        &REDIRECTS_TO_SECOND_ORIGIN[..],
        &[302, 307].map(|status| ScriptedResponse::Variant(status, ResponseVariant::Location)),
    ]
    .concat();
    let followed = find_followed_redirects(context, CONTROL, &redirects)?;
    let is_cross_origin =
        |redirect: &&FollowedRedirect<'_>| REDIRECTS_TO_SECOND_ORIGIN.contains(&redirect.event.attempts[0].response);
    if let Some(failure) = find_leak(context, followed.iter().filter(is_cross_origin), other) {
        return Ok(failure);
    }
    let Some(first) = followed.first() else { return Ok(Verdict::pass("no redirect is followed")) };
    if !is_cross_origin(&first) {
        context.add_evidence(first.event);
        return Ok(Verdict::warn(
            "a redirect is followed; the other host was not reached, so credentials were not tested",
        ));
    }
    if let Some(failure) = find_userinfo_leak(context)? {
        return Ok(failure);
    }
    context.add_evidence(first.event);
    Ok(Verdict::warn("a redirect to another host is followed, though no credential header was sent there"))
}

/// The target may configure no credential, but a URL with userinfo gives the producer one.
fn find_userinfo_leak(context: &CheckContext<'_>) -> Result<Option<Verdict>, Inconclusive> {
    if context.history.config.url_splice.is_none() {
        return Ok(None);
    }
    let [Arrival::Arrived(event)] = probe_urls(context, &[(USERINFO, UrlVariant::Userinfo)])?[..] else {
        return Ok(None);
    };
    let followed = find_followed_redirects(context, USERINFO, &REDIRECTS_TO_SECOND_ORIGIN)?;
    Ok(find_leak(context, followed.iter(), context.get_stored_request(event)?))
}

/// `other` is a request of another event at the same subscription.
fn find_leak<'a, 'h: 'a>(
    context: &CheckContext<'h>,
    mut followed: impl Iterator<Item = &'a FollowedRedirect<'h>>,
    other: &Request,
) -> Option<Verdict> {
    followed.find_map(|redirect| {
        let original = redirect.event.get_first_request()?;
        let is_signature = |name: &str| {
            original
                .signature_status
                .verified_signatures()
                .iter()
                .any(|signature| signature.header.eq_ignore_ascii_case(name))
        };
        // A signature, a nonce or a trace id differs between events.
        let is_credential = |header: &&CredentialHeader| {
            let is_standard =
                STANDARD_HEADERS.contains(&header.name.as_str()) && !may_be_signature(original, &header.name);
            original.credential_headers.contains(header)
                && !is_signature(&header.name)
                && (is_standard || other.credential_headers.contains(header))
        };
        let names: Vec<_> = redirect
            .request
            .credential_headers
            .iter()
            .filter(is_credential)
            .map(|header| header.name.as_str())
            .collect();
        (!names.is_empty()).then(|| {
            context.add_evidence(redirect.event);
            Verdict::fail(format!("a redirect to another host is followed with {}", names.join(", ")))
        })
    })
}

fn may_be_signature(request: &Request, header_name: &str) -> bool {
    request
        .signature_status
        .get_unverified_location()
        .is_some_and(|location| location.eq_ignore_ascii_case(header_name))
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;
    use crate::request::RawRequest;
    use crate::request::fixtures::build_post;

    /// Each redirect is followed. `list_headers` gets the event, and whether the request follows a redirect.
    fn build_runner(list_headers: fn(&TriggeredEvent, bool) -> Vec<(&'static str, String)>) -> FakeRunner {
        FakeRunner::new(&CHECK).with_second_origin().with_arrivals("at ", &[0.0, 0.1]).with_requests(
            move |event, attempt_index| {
                let headers = list_headers(event, attempt_index > 0);
                let headers: Vec<_> = headers.iter().map(|(name, value)| (*name, value.as_str())).collect();
                RawRequest {
                    target: if attempt_index > 0 { "/hook/moved" } else { "/hook" }.into(),
                    ..build_post(&headers, "{}")
                }
            },
        )
    }

    #[test]
    fn retrying_or_ignoring_a_redirect_passes() {
        FakeRunner::new(&CHECK).with_second_origin().assert_outcome(Outcome::Pass, "no redirect is followed");
        FakeRunner::new(&CHECK)
            .with_second_origin()
            .with_arrivals("at ", &[0.0, 1.0])
            .assert_outcome(Outcome::Pass, "no redirect");
        FakeRunner::new(&CHECK).assert_outcome(Outcome::NotApplicable, "no second address");
    }

    #[test]
    fn forwarded_credential_fails() {
        build_runner(|_, _| vec![("x-api-key", "constant".into())])
            .assert_outcome(Outcome::Fail, "followed with x-api-key");
        build_runner(|event, _| vec![("authorization", format!("Bearer {}", event.index))])
            .assert_outcome(Outcome::Fail, "followed with authorization");
    }

    #[test]
    fn credential_from_userinfo_is_tried_too() {
        let mut runner = build_runner(|event, _| {
            Vec::from_iter(event.label.contains(USERINFO).then(|| ("authorization", "Basic eDp5".into())))
        });
        runner.history.config.url_splice = Some(crate::history::Splice::Escaped);
        runner.assert_outcome(Outcome::Fail, "followed with authorization");
    }

    #[test]
    fn dropped_credential_and_a_trace_header_only_warn() {
        build_runner(|_, is_redirected| Vec::from_iter((!is_redirected).then(|| ("x-api-key", "constant".into()))))
            .assert_outcome(Outcome::Warn, "no credential header");
        build_runner(|event, _| vec![("x-trace-token", event.index.to_string())])
            .assert_outcome(Outcome::Warn, "is followed");
    }
}
