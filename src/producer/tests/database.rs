//! The variables of `[database]`, against a listener that stands for the server.

use hookproof_checks::history::ProcessId;
use tokio::net::{TcpListener, TcpStream};

use super::*;
use crate::proxy::ClientId;

async fn wait_for_value<T>(get_value: impl Fn() -> Option<T>) -> T {
    for _ in 0..1_000 {
        if let Some(value) = get_value() {
            return value;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("there was no value within 20 s");
}

/// Waits until the file `name` in `{{dir}}` has `line_count` lines.
async fn read_lines(producer: &Producer, name: &str, line_count: usize) -> Vec<String> {
    let read_file = || std::fs::read_to_string(producer.directory().join(name)).ok();
    let text = wait_for_value(|| read_file().filter(|text| text.lines().count() >= line_count)).await;
    text.lines().map(str::to_owned).collect()
}

#[tokio::test]
async fn each_process_has_its_own_address_and_the_steps_share_one() {
    let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let text = r#"
        database = { url = "postgres://app:p%40ss@{{address}}/shop?application_name=x" }
        vars = { dsn = "{{database.url}}" }
        [[process]]
        files = { file = "{{database.port}}" }
        run = ["sh", "-c", "echo '{{dsn}}' >> {{dir}}/first; sleep 60"]
        [[process]]
        env = { PORT = "{{database.port}}" }
        before = [["sh", "-c", "echo $PORT >> {{dir}}/second"]]
        run = ["sh", "-c", "echo $PORT >> {{dir}}/second; sleep 60"]
        [[trigger]]
        run = ["sh", "-c", "echo {{database.host}} {{database.port}} {{database.name}} {{database.user}} {{database.password}} > {{dir}}/step", "{{url}}"]
    "#;
    let producer = create_producer(text, &[("address", &server.local_addr().unwrap().to_string())]);
    assert!(producer.target().has_database() && producer.get_proxy().is_none());
    producer.start().await.unwrap();
    let [first, second, step] = [0, 1, 2].map(|index| producer.get_proxy().unwrap().get_port(ClientId(index)));

    assert_eq!(read_lines(&producer, "file", 1).await, [first.to_string()]);
    assert_eq!(
        read_lines(&producer, "first", 1).await,
        [format!("postgres://app:p%40ss@127.0.0.1:{first}/shop?application_name=x")]
    );
    read_lines(&producer, "second", 2).await;
    producer.stop_process(ProcessId(1), StopMode::Kill).await;
    producer.restart_process(ProcessId(1)).await.unwrap();
    assert_eq!(read_lines(&producer, "second", 3).await, vec![second.to_string(); 3]);
    trigger_event(&producer, "").await;
    assert_eq!(read_lines(&producer, "step", 1).await, [format!("127.0.0.1 {step} shop app p@ss")]);

    assert!(producer.stop().await.is_empty());
    assert!(TcpStream::connect(("127.0.0.1", first)).await.is_err());
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_exit_of_a_temporary_server_is_reported() {
    let text = "database.dialect = 'redis'\n[[trigger]]\nrun = ['redis-cli', '-u', '{{database.url}}', 'shutdown']\nenv.URL = '{{url}}'";
    let producer = create_producer(text, &[]);
    producer.start().await.unwrap();
    assert_eq!(producer.describe_exit(), None);
    trigger_event(&producer, "").await;
    let exit = wait_for_value(|| producer.describe_exit()).await;
    assert_contains_all(&exit, &["[database] at line 1: the server has ended", "ready to exit"]);
}

#[tokio::test]
async fn a_rendered_url_is_validated_when_the_run_starts() {
    let text = format!("[database]\ndialect = 'mysql'\nurl = '{{{{address}}}}'{TRIGGER}");
    for (url, expected) in
        [("redis://127.0.0.1:1", "of a redis server"), ("mysql://127.0.0.1:1/a?ssl-mode=REQUIRED", "TLS")]
    {
        let error = create_producer(&text, &[("address", url)]).start().await.unwrap_err().to_string();
        assert_contains_all(&error, &["[database] at line 1", expected]);
    }
}

#[tokio::test]
async fn without_the_table_a_variable_or_capture_may_be_named_database() {
    let trigger = "[[trigger]]\nrun = ['sh', '-c', 'echo {{database}} > {{dir}}/step', '{{url}}']";
    let cases: [(_, &[_]); 3] = [
        ("vars.database = 'shop'", &[]),
        ("[[setup]]\nrun = ['echo', 'shop']\ncapture.database = '$'", &[]),
        ("", &[("database", "shop")]),
    ];
    for (definition, vars) in cases {
        let producer = create_producer(&format!("{definition}\n{trigger}"), vars);
        producer.start().await.unwrap();
        trigger_event(&producer, "").await;
        assert_eq!(read_lines(&producer, "step", 1).await, ["shop"]);
        assert!(!producer.target().has_database() && producer.get_proxy().is_none());
    }
}
