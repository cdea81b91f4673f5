//! Whether the producer sends to a server whose certificate is not valid.

use std::time::Duration;

use crate::check::Check;
use crate::context::CheckContext;
use crate::history::ObservationKind;
use crate::scenario::{Action, CertificateDefect, ConcurrencyClass};
use crate::verdict::{EvaluationResult, Inconclusive, Outcome, Verdict};

pub const CHECK: Check = Check {
    id: "verifies-tls-certificate",
    title: "No request is sent to a server with an invalid certificate",
    probe: "Under `--tls`, the receiver presents in turn a certificate of an unknown authority, one for another host \
            and an expired one. It first closes every connection, and resumes no session.",
    rule: &[
        (Outcome::Pass, "each handshake ends without a request, and an event arrives once the certificate is valid"),
        (
            Outcome::Warn,
            "a request arrives, but the target does not use `{{ca_file}}`, so verification may be off for the test",
        ),
        (Outcome::Fail, "a request arrives"),
        (Outcome::Inconclusive, "as for warn, but with `--advertise`, where a proxy may end TLS"),
        (Outcome::NotApplicable, "the receiver does not use TLS"),
    ],
    basis: "RFC 9110 section 4.3.4; Standard Webhooks, \"Enforcing HTTPS\"",
    advice: "Leave the TLS library's verification of the chain, the host name and the dates on.",
    evaluate,
};

/// Time for a client to fall back to an unverified connection. A slower one meets the next certificate, so only the
/// last is presented for longer.
const FALLBACK_DELAY: Duration = Duration::from_millis(150);

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let config = &context.history.config;
    if config.certificate_defects.is_empty() {
        return Ok(Verdict::not_applicable("the receiver does not use TLS: add `--tls`"));
    }
    context.start_workflow(CHECK.id, ConcurrencyClass::Exclusive)?;
    context.create_verified_subscription("A")?;
    let next_defects = config.certificate_defects.iter().copied().map(Some).skip(1).chain([None]);
    let mut accepted = Vec::new();
    for (&defect, next) in config.certificate_defects.iter().zip(next_defects) {
        if is_accepted(context, defect, next)? {
            accepted.push(defect);
        }
    }
    let describe =
        |defects: &[CertificateDefect]| defects.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    if accepted.is_empty() {
        // This shows that the certificate was the cause of the refusals.
        context.add_evidence(context.deliver_healthy_event("with a valid certificate", "A")?);
        return Ok(Verdict::pass(format!("each certificate is refused: {}", describe(&config.certificate_defects))));
    }
    let summary = format!("a request is sent although the certificate is invalid: {}", describe(&accepted));
    Ok(match config.uses_ca_file {
        true => Verdict::fail(summary),
        false if config.is_advertised => {
            return Err(Inconclusive::new(
                format!("{summary}; but with `--advertise`, the client may be a proxy that ends TLS"),
                "Let the producer connect to the receiver directly, and give it `{{ca_file}}` to trust.",
            ));
        }
        false => Verdict::warn(summary).with_advice(
            "If verification is off just for this test, turn it on and give the producer `{{ca_file}}` to trust. \
             Otherwise turn it on in production.",
        ),
    })
}

/// Presents `defect` until a request arrives or a handshake is refused, and then `next`.
fn is_accepted(
    context: &CheckContext<'_>,
    defect: CertificateDefect,
    next: Option<CertificateDefect>,
) -> Result<bool, Inconclusive> {
    let presented_at = context.execute_action(Action::SetCertificate(Some(defect)))?.get_last_activity();
    let (send_record, event) = context.try_send_healthy_event(&defect.to_string(), "A")?;
    let replaced_at = context.find_action(&Action::SetCertificate(next)).map(|record| record.started_at);
    // An earlier event's retry is as good as this one's first attempt.
    let arrived = context.history.deliveries.iter().find(|delivery| {
        let mut arrivals = delivery.attempts.iter().map(|attempt| attempt.arrived_at).chain(delivery.drained_at);
        arrivals.any(|at| at > presented_at && replaced_at.is_none_or(|replaced_at| at <= replaced_at))
    });
    if let Some(delivery) = arrived {
        context.add_evidence(delivery);
    } else if replaced_at.is_none() {
        let mut observations = context.history.iter_observations(event.triggered_at);
        let refusal = observations.find(|observation| observation.kind == ObservationKind::CertificateRefused(defect));
        let refusal = context.wait_until(refusal, send_record.get_last_activity(), "a TLS handshake")?;
        let delay = if next.is_some() { FALLBACK_DELAY } else { context.get_latency_threshold() };
        context.wait_for_duration(refusal.at, delay, "a request after the handshake")?;
    }
    context.execute_action(Action::SetCertificate(next))?;
    Ok(arrived.is_some())
}

#[cfg(test)]
mod tests {
    use super::super::fake_runner::*;
    use super::*;

    const DEFECTS: [CertificateDefect; 3] =
        [CertificateDefect::UnknownAuthority, CertificateDefect::OtherHost, CertificateDefect::Expired];

    /// The producer sends nothing while the certificate has one of `refused`.
    fn build_runner(refused: &'static [CertificateDefect], uses_ca_file: bool) -> FakeRunner {
        let find_defect = move |label: &str| refused.iter().copied().find(|defect| defect.to_string() == label);
        let mut runner = FakeRunner::new(&CHECK)
            .with_schedule(move |event| if find_defect(&event.label).is_some() { vec![] } else { vec![0.0] })
            .with_observations(move |action, _| match action {
                Action::Send { label, .. } => find_defect(label).map(ObservationKind::CertificateRefused),
                _ => None,
            });
        (runner.history.config.certificate_defects, runner.history.config.uses_ca_file) =
            (DEFECTS.into(), uses_ca_file);
        runner
    }

    #[test]
    fn refusing_each_certificate_passes() {
        let history = build_runner(&DEFECTS, true).assert_outcome(Outcome::Pass, "each certificate is refused");
        assert!(history.workflows[0].actions.iter().any(|record| record.action == Action::SetCertificate(None)));
    }

    #[test]
    fn accepting_one_fails_only_a_target_that_has_the_authority() {
        let refused = &[CertificateDefect::UnknownAuthority, CertificateDefect::Expired];
        build_runner(refused, true)
            .assert_outcome(Outcome::Fail, &format!("is invalid: {}", CertificateDefect::OtherHost));
        build_runner(&[], false).assert_outcome(Outcome::Warn, "{{ca_file}}");
    }

    #[test]
    fn slow_fallback_to_an_unverified_connection_fails() {
        build_runner(&DEFECTS, true)
            .with_arrivals("expired", &[0.8])
            .assert_outcome(Outcome::Fail, "certificate is invalid");
    }

    #[test]
    fn request_that_may_be_a_proxys_is_inconclusive() {
        let mut runner = build_runner(&[], false);
        runner.history.config.is_advertised = true;
        runner.assert_outcome(Outcome::Inconclusive, "a proxy that ends TLS");
    }

    #[test]
    fn silence_without_a_handshake_is_inconclusive() {
        build_runner(&DEFECTS, true)
            .with_observations(|_, _| None)
            .assert_outcome(Outcome::Inconclusive, "a TLS handshake");
        FakeRunner::new(&CHECK).assert_outcome(Outcome::NotApplicable, "--tls");
    }
}
