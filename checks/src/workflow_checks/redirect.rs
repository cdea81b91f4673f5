//! Redirects one event, and finds out whether the producer follows.

use crate::context::{CheckContext, RUN_ALONE_HINT};
use crate::history::Delivery;
use crate::request::Request;
use crate::scenario::{REDIRECT_PATH_SUFFIX, ResponseVariant, Script, ScriptedResponse};
use crate::verdict::{Inconclusive, Verdict};

/// Some libraries follow a POST's 302 and not its 307, and others the reverse.
pub const REDIRECTS_TO_SECOND_ORIGIN: [ScriptedResponse; 2] = [
    ScriptedResponse::Variant(302, ResponseVariant::OtherOrigin),
    ScriptedResponse::Variant(307, ResponseVariant::OtherOrigin),
];

pub struct FollowedRedirect<'h> {
    pub event: &'h Delivery,
    /// The request at the redirect's `Location`.
    pub request: &'h Request,
}

pub fn build_no_second_origin_verdict() -> Verdict {
    Verdict::not_applicable(
        "hookproof has no second address that the producer can reach, as with `--advertise` or a `--listen` that is \
         not loopback",
    )
}

/// Sends an event to `subscription` for each of `redirects`, and returns those that were followed.
pub fn find_followed_redirects<'h>(
    context: &CheckContext<'h>,
    subscription: &str,
    redirects: &[ScriptedResponse],
) -> Result<Vec<FollowedRedirect<'h>>, Inconclusive> {
    let probe_redirect = |redirect: &ScriptedResponse| {
        let event =
            context.send_event(&format!("at {subscription}"), subscription, Script::with_faults([*redirect]))?;
        let responded_at = context.wait_for_response(event)?;
        if event.attempts[0].response != *redirect {
            return Err(Inconclusive::new("the event got another one's response", RUN_ALONE_HINT));
        }
        // A library follows at once, and before any retry.
        if event.attempts.len() == 1 && event.exit.is_none() {
            context.wait_for_duration(
                responded_at,
                context.get_latency_threshold() * 2,
                "the redirect to be followed",
            )?;
        }
        let request = event.iter_requests().find(|request| request.target.contains(REDIRECT_PATH_SUFFIX));
        Ok(request.map(|request| FollowedRedirect { event, request }))
    };
    // One at a time if they could share a request or wait for one another.
    let results: Result<Vec<_>, _> = match context.is_serial() {
        true => redirects.iter().map(probe_redirect).collect(),
        false => Vec::from_iter(redirects.iter().map(probe_redirect)).into_iter().collect(),
    };
    Ok(results?.into_iter().flatten().collect())
}
