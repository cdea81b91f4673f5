//! Loading policies.

use std::time::Duration;

use hookproof_reference::Policy;

use crate::fixture::parse_policy;

#[test]
fn each_built_in_policy_has_its_schedule_and_model_note() {
    let policies: [(&str, &[f64], Option<&str>); 6] = [
        ("recommended", &[1., 2., 4., 8.], None),
        ("mimic", &[1., 2., 4., 8.], Some("--target apicurio")),
        ("relay", &[1., 2., 4., 8., 16., 32., 64.], Some("--target webhook-relay")),
        ("fanout", &[10., 20., 40., 80.], Some("--target fanout")),
        ("linear", &[1., 2., 3.], Some("not measurements")),
        ("fast", &[0.2, 0.4, 0.8, 1.6], None),
    ];
    assert_eq!(policies.map(|(name, ..)| name), Policy::BUILT_IN);
    for (name, intervals, expected_note) in policies {
        let policy = Policy::from_built_in(&name.to_uppercase()).unwrap();
        assert_eq!(policy.schedule(), Vec::from_iter(intervals.iter().copied().map(Duration::from_secs_f64)));
        assert_eq!(
            policy.model_note().map(|note| note.contains(expected_note.unwrap())),
            expected_note.map(|_| true),
            "{name}"
        );
    }
}

#[test]
fn bounds_include_jitter_and_timeouts_but_not_defects() {
    for (keys, fraction, max_interval, max_duration) in [
        ("", 0.3, 10.4, 34.5),
        ("defects = ['no-backoff', 'no-jitter', 'never-gives-up']", 0.3, 10.4, 34.5),
        ("jitter = 'full'", 1.0, 8.0, 30.0),
        ("jitter = 'none'\nschedule = []\ntimeout = '5s'", 0.0, 0.0, 5.0),
    ] {
        let policy = parse_policy(&format!("extends = 'recommended'\n{keys}")).unwrap();
        let bounds = (policy.get_max_retry_interval().as_secs_f64(), policy.get_max_retry_duration().as_secs_f64());
        assert_eq!((policy.jitter_fraction(), bounds), (fraction, (max_interval, max_duration)), "{keys}");
    }
}

#[test]
fn the_lease_is_the_timeout_plus_the_margin() {
    for (text, expected_millis) in [
        ("extends = 'recommended'", 8000),
        ("extends = 'fast'", 1500),
        ("extends = 'fast'\ntimeout = '20s'", 20_500),
        ("extends = 'fast'\nlease_margin = '2s'\ndefects = ['never-reclaims']", 3000),
    ] {
        assert_eq!(parse_policy(text).unwrap().get_lease(), Duration::from_millis(expected_millis), "{text}");
    }
    let error = parse_policy("extends = 'fast'\nlease_margin = '0s'").unwrap_err();
    assert!(error.to_string().contains("at least 100ms"), "{error}");
}

#[test]
fn an_invalid_key_or_value_is_rejected_with_its_line_number() {
    for (line, expected_text) in [
        ("retries = 3", "`retries`"),
        ("defects = ['slow']", "drops-5xx"),
        ("jitter = 1.5", "fraction"),
        ("jitter = nan", "fraction"),
        ("timeout = '0s'", "zero"),
        ("schedule = ['1s', 'soon']", "soon"),
        ("schedule = ['99years']", "longer than"),
        ("timeout = '2M'", "minutes or months"),
        ("id_header = 'a b'", "header name"),
        ("id_header = 'Content-Length'", "frames"),
        ("extends = 'other'", "recommended, mimic"),
        ("timeout =", ""),
    ] {
        let error = parse_policy(&format!("# mine\nenvelope = 'plain'\n{line}\n")).unwrap_err().to_string();
        assert!(error.contains("line 3,") && error.contains(expected_text), "{error}");
    }
}

#[test]
fn a_missing_key_is_named() {
    assert!(parse_policy("signature = 'none'").unwrap_err().to_string().contains("`envelope` is missing"));
}

#[test]
fn case_and_surrounding_whitespace_are_ignored() {
    let policy = parse_policy("extends = ' Recommended'\ntimeout = ' 1.5S'").unwrap();
    assert_eq!((policy.timeout(), policy.schedule().len()), (Duration::from_millis(1500), 4));
}
