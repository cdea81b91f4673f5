//! Replicas of the reference engine on a PostgreSQL server, with faults injected at their statements.

use std::sync::{Arc, Mutex, Weak, mpsc};

use hookproof::proxy::{
    ClientId, Hold, Protocol, Proxy, Release, Statement, StatementObserver, StatementResult, Upstream,
};
use hookproof_claims::server::{DatabaseProduct, Server};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use url::Url;

use super::*;

const POLICY: &str = "extends = 'fast'\nschedule = ['50ms']\ntimeout = '2s'\nlease_margin = '1s'";
const INSERT_DELIVERIES: &str = "INSERT INTO deliveries";
const RECORD_RESULT: &str = "last_outcome = coalesce";

/// One server for the tests that run at the same time, because `initdb` takes longer than most of them.
struct SharedServer {
    server: Server,
    runtime: Runtime,
}

impl SharedServer {
    fn acquire() -> Arc<Self> {
        static CURRENT: Mutex<Weak<SharedServer>> = Mutex::new(Weak::new());
        let mut current = CURRENT.lock().unwrap();
        let shared = current.upgrade().unwrap_or_else(|| {
            let runtime = Runtime::new().unwrap();
            let server = runtime.block_on(Server::start_installed(DatabaseProduct::Postgresql)).unwrap();
            Arc::new(Self { server, runtime })
        });
        *current = Arc::downgrade(&shared);
        shared
    }

    fn try_execute_script(&self, sql: &str) -> bool {
        self.runtime
            .block_on(async { self.server.database().connect().await.unwrap().execute_script(sql).await.is_ok() })
    }
}

/// A schema behind a proxy with a port for each of two replicas, and a receiver whose responses the test writes.
struct Cluster {
    proxy: Proxy,
    schema: String,
    directory: TestDirectory,
    receiver_url: String,
    requests: mpsc::Receiver<TcpStream>,
    shared: Arc<SharedServer>,
}

impl Cluster {
    fn start(defects: &[&str]) -> Self {
        let (shared, schema) = (SharedServer::acquire(), format!("test_{}", fastrand::u64(..)));
        assert!(shared.try_execute_script(&format!("CREATE SCHEMA {schema}")));
        let url = Url::parse(shared.server.url()).unwrap();
        let address = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap());
        let proxy =
            shared.runtime.block_on(async { Proxy::start(Upstream { protocol: Protocol::Postgresql, address }, 2) });
        let directory = TestDirectory::new().with_file("policy.toml", format!("{POLICY}\ndefects = {defects:?}"));
        let receiver = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver_url = format!("http://{}/", receiver.local_addr().unwrap());
        let (sender, requests) = mpsc::channel();
        std::thread::spawn(move || {
            receiver.incoming().map(Result::unwrap).try_for_each(|stream| {
                read_message(&mut BufReader::new(&stream));
                sender.send(stream)
            })
        });
        Self { proxy: proxy.unwrap(), schema, directory, receiver_url, requests, shared }
    }

    fn start_replica(&self, index: usize) -> Engine {
        Engine::start_with_policy_file(&self.directory, &self.build_replica_url(index), 256)
    }

    fn build_replica_url(&self, index: usize) -> String {
        let mut url = Url::parse(self.shared.server.url()).unwrap();
        url.query_pairs_mut().append_pair("options[search_path]", &self.schema);
        url.set_port(Some(self.proxy.get_port(ClientId(index)))).unwrap();
        url.into()
    }

    fn start_subscribed_replica(&self) -> Engine {
        let replica = self.start_replica(0);
        replica.connect().subscribe(&self.receiver_url);
        replica
    }

    /// Holds the first response that `is_match` accepts. The channel yields the sender that releases it.
    fn hold_response(
        &self,
        is_match: impl FnMut(&Statement, &StatementResult) -> bool + Send + 'static,
    ) -> mpsc::Receiver<oneshot::Sender<Release>> {
        let (sender, receiver) = mpsc::channel();
        self.proxy.set_observer(Some((Arc::new(Breakpoint(Mutex::new(Some((is_match, sender))))), None)));
        receiver
    }

    fn hold_effect(&self, sql: &'static str) -> mpsc::Receiver<oneshot::Sender<Release>> {
        self.hold_response(move |statement, result| result.has_effect && contains_sql(statement, sql))
    }

    /// Responds with `statuses` and then with 200 until no delivery is unfinished. Returns the number of requests.
    fn drain_queue(&self, replica: &Engine, statuses: &[u16]) -> usize {
        let (deadline, mut request_count) = (Instant::now() + TIMEOUT, 0);
        loop {
            while let Ok(stream) = self.requests.recv_timeout(Duration::from_millis(20)) {
                send_response(stream, statuses.get(request_count).copied().unwrap_or(200));
                request_count += 1;
            }
            let (_, counters) = replica.connect().exchange_request("GET /v1/counters", "", "");
            if counters["pending"] == 0 && counters["delivering"] == 0 {
                return request_count;
            }
            assert!(Instant::now() < deadline, "{counters}");
        }
    }
}

struct Breakpoint<F>(Mutex<Option<(F, mpsc::Sender<oneshot::Sender<Release>>)>>);

impl<F: FnMut(&Statement, &StatementResult) -> bool + Send> StatementObserver for Breakpoint<F> {
    fn handle_request(&self, _: &Statement) -> Option<Hold> {
        None
    }

    fn handle_response(&self, statement: &Statement, result: &StatementResult) -> Option<Hold> {
        let (_, sender) = self.0.lock().unwrap().take_if(|(is_match, _)| is_match(statement, result))?;
        let (release, hold) = oneshot::channel();
        sender.send(release).ok().map(|()| hold)
    }
}

fn contains_sql(statement: &Statement, sql: &str) -> bool {
    statement.text.to_lowercase().contains(&sql.to_lowercase())
}

fn send_response(mut stream: TcpStream, status: u16) {
    write!(stream, "HTTP/1.1 {status} X\r\ncontent-length: 0\r\nconnection: close\r\n\r\n").unwrap();
}

fn publish_with_key(replica: &Engine, key: usize) -> (u16, Value) {
    let body = r#"{"type": "t", "data": "\u0000 \" é"}"#;
    replica.connect().exchange_request("POST /v1/events", &format!("idempotency-key: {key}\r\n"), body)
}

fn count_delivered(replica: &Engine) -> u64 {
    replica.connect().get_counters()["delivered"].as_u64().unwrap()
}

/// Runs `test` on the correct engine and on one with `defect`, and returns both results.
fn compare_engines<T: Send>(defect: &str, test: impl Fn(Cluster) -> T + Sync) -> (T, T) {
    std::thread::scope(|scope| {
        let correct = scope.spawn(|| test(Cluster::start(&[])));
        let defective = test(Cluster::start(&[defect]));
        (correct.join().unwrap(), defective)
    })
}

#[test]
#[ignore = "needs PostgreSQL"]
fn concurrent_replicas_migrate_once_and_store_and_deliver_each_event_once() {
    const EVENT_COUNT: usize = 40;
    let cluster = Cluster::start(&[]);
    let (directory, urls) = (&cluster.directory, [0, 1].map(|index| cluster.build_replica_url(index)));
    let replicas = std::thread::scope(|scope| {
        let threads = urls.each_ref().map(|url| scope.spawn(|| Engine::start_with_policy_file(directory, url, 256)));
        threads.map(|thread| thread.join().unwrap())
    });
    replicas[0].connect().subscribe(&cluster.receiver_url);
    std::thread::scope(|scope| {
        let publishers = replicas
            .each_ref()
            .map(|replica| scope.spawn(|| Vec::from_iter((0..EVENT_COUNT).map(|key| publish_with_key(replica, key)))));
        let mut request_count = 0;
        while publishers.iter().any(|publisher| !publisher.is_finished()) {
            request_count += cluster.drain_queue(&replicas[0], &[]);
        }
        assert_eq!(request_count + cluster.drain_queue(&replicas[0], &[]), EVENT_COUNT);
        let [first_responses, second_responses] = publishers.map(|publisher| publisher.join().unwrap());
        for (first, second) in first_responses.into_iter().zip(second_responses) {
            assert_eq!((first.0.min(second.0), first.0.max(second.0), first.1), (200, 202, second.1));
        }
    });
    assert_eq!(count_delivered(&replicas[1]), EVENT_COUNT as u64);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn another_replica_lists_replays_and_unsubscribes() {
    let cluster = Cluster::start(&[]);
    let replicas = [0, 1].map(|index| cluster.start_replica(index));
    let subscription = replicas[0].connect().subscribe(&cluster.receiver_url);
    let id = replicas[0].connect().publish()["deliveries"][0]["id"].as_str().unwrap().to_owned();
    assert_eq!(cluster.drain_queue(&replicas[0], &[500, 500]), 2);

    let mut client = replicas[1].connect();
    assert_eq!(client.send_request("GET /v1/dead-letters", "")["deliveries"][0]["id"], id);
    client.send_request(&format!("POST /v1/deliveries/{id}/replay"), "");
    assert_eq!(cluster.drain_queue(&replicas[0], &[]), 1);
    let delivery = client.send_request(&format!("GET /v1/deliveries/{id}"), "");
    assert!(delivery["status"] == "delivered" && delivery["attempts"] == 1 && delivery["replays"] == 1, "{delivery}");
    client.send_request(&format!("DELETE /v1/subscriptions/{}", subscription["id"].as_str().unwrap()), "");
    assert_eq!(client.publish()["deliveries"], json!([]));
    assert_eq!(client.exchange_request("DELETE /v1/subscriptions/%00", "", "").0, 400);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_reset_after_any_statement_loses_no_event() {
    let cluster = Cluster::start(&[]);
    // A claim whose commit is reset uses up an attempt.
    std::fs::write(cluster.directory.get_path("policy.toml"), POLICY.replace("['50ms']", "['50ms', '50ms']")).unwrap();
    let replica = cluster.start_subscribed_replica();
    // Ingest has 4 statements with an effect, the claim has 4, and the failed attempt's result has 2.
    for index in 0..10 {
        let mut remaining_count = index + 1;
        let breakpoint = cluster.hold_response(move |statement, result| {
            remaining_count -= usize::from(result.has_effect && !contains_sql(statement, "FILTER"));
            remaining_count == 0
        });
        let resetter = std::thread::spawn(move || breakpoint.recv_timeout(TIMEOUT).unwrap().send(Release::Reset));
        assert!((0..2).any(|_| publish_with_key(&replica, index).0 < 300), "statement {index}");
        assert_eq!(cluster.drain_queue(&replica, &[500]), 2, "statement {index}");
        resetter.join().unwrap().unwrap();
        assert_eq!(count_delivered(&replica), index as u64 + 1);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_crash_during_ingest_loses_an_event_only_if_it_was_committed_first() {
    let delivered_counts = compare_engines("commits-event-first", |cluster| {
        let replica = cluster.start_subscribed_replica();
        let breakpoint = cluster.hold_effect(INSERT_DELIVERIES);
        std::thread::spawn(move || breakpoint.recv_timeout(TIMEOUT).unwrap().send(Release::Reset));
        assert_eq!(publish_with_key(&replica, 0).0, 202);
        assert_eq!(cluster.drain_queue(&replica, &[]), 1, "a reset alone loses nothing");

        let breakpoint = cluster.hold_effect(INSERT_DELIVERIES);
        let mut client = replica.connect();
        let body = r#"{"type": "t", "data": 1}"#;
        let headers = "host: engine\r\nidempotency-key: k\r\ncontent-type: application/json\r\n";
        write!(client.0.get_mut(), "POST /v1/events HTTP/1.1\r\n{headers}content-length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        let release = breakpoint.recv_timeout(TIMEOUT).unwrap();
        drop(replica);
        let _ = release.send(Release::Reset);

        let replica = cluster.start_replica(0);
        let (status, receipt) = replica.connect().exchange_request("POST /v1/events", "idempotency-key: k\r\n", body);
        assert!(status < 300 && receipt["deliveries"][0]["id"].is_string(), "{receipt}");
        cluster.drain_queue(&replica, &[])
    });
    assert_eq!(delivered_counts, (1, 0));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_reset_while_a_retry_is_scheduled_loses_it_only_with_the_defect() {
    let delivered_counts = compare_engines("drops-on-disconnect", |cluster| {
        let replica = cluster.start_subscribed_replica();
        let breakpoint = cluster.hold_effect(RECORD_RESULT);
        std::thread::spawn(move || breakpoint.recv_timeout(TIMEOUT).unwrap().send(Release::Reset));
        replica.connect().publish();
        cluster.drain_queue(&replica, &[500]);
        count_delivered(&replica)
    });
    assert_eq!(delivered_counts, (1, 0));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_outage_rejects_new_events_and_postpones_results() {
    let statuses = compare_engines("accepts-without-storing", |cluster| {
        let replica = cluster.start_subscribed_replica();
        replica.connect().publish();
        let request = cluster.requests.recv_timeout(TIMEOUT).unwrap();
        cluster.shared.runtime.block_on(cluster.proxy.set_accepting(false)).unwrap();
        cluster.proxy.reset_connections(None);
        send_response(request, 200);
        let (status, _) = publish_with_key(&replica, 0);
        std::thread::sleep(Duration::from_millis(300));
        cluster.shared.runtime.block_on(cluster.proxy.set_accepting(true)).unwrap();
        assert_eq!((cluster.drain_queue(&replica, &[]), count_delivered(&replica)), (0, 1));
        status
    });
    assert_eq!(statuses, (503, 202));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_slow_claim_is_duplicated_only_without_a_lock() {
    let request_counts = compare_engines("claims-without-lock", |cluster| {
        let replicas = [cluster.start_subscribed_replica(), cluster.start_replica(1)];
        let breakpoint = cluster.hold_effect("ORDER BY next_attempt_at");
        replicas[0].connect().publish();
        let release = breakpoint.recv_timeout(TIMEOUT).unwrap();
        let early_request = cluster.requests.recv_timeout(Duration::from_secs(1)).ok();
        release.send(Release::Forward).unwrap();
        // The early request gets no response yet, so that the queue cannot be empty before the slow claim ends.
        send_response(cluster.requests.recv_timeout(TIMEOUT).unwrap(), 200);
        let early_count = early_request.map(|stream| send_response(stream, 200)).iter().count();
        early_count + 1 + cluster.drain_queue(&replicas[0], &[])
    });
    assert_eq!(request_counts, (1, 2));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_stale_result_is_recorded_only_without_the_token() {
    let delivered_counts = compare_engines("completes-without-token", |cluster| {
        let stale_replica = cluster.start_subscribed_replica();
        stale_replica.connect().publish();
        let stale_request = cluster.requests.recv_timeout(TIMEOUT).unwrap();
        stale_replica.send_signal(Signal::SIGSTOP);
        let replica = cluster.start_replica(1);
        assert_eq!((cluster.drain_queue(&replica, &[]), count_delivered(&replica)), (1, 1));

        let breakpoint = cluster.hold_response(|statement, _| contains_sql(statement, RECORD_RESULT));
        send_response(stale_request, 500);
        stale_replica.send_signal(Signal::SIGCONT);
        drop(breakpoint.recv_timeout(TIMEOUT).unwrap());
        // A later write of the same replica returns only after the result is committed.
        stale_replica.connect().subscribe(&cluster.receiver_url);
        count_delivered(&replica)
    });
    assert_eq!(delivered_counts, (1, 0));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn foreign_tables_and_a_wrong_password_are_reported_without_the_password() {
    let cluster = Cluster::start(&[]);
    assert!(cluster.shared.try_execute_script(&format!("CREATE TABLE {}.events (id int)", cluster.schema)));
    let url = cluster.build_replica_url(0);
    let password = Url::parse(&url).unwrap().password().unwrap().to_owned();
    for (url, exit_code, expected) in
        [(url.clone(), 2, "another program"), (url.replace(&password, "hush"), 3, "authentication failed")]
    {
        let run = cluster.directory.run(&format!("reference --listen 127.0.0.1:0 --db '{url}'"));
        run.assert_stderr_contains(exit_code, &[expected]);
        assert!(!run.stderr.contains(&password) && !run.stderr.contains("hush"), "{}", run.stderr);
    }
    assert!(
        !cluster.shared.try_execute_script(&format!("SELECT FROM {}.hookproof_reference_migrations", cluster.schema))
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_preset_runs_with_the_guarantees_of_its_default_policy() {
    let run = TestDirectory::new().run(
        "conform --target reference-postgresql --checks signature-verifies,ingest-is-idempotent,honours-rate-limit",
    );
    run.assert_stdout_contains(0, &["reference-postgresql:fast", "2 passed", "1 not applicable"]);
}

fn subscribe_ordered(replica: &Engine, url: &str) -> Value {
    let body = json!({"url": url, "secret": "s", "event_type": "t", "ordered": true});
    replica.connect().send_request("POST /v1/subscriptions", &body.to_string())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn replicas_keep_the_order_through_retries_and_sign_with_a_rotated_secret() {
    const EVENT_COUNT: usize = 12;
    let cluster = Cluster::start(&[]);
    let replicas = [0, 1].map(|index| cluster.start_replica(index));
    let receiver = TcpListener::bind("127.0.0.1:0").unwrap();
    let subscription = subscribe_ordered(&replicas[0], &format!("http://{}/", receiver.local_addr().unwrap()));
    let path = format!("POST /v1/subscriptions/{}/rotate-secret", subscription["id"].as_str().unwrap());
    replicas[1].connect().send_request(&path, r#"{"secret": "new"}"#);
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for (stream, status) in receiver.incoming().map(Result::unwrap).zip([500, 200, 200].repeat(EVENT_COUNT / 2)) {
            sender.send(read_head_and_body(&mut BufReader::new(&stream))).unwrap();
            send_response(stream, status);
        }
    });
    for number in 0..EVENT_COUNT {
        replicas[number % 2]
            .connect()
            .send_request("POST /v1/events", &json!({"type": "t", "data": number}).to_string());
    }
    for number in (0..EVENT_COUNT).step_by(2).flat_map(|number| [number, number, number + 1]) {
        let (head, body) = requests.recv_timeout(TIMEOUT).unwrap();
        assert!(body.ends_with(&format!("\"data\":{number}}}")), "{number}: {body}");
        assert_eq!(head.concat().matches("v1,").count(), 2, "{head:?}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_ordered_event_that_commits_while_its_predecessor_finishes_is_delivered() {
    let cluster = Cluster::start(&[]);
    let first_replica = cluster.start_replica(0);
    subscribe_ordered(&first_replica, &cluster.receiver_url);
    first_replica.connect().publish();
    let first_request = cluster.requests.recv_timeout(TIMEOUT).unwrap();
    let second_replica = cluster.start_replica(1);
    let promotions = cluster.hold_response(|statement, _| contains_sql(statement, "NOT EXISTS"));
    std::thread::scope(|scope| {
        scope.spawn(|| second_replica.connect().publish());
        // The second event is now blocked behind the first, in an open transaction.
        let release = promotions.recv_timeout(TIMEOUT).unwrap();
        send_response(first_request, 200);
        std::thread::sleep(Duration::from_millis(300));
        drop(release);
    });
    cluster.drain_queue(&first_replica, &[]);
    assert_eq!(count_delivered(&first_replica), 2);
}
