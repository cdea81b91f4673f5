//! Renders a report as JUnit XML, within Jenkins's `junit-10.xsd`.

use std::io;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::VERSION;
use super::cases::{Case, CaseStatus, Suite};
use super::document::Severity;

pub fn render_suites(suites: &[Suite]) -> io::Result<String> {
    let mut report = quick_junit::Report::new("hookproof");
    report.add_test_suites(suites.iter().map(build_test_suite));
    let xml = report.to_string().map_err(io::Error::other)?;
    // The library always counts the skipped cases on the root element, where the schema forbids it.
    Ok(xml.replacen(&format!(r#" skipped="{}""#, report.skipped), "", 1))
}

fn build_test_suite(suite: &Suite) -> TestSuite {
    let mut test_suite = TestSuite::new(suite.name.as_str());
    test_suite.time = suite.duration;
    test_suite.add_property(("hookproof_version", VERSION));
    if let Some(started_at) = suite.started_at {
        test_suite.extra.insert("timestamp".into(), humantime::format_rfc3339_seconds(started_at).to_string().into());
    }
    test_suite.add_test_cases(suite.cases.iter().map(|case| build_test_case(case, suite)));
    test_suite
}

fn build_test_case(case: &Case, suite: &Suite) -> TestCase {
    let mut status = match (case.status, case.finding.verdict.severity) {
        (CaseStatus::Failure, _) => TestCaseStatus::non_success(NonSuccessKind::Failure),
        (CaseStatus::Error, _) => TestCaseStatus::non_success(NonSuccessKind::Error),
        (_, Severity::Success | Severity::Warning) => TestCaseStatus::success(),
        // A FAIL that is waived or that the baseline expects is skipped, not passed.
        (_, Severity::Error | Severity::Inconclusive | Severity::Muted | Severity::Plain) => TestCaseStatus::skipped(),
    };
    // JUnit viewers display the description of a failed case, and the `system-out` of any other.
    let is_failure = matches!(status, TestCaseStatus::NonSuccess { .. });
    status.set_message(case.format_headline());
    if is_failure {
        status.set_description(case.format_details());
    }
    let mut test_case = TestCase::new(case.finding.name.as_str(), status);
    test_case.set_classname(suite.name.as_str());
    test_case.time = case.duration;
    test_case.system_out = (!is_failure).then(|| case.format_details().into());
    test_case
}
