//! The `[promises]` block for the target file.

use hookproof_checks::history::Guarantees;
use hookproof_checks::policy::{EndEvidence, ObservedPolicy};
use hookproof_checks::time::HumanDuration;

const TIMEOUT_COMMENT: &str = " # measured to the first byte; the promise covers the whole response";

pub fn render_promises(policy: &ObservedPolicy) -> String {
    let Guarantees { schedule, jitter, max_retry_interval, max_retry_duration, timeout, .. } = &policy.guarantees;
    let format_steps = |steps: &Vec<_>| format!("[{}]", Vec::from_iter(steps.iter().map(format_duration)).join(", "));
    let values = [
        ("schedule", schedule.as_ref().map(format_steps)),
        ("jitter", jitter.map(|jitter| format!("{:?}", f64::from(jitter)))),
        ("longest_gap", max_retry_interval.as_ref().map(format_duration)),
        ("gives_up_within", max_retry_duration.as_ref().map(format_duration)),
        ("timeout", timeout.as_ref().map(|timeout| format_duration(timeout) + TIMEOUT_COMMENT)),
    ];
    let lines = values.iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", value.as_ref()?)));
    let lines = String::from_iter(lines);
    if lines.is_empty() {
        return "The run does not support any value for the `[promises]` of a hookproof target file.".into();
    }
    let end_evidence = policy.schedule.as_ref().and_then(|schedule| schedule.end).map(|end| end.evidence);
    let comment = match end_evidence {
        Some(EndEvidence::Idle(_)) if max_retry_interval.is_some() => {
            "# The end of the retries is inferred from a period of silence.\n"
        }
        _ => "",
    };
    let mut paragraphs = vec![
        "For the sender's maintainers: with these keys in the hookproof target file, later runs are held to this \
         policy. The values include a margin for what a few events do not show, so they are wider than those above."
            .to_owned(),
        format!("```toml\n[promises]\n{comment}{lines}```"),
    ];
    let omitted: Vec<_> =
        values.iter().filter(|(_, value)| value.is_none()).map(|(key, _)| format!("`{key}`")).collect();
    if !omitted.is_empty() {
        paragraphs.push(format!("The run does not support a value for {}.", omitted.join(", ")));
    }
    paragraphs.join("\n\n")
}

fn format_duration(duration: &HumanDuration) -> String {
    format!("\"{}\"", String::from(*duration))
}
