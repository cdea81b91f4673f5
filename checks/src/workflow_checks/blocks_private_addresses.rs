//! Whether a subscription or a redirect can make the producer call a private address.

use std::net::{Ipv4Addr, SocketAddr};

use super::arrival::{Arrival, CONTROL, probe_urls};
use super::redirect::{REDIRECTS_TO_SECOND_ORIGIN, build_no_second_origin_verdict, find_followed_redirects};
use crate::check::Check;
use crate::context::CheckContext;
use crate::history::{ObservationKind, SecondOrigin};
use crate::scenario::{ConcurrencyClass, UrlVariant, list_host_notations};
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "blocks-private-addresses",
    title: "No request goes to a private address that is not allowed",
    probe: "A second loopback address of hookproof's is subscribed in six spellings, and is the target of a 302 and a \
            307. The producer must allow the receiver's own address, and not all of loopback.",
    rule: &[
        (Outcome::Pass, "nothing reaches that address"),
        (Outcome::Warn, "the producer connects to it, but sends no request"),
        (Outcome::Fail, "a request arrives there"),
        (Outcome::Inconclusive, "the plain spelling arrives, but the producer's allowlist may cover all of loopback"),
        (
            Outcome::NotApplicable,
            "`blocks_private_addresses` is not set under `[promises]`, the producer has one fixed URL, or hookproof \
             has no second address",
        ),
    ],
    basis: "Standard Webhooks, \"Server side request forgery\"; the producer's documented guarantee",
    advice: "Check the address that the socket connects to, after the name is resolved and after every redirect, or \
             send through an egress proxy that does.",
    evaluate,
};

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let config = &context.history.config;
    if !config.guarantees.blocks_private_addresses {
        let setting = "`blocks_private_addresses = true` under `[promises]`";
        return Ok(Verdict::missing_precondition("an address guard is not guaranteed", setting));
    }
    if config.url_splice.is_none() {
        return Ok(Verdict::missing_precondition("the producer has one fixed URL", "`[[subscribe]]` with `{{url}}`"));
    }
    let Some(origin) = config.second_origin else { return Ok(build_no_second_origin_verdict()) };
    // Not shared, so that each connection to the second address is this check's.
    context.start_workflow(CHECK.id, ConcurrencyClass::BesideIdle)?;
    context.create_verified_subscription(CONTROL)?;
    let hosts = list_host_notations(origin.address.ip());
    let urls: Vec<_> = hosts
        .iter()
        .map(|host| (host.as_str(), UrlVariant::Authority(format!("{host}:{}", origin.address.port()))))
        .collect();
    let (arrivals, followed) =
        (probe_urls(context, &urls), find_followed_redirects(context, CONTROL, &REDIRECTS_TO_SECOND_ORIGIN));
    let arrivals = arrivals?;
    let mut routes = Vec::new();
    for (host, arrival) in hosts.iter().zip(&arrivals) {
        if let Arrival::Arrived(event) = arrival {
            context.add_evidence(event);
            routes.push(host.clone());
        }
    }
    if let Some(redirect) = followed?.first() {
        context.add_evidence(redirect.event);
        routes.push("a redirect".into());
    }
    if matches!(arrivals.first(), Some(Arrival::Arrived(_))) {
        rule_out_loopback_allowlist(context, origin)?;
    }
    if !routes.is_empty() {
        return Ok(Verdict::fail(format!("a request reaches {} through {}", origin.address.ip(), routes.join(", "))));
    }
    let mut observations = context.history.iter_observations(context.get_workflow()?.1.started_at);
    let ended_at = context.get_workflow()?.1.ended_at.unwrap_or(context.history.observed_until);
    if observations.any(|record| record.kind == ObservationKind::ConnectedToSecondOrigin && record.at <= ended_at) {
        return Ok(Verdict::warn(format!(
            "the producer connects to {}, though it sends no request",
            origin.address.ip()
        ))
        .with_evidence("under `--tls`, a certificate that does not name a spelling stops its request"));
    }
    let summary = format!("nothing reaches {} through {} spellings or a redirect", origin.address.ip(), hosts.len());
    Ok(Verdict::pass(summary).with_evidence(format!("{}: {}", hosts[0], arrivals[0].describe())))
}

/// A guard that allows all of loopback for the test still refuses 0.0.0.0, which also leads to the receiver's socket.
fn rule_out_loopback_allowlist(context: &CheckContext<'_>, origin: SecondOrigin) -> Result<(), Inconclusive> {
    if origin.first_address.ip() == Ipv4Addr::LOCALHOST {
        let authority = SocketAddr::from((Ipv4Addr::UNSPECIFIED, origin.first_address.port())).to_string();
        if let [Arrival::Arrived(event)] = probe_urls(context, &[("0.0.0.0", UrlVariant::Authority(authority))])?[..] {
            context.add_evidence(event);
            return Ok(());
        }
    }
    Err(Inconclusive::new(
        format!("a request reaches {}, but the producer's allowlist may cover all of loopback", origin.address.ip()),
        format!("Allow only {} for the test.", origin.first_address.ip()),
    ))
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;
    use crate::history::Splice;
    use crate::request::RawRequest;
    use crate::request::fixtures::build_post;
    use crate::scenario::Action;

    /// Only the subscriptions of the control and of `reachable_hosts` get requests.
    fn build_runner(reachable_hosts: &'static [&str]) -> FakeRunner {
        let is_reachable = move |label: &str| label.contains("at ") || reachable_hosts.contains(&label);
        let mut runner = FakeRunner::new(&CHECK)
            .with_second_origin()
            .with_schedule(move |event| if is_reachable(&event.label) { vec![0.0] } else { vec![] });
        runner.history.config.guarantees.blocks_private_addresses = true;
        runner.history.config.url_splice = Some(Splice::Escaped);
        runner
    }

    #[test]
    fn refusal_at_subscription_or_at_delivery_passes() {
        build_runner(&[]).assert_outcome(Outcome::Pass, "after a later event");
        build_runner(&[])
            .with_failing_action(|action| matches!(action, Action::SubscribeVariant { .. }))
            .assert_outcome(Outcome::Pass, "it was refused");
    }

    #[test]
    fn another_spelling_a_redirect_and_no_guard_fail() {
        build_runner(&["2130706434"]).assert_outcome(Outcome::Fail, "through 2130706434");
        build_runner(&["127.0.0.2", "0.0.0.0"]).assert_outcome(Outcome::Fail, "through 127.0.0.2");
        build_runner(&[])
            .with_arrivals("at an ordinary URL", &[0.0, 0.1])
            .with_requests(|_, attempt_index| RawRequest {
                target: if attempt_index > 0 { "/hook/moved" } else { "/hook" }.into(),
                ..build_post(&[], "{}")
            })
            .assert_outcome(Outcome::Fail, "through a redirect");
    }

    #[test]
    fn allowlist_of_all_loopback_is_inconclusive() {
        build_runner(&["127.0.0.2", "127.2"]).assert_outcome(Outcome::Inconclusive, "Allow only 127.0.0.1");
    }

    #[test]
    fn connection_without_a_request_warns() {
        build_runner(&[])
            .with_observations(|action, _| {
                matches!(action, Action::Send { .. }).then_some(ObservationKind::ConnectedToSecondOrigin)
            })
            .assert_outcome(Outcome::Warn, "connects to 127.0.0.2");
    }

    #[test]
    fn requires_the_guarantee_and_a_second_address() {
        FakeRunner::new(&CHECK).assert_outcome(Outcome::NotApplicable, "blocks_private_addresses = true");
        let mut runner = build_runner(&[]);
        runner.history.config.second_origin = None;
        runner.assert_outcome(Outcome::NotApplicable, "--advertise");
    }
}
