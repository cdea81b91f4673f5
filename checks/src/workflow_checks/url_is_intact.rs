//! Whether a request keeps the query and the userinfo of its subscription's URL.

use super::arrival::{Arrival, CONTROL, probe_urls};
use crate::check::Check;
use crate::context::CheckContext;
use crate::history::{Coupling, Splice};
use crate::merge_verdicts::merge_verdicts;
use crate::request::Request;
use crate::scenario::{ConcurrencyClass, QUERY_PARAMETERS, UrlVariant};
use crate::verdict::{EvaluationResult, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "url-is-intact",
    title: "The URL's query and userinfo reach the receiver",
    probe: "One URL has three query parameters, or one if the target's template would break at `&`. Another has a \
            user name and a password.",
    rule: &[
        (
            Outcome::Pass,
            "each parameter arrives, in any order and encoding, and the userinfo arrives as `Authorization`",
        ),
        (Outcome::Warn, "userinfo gives no `Authorization`, or such a URL is accepted and gets no request"),
        (Outcome::Fail, "a parameter is lost or changed"),
        (Outcome::NotApplicable, "the producer has one fixed URL, or refuses both"),
    ],
    basis: "RFC 9110 sections 4.2 and 7.1; RFC 7617",
    advice: "Store the URL as it was given, and hand it to the HTTP library whole. Receivers put tokens in its query. \
             If a script of the target passes `{{url}}` on, check first that it escapes `&` and `%`.",
    evaluate,
};

const QUERY: &str = "a URL with a query";
const USERINFO: &str = "a URL with userinfo";

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let Some(splice) = context.history.config.url_splice else {
        return Ok(Verdict::missing_precondition("the producer has one fixed URL", "`[[subscribe]]` with `{{url}}`"));
    };
    let count = if splice == Splice::Bare { 1 } else { QUERY_PARAMETERS.len() };
    // An event that can't be sent would hold back all others in a shared queue.
    let class = if context.history.coupling == Coupling::NotObserved {
        ConcurrencyClass::Shared
    } else {
        ConcurrencyClass::Final
    };
    context.start_workflow(CHECK.id, class)?;
    context.create_subscription(CONTROL, None)?;
    let urls = [(QUERY, UrlVariant::Query(count)), (USERINFO, UrlVariant::Userinfo)];
    let (skipped_urls, urls) = urls.split_at(usize::from(splice == Splice::Extended));
    let skipped = skipped_urls.iter().map(|(name, _)| {
        Ok(Verdict::not_applicable(format!("{name} was not tried, because the target appends to `{{{{url}}}}`")))
    });
    let parts =
        urls.iter().map(|(name, _)| *name).zip(probe_urls(context, urls)?).map(|(name, arrival)| match arrival {
            Arrival::Arrived(event) => {
                let request = context.get_stored_request(context.add_evidence(event))?;
                Ok(if name == QUERY { evaluate_query(request, count) } else { evaluate_userinfo(context, request)? })
            }
            Arrival::Refused(_) => Ok(Verdict::not_applicable(format!("{name} was given, and {}", arrival.describe()))),
            Arrival::Overtaken(_) => Ok(Verdict::warn(format!("{name} is accepted, but gets no request"))
                .with_evidence(arrival.describe())
                .with_advice("Deliver to such a URL, or refuse it when it is subscribed.")),
        });
    let parts: Vec<_> = parts.chain(skipped).collect();
    let passed = parts.iter().flatten().filter(|part| part.outcome == Outcome::Pass);
    let summary = passed.map(|part| part.summary.as_str()).collect::<Vec<_>>().join("; ");
    let verdict = merge_verdicts(parts.clone(), &summary)?;
    Ok(match verdict.outcome {
        Outcome::Pass if summary.is_empty() => {
            Verdict { evidence: verdict.evidence, ..Verdict::not_applicable("neither URL could be tested") }
        }
        _ => verdict,
    })
}

fn evaluate_query(request: &Request, count: usize) -> Verdict {
    let query = request.target.split_once('?').map_or("", |(_, query)| query);
    let received: Vec<_> = form_urlencoded::parse(query.as_bytes()).collect();
    let with_target = |verdict: Verdict| verdict.with_evidence(format!("the request's target: {}", request.target));
    for (name, expected, _) in &QUERY_PARAMETERS[..count] {
        let values: Vec<_> = received.iter().filter(|(other, _)| other == name).map(|(_, value)| value).collect();
        match values.first() {
            _ if values.iter().any(|value| value == expected) => {}
            None => return with_target(Verdict::fail(format!("the query parameter {name} is lost"))),
            Some(value) if value.strip_prefix(expected).is_some_and(|suffix| suffix.starts_with('/')) => {
                return with_target(Verdict::warn(format!("a path is appended to the query parameter {name}")))
                    .with_advice("Parse the URL, and append to its path.");
            }
            Some(value) => {
                return with_target(Verdict::fail(format!(
                    "the query parameter {name} is {value:?}, not {expected:?}"
                )));
            }
        }
    }
    Verdict::pass(match count {
        1 => "a query parameter arrives (only one was sent, because the target does not escape `{{url}}`)",
        _ => "each query parameter arrives",
    })
}

fn evaluate_userinfo(context: &CheckContext<'_>, request: &Request) -> EvaluationResult {
    let has_authorization = |request: &Request| request.get_header("authorization").is_some();
    let healthy = context.query_without_evidence(CheckContext::get_healthy_request)?;
    Ok(match (request.has_userinfo_credentials, has_authorization(request)) {
        (true, _) => Verdict::pass("the URL's user and password arrive as Authorization"),
        (false, true) if has_authorization(healthy) => {
            Verdict::not_applicable("userinfo can't be sent, because the producer has an Authorization of its own")
        }
        (false, is_present) => Verdict::warn(if is_present {
            "the URL's user and password arrive changed"
        } else {
            "the URL's user and password are not sent as Authorization"
        })
        .with_advice("Send a URL's user name and password as `Authorization: Basic`, or refuse such a URL."),
    })
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;
    use crate::request::RawRequest;
    use crate::request::fixtures::build_post;
    use crate::scenario::Action;

    const FULL_QUERY: &str = "hpthird=hpthree&added=1&hpsecond=hp/two%26more&hpfirst=hpone";
    const BASIC: &str = "Basic aHB1c2VyOmhwLXVudXNlZC1wYXNzd29yZA==";

    fn build_runner(query: &'static str, authorization: Option<&'static str>) -> FakeRunner {
        let mut runner = FakeRunner::new(&CHECK).with_requests(move |event, _| {
            let headers =
                Vec::from_iter(authorization.filter(|_| event.label == USERINFO).map(|value| ("authorization", value)));
            RawRequest { target: format!("/hook?{query}"), ..build_post(&headers, "{}") }
        });
        runner.history.config.url_splice = Some(Splice::Escaped);
        runner
    }

    #[test]
    fn reordered_reencoded_and_added_parameters_pass() {
        build_runner(FULL_QUERY, Some(BASIC))
            .assert_outcome(Outcome::Pass, "each query parameter arrives; the URL's user");
    }

    #[test]
    fn lost_or_changed_parameter_fails() {
        build_runner("", Some(BASIC)).assert_outcome(Outcome::Fail, "hpfirst is lost");
        build_runner("hpfirst=hpone&amp;hpsecond=x", None).assert_outcome(Outcome::Fail, "hpsecond is lost");
        build_runner("hpfirst=hpone&hpsecond=hp%252Ftwo%2526more", None)
            .assert_outcome(Outcome::Fail, "not \"hp/two&more\"");
    }

    #[test]
    fn only_one_parameter_is_required_of_a_target_that_breaks_at_an_ampersand() {
        let mut runner = build_runner("hpfirst=hpone", Some(BASIC));
        runner.history.config.url_splice = Some(Splice::Bare);
        runner.assert_outcome(Outcome::Pass, "only one was sent");
    }

    #[test]
    fn no_query_is_given_to_a_target_that_appends_to_the_url() {
        let mut runner = build_runner("token=abc", Some(BASIC));
        runner.history.config.url_splice = Some(Splice::Extended);
        runner.assert_outcome(Outcome::Pass, "the target appends");
    }

    #[test]
    fn dropped_userinfo_and_an_unserved_url_warn() {
        build_runner(FULL_QUERY, None).assert_outcome(Outcome::Warn, "not sent as Authorization");
        build_runner(FULL_QUERY, Some("Basic eDp5")).assert_outcome(Outcome::Warn, "arrive changed");
        build_runner(FULL_QUERY, None).with_arrivals(USERINFO, &[]).assert_outcome(Outcome::Warn, "gets no request");
    }

    #[test]
    fn refused_urls_and_a_fixed_url_are_not_applicable() {
        build_runner("", None)
            .with_failing_action(|action| matches!(action, Action::SubscribeVariant { .. }))
            .assert_outcome(Outcome::NotApplicable, "neither URL");
        FakeRunner::new(&CHECK).assert_outcome(Outcome::NotApplicable, "one fixed URL");
    }
}
