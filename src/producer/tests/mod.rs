//! Tests of target files, from their text to what a producer sees.

#[cfg(unix)]
mod commands;
#[cfg(unix)]
mod database;
mod http;
mod loading;
mod login;
#[cfg(unix)]
mod rotation;

use std::time::Duration;

use super::*;
use crate::clock::Clock;

const TRIGGER: &str = "\n[[trigger]]\npost = 'http://127.0.0.1:1/{{marker}}'\n";

fn parse_target(text: &str, vars: &[(&str, &str)]) -> Result<Target, FileError> {
    let vars: Vec<_> = vars.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    Target::parse("engine.toml", text, Path::new(""), &vars)
}

fn create_config() -> ProducerConfig {
    let (url, step_timeout) = ("http://127.0.0.1:1/run".into(), Duration::from_secs(60));
    ProducerConfig {
        url,
        secret: None,
        step_timeout,
        clock: Clock::start(),
        supervisor: None,
        offers_http2: false,
        receiver_hosts: Vec::new(),
        extra_variables: Vec::new(),
        trace: None,
    }
}

fn create_producer(text: &str, vars: &[(&str, &str)]) -> Producer {
    Producer::new(parse_target(text, vars).unwrap(), create_config()).unwrap()
}

async fn trigger_event(producer: &Producer, text: &str) -> TriggerResult {
    let probe = producer
        .subscribe(super::SubscriptionVariables { url: "http://127.0.0.1:1/probe", topic: "topic1", is_ordered: false })
        .await
        .unwrap();
    let event = EventVariables { marker: "marker1".into(), text: text.into(), url: "http://127.0.0.1:1/event".into() };
    producer.trigger(&probe, event).await
}

#[track_caller]
fn assert_contains_all(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no `{part}` in: {text}");
    }
}
