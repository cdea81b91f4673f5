//! The section on the retry schedule.

use std::fmt::Display;
use std::time::Duration;

use hookproof_checks::policy::{Bounds, EndEvidence, RetrySchedule};
use hookproof_checks::time::DisplayDuration;

use super::render_table;

const MAX_DISPLAYED_STEPS: usize = 30;

pub fn render_schedule(schedule: &RetrySchedule) -> String {
    let (displayed, omitted) = schedule.steps.split_at(schedule.steps.len().min(MAX_DISPLAYED_STEPS));
    let rows = displayed.iter().zip(2_usize..).map(|(step, number)| {
        [
            number.to_string(),
            format_durations(step.interval),
            format_durations(step.offset),
            step.sample_count.to_string(),
        ]
    });
    let mut paragraphs = vec![
        "Events whose attempts got a 500 were retried as follows. A range spans the events measured, with any \
         time that they spent in the sender's queue. Another event may fall outside it."
            .to_owned(),
        render_table(["Attempt", "Delay after the previous attempt", "Time since attempt 1", "Events measured"], rows),
    ];
    let omitted_intervals = omitted.iter().flat_map(|step| [step.interval.min, step.interval.max]);
    paragraphs.extend(Bounds::from_values(omitted_intervals).map(|interval| {
        let (first, last) = (displayed.len() + 2, schedule.steps.len() + 1);
        let numbers = format_bounds(Bounds { min: first, max: last });
        format!("The delay before attempt {numbers} was {}.", format_durations(interval))
    }));
    paragraphs.push(describe_end(schedule));
    paragraphs.join("\n\n")
}

fn describe_end(schedule: &RetrySchedule) -> String {
    let Some(end) = schedule.end else {
        return format!(
            "**The end of the retries was not observed.** Up to {} attempts were seen, within {}, and more may follow.",
            schedule.max_attempt_count,
            DisplayDuration(schedule.max_duration)
        );
    };
    let (attempt_count, duration) = (format_bounds(end.attempt_count), format_durations(end.duration));
    let events = if end.event_count == 1 { "1 event".to_owned() } else { format!("{} events", end.event_count) };
    match end.evidence {
        EndEvidence::Reported => format!(
            "**The retries ended after {attempt_count} attempts in all,** the last {duration} after the first. The \
             sender reported this end for {events}."
        ),
        EndEvidence::Idle(idle_period) => format!(
            "**After {attempt_count} attempts in all, no other arrived for {}.** The last came {duration} after the \
             first. This end is inferred from that period of silence, for {events}: the sender did not report it.",
            DisplayDuration(idle_period)
        ),
    }
}

fn format_durations(Bounds { min, max }: Bounds<Duration>) -> String {
    format_bounds(Bounds { min: DisplayDuration(min), max: DisplayDuration(max) })
}

fn format_bounds(bounds: Bounds<impl Display>) -> String {
    let (min, max) = (bounds.min.to_string(), bounds.max.to_string());
    if min == max { min } else { format!("{min} to {max}") }
}
