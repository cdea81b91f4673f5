//! Files written by or for release 0.1.0, which every later release must open whole.

mod schema_coverage;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hookproof::producer::Target;
use hookproof::report::{Report, load};
use hookproof_claims::Strategy;
use hookproof_reference::Policy;
use schema_coverage::{list_declared_items, list_declared_names, list_used_items};
use serde_json::{Value, json};
use sqlx::{Connection, SqliteConnection};

use crate::harness::{Server, TestDirectory};

const STORED_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stored");
/// What the release's report schema declares and no stored report holds.
const UNCOVERED_ITEMS: &[&str] =
    &["/$defs/Doubt/oneOf/0=never-idle", "/$defs/Spoiler/oneOf/2=echo", "/$defs/Spoiler/oneOf/3=reused"];

fn get_stored_path(name: &str) -> PathBuf {
    Path::new(STORED_DIRECTORY).join(name)
}

fn read_stored_text(name: &str) -> String {
    fs::read_to_string(get_stored_path(name)).unwrap()
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn list_report_paths() -> Vec<PathBuf> {
    let entries = fs::read_dir(get_stored_path("0.1.0/reports")).unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths.chain(["run-0.1.0.json", "baseline-0.1.0.json"].map(get_stored_path)).collect()
}

/// The JSON pointer of the first value of `expected` that `actual` lacks. `actual` may have further fields.
fn find_missing_value(expected: &Value, actual: &Value) -> Option<String> {
    let search = |key: &dyn std::fmt::Display, expected, actual| {
        find_missing_value(expected, actual).map(|pointer| format!("/{key}{pointer}"))
    };
    match (expected, actual) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().find_map(|(key, value)| search(key, value, &actual[key]))
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            items.iter().enumerate().find_map(|(index, item)| search(&index, item, &others[index]))
        }
        _ => (expected != actual).then(String::new),
    }
}

#[test]
fn every_stored_value_survives_load_and_save() {
    for path in list_report_paths() {
        let resaved = serde_json::to_value(load::load_report(&path).unwrap()).unwrap();
        assert_eq!(find_missing_value(&read_json(&path), &resaved), None, "{}", path.display());
    }
}

#[test]
fn every_stored_report_renders_in_every_format() {
    for path in list_report_paths() {
        let (directory, stored) =
            (TestDirectory::new().with_file("stored.json", fs::read(&path).unwrap()), read_json(&path));
        let output = directory.run("report stored.json --out r.md --json r.json --junit r.xml --html r.html");
        let context = format!("{}: {output:?}", path.display());
        assert!(matches!(output.code, Some(0 | 1 | 3 | 130)), "{context}");

        let junit = quick_junit::Report::deserialize_from_str(&directory.read_text("r.xml")).unwrap();
        assert_eq!(junit.failures + junit.errors == 0, output.code == Some(0), "{context}");
        let pointers = ["/checks/0/id", "/runs/0/checks/0/id", "/results/0/strategy"];
        let name = pointers.iter().find_map(|pointer| stored.pointer(pointer)?.as_str()).unwrap_or("accepted");
        for text in
            [directory.read_text("r.md"), directory.read_text("r.xml"), directory.read_text("r.html"), output.stdout]
        {
            assert!(text.contains(name), "{context}\n{text}");
        }
        // Checks are evaluated again and the flags of that run are dropped; all that was observed must remain.
        let (mut expected, rendered) = (stored, directory.read_json("r.json"));
        remove_evaluated_fields(&mut expected);
        assert_eq!(find_missing_value(&expected, &rendered), None, "{context}");
    }
}

#[test]
fn verdict_is_kept_where_the_stored_run_lacks_a_newer_probe() {
    let directory = TestDirectory::new().with_file("stored.json", read_stored_text("0.1.0/reports/conform-batch.json"));
    directory.run("report stored.json --json r.json");
    let report = directory.read_json("r.json");
    let check = report["checks"].as_array().unwrap().iter().find(|check| check["id"] == "retries-on-5xx").unwrap();
    assert_eq!(check["outcome"], "pass");
    assert!(check["evidence"].to_string().contains("lacks a probe"), "{check}");
}

fn remove_evaluated_fields(report: &mut Value) {
    let fields = report.as_object_mut().unwrap();
    fields.retain(|key, _| !["checks", "baseline", "strict", "differences"].contains(&key.as_str()));
    fields.get_mut("runs").and_then(Value::as_array_mut).into_iter().flatten().for_each(remove_evaluated_fields);
}

#[test]
fn stored_files_cover_the_released_schemas() {
    let read_toml = |name| vec![toml::from_str::<Value>(&read_stored_text(name)).unwrap()];
    for (name, instances) in [
        ("report", list_report_paths().iter().map(|path| read_json(path)).collect()),
        ("target", read_toml("0.1.0/target.toml")),
        ("strategy", read_toml("0.1.0/strategy.toml")),
    ] {
        let schema = read_json(&get_stored_path(&format!("0.1.0/schemas/{name}.json")));
        let used: BTreeSet<_> = instances.iter().flat_map(|instance| list_used_items(&schema, instance)).collect();
        let mut uncovered: Vec<_> = list_declared_items(&schema).difference(&used).cloned().collect();
        // One TOML file holds one value of each enum.
        uncovered.retain(|pointer| name == "report" || !pointer.contains('='));
        assert_eq!(uncovered, if name == "report" { UNCOVERED_ITEMS } else { &[] }, "{name}");
    }
}

#[test]
fn current_schemas_keep_every_released_name() {
    for (name, current) in
        [("report", Report::generate_schema()), ("target", Target::schema()), ("strategy", Strategy::generate_schema())]
    {
        let released = list_declared_names(&read_json(&get_stored_path(&format!("0.1.0/schemas/{name}.json"))));
        let removed: Vec<_> = released.difference(&list_declared_names(current.as_value())).cloned().collect();
        assert!(removed.is_empty(), "{name}: {removed:?}");
    }
}

#[test]
fn stored_target_drives_the_reference_engine() {
    let directory = TestDirectory::new().with_file("target.toml", read_stored_text("0.1.0/target.toml"));
    let run =
        directory.run_conform("--target target.toml --checks signature-verifies,idempotency-key,replays-dead-letters");
    run.assert_passes_except(&[]);
    let stored = read_json(&get_stored_path("0.1.0/reports/conform-trials.json"));
    for pointer in ["/target", "/note", "/history/setup"] {
        let missing = find_missing_value(stored.pointer(pointer).unwrap(), run.json.pointer(pointer).unwrap());
        assert_eq!(missing, None, "{pointer}");
    }
}

#[test]
fn stored_strategy_is_correct() {
    let directory = TestDirectory::new().with_file("strategy.toml", read_stored_text("0.1.0/strategy.toml"));
    let flags = "--strategies every-key --rows 20 --workers 2 --rounds 1 --json claims.json";
    directory
        .run(&format!("claims --strategy-file strategy.toml {flags}"))
        .assert_stdout_contains(0, &["uses every key"]);
    let expected = json!({ "strategy": "every-key", "isolation": "serializable", "correct": true });
    assert_eq!(find_missing_value(&expected, &directory.read_json("claims.json")["results"][0]), None);
}

#[test]
fn stored_policy_sets_the_engines_behavior() {
    let policy: Policy =
        hookproof::input::load_toml(&get_stored_path("0.1.0/policy.toml"), |policy, _| Ok(policy)).unwrap();
    assert_eq!(policy.schedule(), [100, 200].map(Duration::from_millis));
    assert_eq!((policy.timeout(), policy.jitter_fraction()), (Duration::from_secs(2), 0.25));

    let directory = TestDirectory::new().with_file("policy.toml", read_stored_text("0.1.0/policy.toml"));
    let run = directory.run_conform("--target reference:policy.toml --checks replay-protection,retries-on-429");
    run.assert_passes_except(&[("retries-on-429", "fail")]);
    run.output.assert_stdout_contains(1, &["uses every key"]);
    let history = run.json["history"].to_string();
    assert!(history.contains("x-event-id") && history.contains("OPTIONS") && !history.contains("specversion"));
}

async fn fetch_json(request: reqwest::RequestBuilder) -> Value {
    request.send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
}

#[tokio::test]
async fn engine_serves_and_delivers_the_stored_database() {
    let mut directory = TestDirectory::new();
    for name in ["queue.db", "queue.db-wal"] {
        directory = directory.with_file(name, fs::read(get_stored_path("0.1.0").join(name)).unwrap());
    }
    // The stored subscriptions name a port that this test does not own.
    let receiver = Server::start(&mut directory.build_command("listen --listen 127.0.0.1:0 --quiet"));
    let database_url = format!("sqlite:{}", directory.get_path("queue.db").display());
    let mut connection = SqliteConnection::connect(&database_url).await.unwrap();
    sqlx::query("UPDATE subscriptions SET url = ?").bind(&receiver.url).execute(&mut connection).await.unwrap();

    // The connection stays open, so that the engine finds the rows in the write-ahead log.
    let engine = Server::start(&mut directory.build_command("reference --listen 127.0.0.1:0 --db queue.db"));
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let get_json = async |path: &str| fetch_json(client.get(format!("{}/v1/{path}", engine.url))).await;
    let wait_for_delivered_count = async |count: u64| {
        let polling = async {
            while get_json("counters").await["delivered"] != count {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), polling).await.unwrap();
    };

    wait_for_delivered_count(3).await;
    let counters = json!({ "subscriptions": 1, "events": 5, "pending": 0, "delivering": 0, "delivered": 3, "dead": 2 });
    assert_eq!(find_missing_value(&counters, &get_json("counters").await), None);
    let stored = read_json(&get_stored_path("0.1.0/queue-deliveries.json"));
    for (state, delivery) in stored.as_object().unwrap() {
        let actual = get_json(&format!("deliveries/{}", delivery["id"].as_str().unwrap())).await;
        let expected = match state.as_str() {
            "pending" | "delivering" => {
                json!({ "event_id": delivery["event_id"], "status": "delivered", "attempts": 2 })
            }
            _ => delivery.clone(),
        };
        assert_eq!(find_missing_value(&expected, &actual), None, "{state}: {actual}");
    }

    let event = r#"{"type": "order.paid", "data": {"state": "delivered"}}"#;
    let repeated = client.post(format!("{}/v1/events", engine.url)).header("Idempotency-Key", "key-delivered");
    let response = fetch_json(repeated.body(event).header("Content-Type", "application/json"));
    assert_eq!(response.await["id"], stored["delivered"]["event_id"]);

    let dead_id = stored["dead"]["id"].as_str().unwrap();
    fetch_json(client.post(format!("{}/v1/deliveries/{dead_id}/replay", engine.url))).await;
    wait_for_delivered_count(4).await;
    connection.close().await.unwrap();
}
