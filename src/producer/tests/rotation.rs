//! The steps of `[[rotate]]` and `[[rollback]]`, and the variables that a target may replace.

use super::super::SubscriptionVariables;
use super::*;

async fn rotate(steps: &str) -> Result<String, String> {
    let producer = create_producer(&format!("secret = 'the-old-secret'\n{steps}{TRIGGER}"), &[]);
    let mut scope = producer.subscribe(SubscriptionVariables::default()).await.unwrap();
    let result = producer.rotate_secret(&mut scope).await.map_err(|error| error.to_string());
    assert_eq!(scope.secret(), Some("the-old-secret"));
    result.inspect(|secret| assert!(!producer.redactor().redact(secret).contains(secret.as_str())))
}

#[tokio::test]
async fn the_new_secret_is_generated_chosen_or_captured() {
    assert!(rotate("[[rotate]]\nrun = ['true', '{{new_secret}}']").await.unwrap().starts_with("whsec_"));
    let chosen = "[vars]\nnew_secret = 'a-chosen-secret'\n[[rotate]]\nrun = ['true', '{{new_secret}}']";
    assert_eq!(rotate(chosen).await.unwrap(), "a-chosen-secret");
    for name in ["new_secret", "secret"] {
        let steps = format!("[[rotate]]\nrun = ['echo', 'a-captured-secret']\ncapture.{name} = '$'");
        assert_eq!(rotate(&steps).await.unwrap(), "a-captured-secret");
    }
}

#[tokio::test]
async fn a_rotation_to_the_old_secret_is_an_error() {
    for name in ["new_secret", "secret"] {
        let steps = format!("[[rotate]]\nrun = ['echo', '{{{{secret}}}}']\ncapture.{name} = '$'");
        assert!(rotate(&steps).await.unwrap_err().contains("equal to the old one"), "{name}");
    }
}

#[tokio::test]
async fn a_rollback_may_fail_unless_its_command_is_missing() {
    let roll_back = async |script: &str| {
        let text = format!("[[rollback]]\nrun = ['sh', '-c', '{script}', '{{{{marker}}}}']{TRIGGER}");
        let event = EventVariables { marker: "marker1".into(), text: String::new(), url: String::new() };
        let result = create_producer(&text, &[]).roll_back(&Default::default(), event).await;
        result.map(|failure| failure.is_some()).map_err(drop)
    };
    assert_eq!(roll_back("exit 0").await, Ok(false));
    assert_eq!(roll_back("exit 1").await, Ok(true));
    assert_eq!(roll_back("no-such-program").await, Err(()));
}

#[tokio::test]
async fn a_targets_own_variables_replace_ordered_and_http2() {
    for (vars, expected) in [("", "true false"), ("[vars]\nordered = 'fifo'\nhttp2 = 'off'\n", "fifo off")] {
        let step = format!("[[subscribe]]\nrun = ['test', '{{{{ordered}}}} {{{{http2}}}}', '=', '{expected}']");
        let producer = create_producer(&format!("{vars}{step}{TRIGGER}"), &[]);
        producer.subscribe(SubscriptionVariables { is_ordered: true, ..Default::default() }).await.unwrap();
    }
}
