use hookproof::proxy::{Protocol, Proxy, Release};
use hookproof_claims::server::{DatabaseProduct, Server};
use sqlx::postgres::PgListener;
use sqlx::{Connection, PgConnection, query, query_scalar, raw_sql};
use tokio::process::Command;
use url::Url;

use crate::fixture::{MARKER, Side, arm_proxy, run_client, run_with_timeout, start_proxy};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn real_clients_are_decoded() {
    let server = Server::start_for_producer(DatabaseProduct::Postgresql, None).await.unwrap();
    let (proxy, mut url) = start_proxy(Protocol::Postgresql, server.url());
    url.set_query(Some("sslmode=prefer"));
    let mut direct = PgConnection::connect(server.url()).await.unwrap();
    raw_sql("CREATE TABLE jobs (body text UNIQUE DEFERRABLE INITIALLY DEFERRED)").execute(&mut direct).await.unwrap();

    check_sqlx(&proxy, &url).await;
    check_fault_points(&proxy, &url, &mut direct).await;
    check_psql(&proxy, &url).await;
    check_pgbench(&proxy, &url).await;
    assert_eq!(proxy.count_undecoded_connections(), 0);
}

async fn check_sqlx(proxy: &Proxy, url: &Url) {
    let mut listener = PgListener::connect(url.as_str()).await.unwrap();
    listener.listen("jobs").await.unwrap();
    let mut connection = PgConnection::connect(url.as_str()).await.unwrap();
    let insert = || query("INSERT INTO jobs VALUES ($1)").bind(MARKER);
    // Prepared before arming.
    insert().execute(&mut connection).await.unwrap();
    let recorder = arm_proxy(proxy);

    insert().execute(&mut connection).await.unwrap_err();
    query("SELEC").execute(&mut connection).await.unwrap_err();
    let mut transaction = connection.begin().await.unwrap();
    query("DELETE FROM jobs RETURNING repeat(body, 100000)").fetch_one(&mut *transaction).await.unwrap();
    query("DELETE FROM jobs").execute(&mut *transaction).await.unwrap();
    transaction.commit().await.unwrap();
    let mut copy = connection.copy_in_raw("COPY jobs FROM STDIN").await.unwrap();
    copy.send(&b"a\nhpmarker\n"[..]).await.unwrap();
    copy.finish().await.unwrap();
    raw_sql("DELETE FROM jobs; NOTIFY jobs, 'secret'").execute(&mut connection).await.unwrap();
    assert_eq!(run_with_timeout(listener.recv()).await.unwrap().payload(), "secret");
    assert_eq!(
        recorder.take_responses(),
        [
            "INSERT INTO jobs VALUES (?) [marker]",
            "BEGIN",
            "DELETE FROM jobs RETURNING repeat(body, ?) [effect] [marker]",
            "DELETE FROM jobs",
            "COMMIT [effect] [marker]",
            "COPY jobs FROM STDIN [effect] [marker]",
            "DELETE FROM jobs; NOTIFY jobs, ? [effect]",
        ]
    );
}

async fn check_fault_points(proxy: &Proxy, url: &Url, direct: &mut PgConnection) {
    let recorder = arm_proxy(proxy);
    for (side, expected_row_count) in [(Side::Request, 0), (Side::Response, 1)] {
        let mut connection = PgConnection::connect(url.as_str()).await.unwrap();
        let held = recorder.hold_next(side, "INSERT");
        let (result, ()) = tokio::join!(query("INSERT INTO jobs VALUES ('a')").execute(&mut connection), async {
            held.await.1.send(Release::Reset).unwrap();
        });
        assert!(matches!(result, Err(sqlx::Error::Io(_))), "{result:?}");
        let row_count: i64 = query_scalar("SELECT count(*) FROM jobs").fetch_one(&mut *direct).await.unwrap();
        assert_eq!(row_count, expected_row_count);
    }
}

async fn check_psql(proxy: &Proxy, url: &Url) {
    let recorder = arm_proxy(proxy);
    let script =
        "COPY jobs FROM STDIN;\nhpmarker\n\\.\nCOPY jobs TO STDOUT;\nSHOW port;\nBEGIN;\nSELECT 1/0;\nCOMMIT;\n";
    let output = run_client(Command::new("psql").args(["-X", url.as_str()]), script).await;
    assert!(output.contains("a\nhpmarker\n"), "{output}");
    assert_eq!(
        recorder.take_responses(),
        [
            "COPY jobs FROM STDIN [effect] [marker]",
            "COPY jobs TO STDOUT [effect] [marker]",
            "SHOW port",
            "BEGIN",
            "SELECT ?/?",
            "COMMIT",
        ]
    );
}

async fn check_pgbench(proxy: &Proxy, url: &Url) {
    let transaction = "\\set id random(-9, 9)\nBEGIN;\nUPDATE jobs SET body = body WHERE :id < 10;\nEND;\n";
    let pipeline = format!("\\startpipeline\n{transaction}\\endpipeline\n");
    let mut commit_fingerprints = Vec::new();
    for (mode, script) in
        [("simple", transaction), ("extended", transaction), ("prepared", transaction), ("prepared", &pipeline)]
    {
        let recorder = arm_proxy(proxy);
        run_client(Command::new("pgbench").args(["-n", "-t20", "-f-", "-M", mode, url.as_str()]), script).await;
        let requests = recorder.requests.lock().unwrap().clone();
        commit_fingerprints.extend(requests.iter().filter(|it| it.text == "END").map(|it| it.fingerprint));
        let expected = ["BEGIN", "UPDATE jobs SET body = body WHERE ? < ? [effect]", "END [effect]"];
        assert_eq!(recorder.take_responses(), expected.repeat(20), "{mode}: {script}");
    }
    assert_eq!(commit_fingerprints, [commit_fingerprints[0]; 80]);
}
