//! Whether every 2xx response counts as success.

use super::assertions::expect_acknowledgement;
use crate::check::Check;
use crate::context::CheckContext;
use crate::merge_verdicts::merge_verdicts;
use crate::scenario::{ResponseVariant, ScriptedResponse};
use crate::verdict::{EvaluationResult, Outcome};

pub const CHECK: Check = Check {
    id: "accepts-any-2xx",
    title: "Any 2xx response ends the delivery",
    probe: "Events get 201, 202, 204, an empty 200 and a 200 that isn't JSON. A duplicate is confirmed with a second \
            event.",
    rule: &[
        (Outcome::Pass, "no event is sent again"),
        (Outcome::Fail, "an event is sent again, or recorded as failed"),
    ],
    basis: "Standard Webhooks, \"Delivery success and failure\"; RFC 9110 section 15.3",
    advice: "Count every status from 200 to 299 as delivered, and don't require the response to have a body or to parse.",
    evaluate,
};

pub const SUCCESS_RESPONSES: [(ScriptedResponse, &str); 5] = [
    (ScriptedResponse::Status(201), "a 201"),
    (ScriptedResponse::Status(202), "a 202"),
    (ScriptedResponse::Status(204), "a 204"),
    (ScriptedResponse::Variant(200, ResponseVariant::Empty), "an empty 200"),
    (ScriptedResponse::Variant(200, ResponseVariant::Text), "a 200 that isn't JSON"),
];

fn evaluate(context: &CheckContext<'_>) -> EvaluationResult {
    let parts = SUCCESS_RESPONSES.map(|(response, name)| expect_acknowledgement(context, response, name));
    merge_verdicts(parts, "201, 202, 204, an empty 200 and a 200 that isn't JSON each end the delivery")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Delivery, DeliveryStatus, History};
    use crate::testing::*;

    fn build_acknowledged_delivery(script: &str) -> Delivery {
        build_delivery(script, &[]).with_status(DeliveryStatus::Delivered)
    }

    fn build_history(additional: impl IntoIterator<Item = Delivery>) -> History {
        build_run(
            ["201,200", "202,200", "200+empty,200", "200+text,200"]
                .map(build_acknowledged_delivery)
                .into_iter()
                .chain(additional),
        )
    }

    #[test]
    fn passes_only_with_termination_evidence() {
        assert_verdict(
            &CHECK,
            &build_history([build_acknowledged_delivery("204,200")]),
            Outcome::Pass,
            "each end the delivery",
        );
        assert_verdict(&CHECK, &build_history([build_delivery("204,200", &[])]), Outcome::Inconclusive, "longest_gap");
    }

    #[test]
    fn duplicate_fails_once_a_second_event_confirms_it() {
        let build_duplicated_delivery = || build_delivery("204,200", &[1.0]);
        assert_verdict(
            &CHECK,
            &build_history([build_duplicated_delivery()]),
            Outcome::Inconclusive,
            "before this probe ran",
        );
        assert_verdict(
            &CHECK,
            &build_history([build_duplicated_delivery(), build_duplicated_delivery()]),
            Outcome::Fail,
            "after a 204",
        );
        let unconfirmed = build_history([build_duplicated_delivery(), build_acknowledged_delivery("204,200")]);
        assert_verdict(&CHECK, &unconfirmed, Outcome::Inconclusive, "another was not");
    }

    #[test]
    fn dead_status_fails() {
        assert_verdict(
            &CHECK,
            &build_history([build_delivery("204,200", &[]).with_dead_status()]),
            Outcome::Fail,
            "as failed",
        );
    }

    #[test]
    fn exit_code_fails_only_if_it_differs_from_the_healthy_one() {
        let build_exit_history = |healthy_code| {
            build_history([
                build_delivery("200", &[]).with_exit_code(healthy_code),
                build_delivery("204,200", &[]).with_exit_code(1),
            ])
        };
        assert_verdict(
            &CHECK,
            &build_exit_history(0).with_command_producer(),
            Outcome::Fail,
            "a 204 is recorded as failed",
        );
        assert_verdict(&CHECK, &build_exit_history(1).with_command_producer(), Outcome::Pass, "");
    }
}
