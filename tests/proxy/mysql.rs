use hookproof::proxy::{Protocol, Proxy, Release};
use hookproof_claims::server::{DatabaseProduct, Server};
use sqlx::{Connection, MySqlConnection, query, query_scalar, raw_sql};
use tokio::process::Command;
use url::Url;

use crate::fixture::{MARKER, Side, arm_proxy, run_client, start_proxy};

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn real_clients_of_mariadb_are_decoded() {
    check_clients(DatabaseProduct::Mariadb).await;
}

mod slow {
    use super::*;

    #[tokio::test]
    #[ignore = "needs MySQL, and MariaDB's client"]
    async fn real_clients_of_mysql_are_decoded() {
        check_clients(DatabaseProduct::Mysql).await;
    }
}

async fn check_clients(product: DatabaseProduct) {
    let server = Server::start_installed(product).await.unwrap();
    let (proxy, url) = start_proxy(Protocol::Mysql, server.url());
    // MySQL caches this login, which is under TLS. Without that, sqlx would need its `rsa` feature.
    let mut direct = MySqlConnection::connect(server.url()).await.unwrap();
    let setup = "CREATE TABLE jobs (id bigint, body longtext); SET GLOBAL local_infile = 1;
        SET GLOBAL max_allowed_packet = 67108864; CREATE PROCEDURE list_jobs() BEGIN SELECT 1; SELECT id FROM jobs; END";
    raw_sql(setup).execute(&mut direct).await.unwrap();

    check_sqlx(&proxy, &url).await;
    check_fault_points(&proxy, &url, &mut direct).await;
    check_command_line_client(&proxy, &url).await;
    assert_eq!(proxy.count_undecoded_connections(), 0);
}

async fn check_sqlx(proxy: &Proxy, url: &Url) {
    let mut connection = MySqlConnection::connect(url.as_str()).await.unwrap();
    let recorder = arm_proxy(proxy);
    let select = || query("SELECT id, body FROM jobs WHERE id > ?").bind(0);
    let large_body = "x".repeat(17 << 20) + MARKER;

    select().fetch_all(&mut connection).await.unwrap();
    query("SELEC").execute(&mut connection).await.unwrap_err();
    connection.ping().await.unwrap();
    let mut transaction = connection.begin().await.unwrap();
    query("INSERT INTO jobs VALUES (1, ?)").bind(large_body).execute(&mut *transaction).await.unwrap();
    transaction.commit().await.unwrap();
    select().fetch_all(&mut connection).await.unwrap();
    query("CALL list_jobs()").fetch_all(&mut connection).await.unwrap();
    raw_sql("DELETE FROM jobs; DELETE FROM jobs WHERE body = 'it\\'s'").execute(&mut connection).await.unwrap();
    assert_eq!(
        recorder.take_responses(),
        [
            "SELECT id, body FROM jobs WHERE id > ?",
            "BEGIN",
            "INSERT INTO jobs VALUES (?) [effect] [marker]",
            "COMMIT [effect] [marker]",
            "SELECT id, body FROM jobs WHERE id > ? [effect] [marker]",
            "CALL list_jobs() [effect]",
            "DELETE FROM jobs; DELETE FROM jobs WHERE body = ? [effect]",
        ]
    );

    for id in [Some(1_i64), Some(256), Some(0), None] {
        query("SELECT 'a', CAST(? AS SIGNED)").bind(id).fetch_one(&mut connection).await.unwrap();
    }
    let shapes: Vec<_> = recorder.responses.lock().unwrap().iter().map(|(_, result)| result.shape).collect();
    assert!(shapes[0] == shapes[1] && shapes[0] != shapes[2] && !shapes[..3].contains(&shapes[3]), "{shapes:?}");
}

async fn check_fault_points(proxy: &Proxy, url: &Url, direct: &mut MySqlConnection) {
    let recorder = arm_proxy(proxy);
    for (side, expected_row_count) in [(Side::Request, 0), (Side::Response, 1)] {
        let mut connection = MySqlConnection::connect(url.as_str()).await.unwrap();
        raw_sql("BEGIN; INSERT INTO jobs VALUES (1, 'a')").execute(&mut connection).await.unwrap();
        let held = recorder.hold_next(side, "COMMIT");
        let (result, ()) = tokio::join!(raw_sql("COMMIT").execute(&mut connection), async {
            held.await.1.send(Release::Reset).unwrap();
        });
        assert!(matches!(result, Err(sqlx::Error::Io(_))), "{result:?}");
        let row_count: i64 = query_scalar("SELECT count(*) FROM jobs").fetch_one(&mut *direct).await.unwrap();
        assert_eq!(row_count, expected_row_count);
    }
}

async fn check_command_line_client(proxy: &Proxy, url: &Url) {
    let recorder = arm_proxy(proxy);
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("jobs.tsv"), "2\thpmarker\n").unwrap();
    let mut command = Command::new("mariadb");
    command.args(["--no-defaults", "--compress", "--local-infile", "--force", "-h127.0.0.1", "-uroot", "hookproof"]);
    command.arg(format!("-P{}", url.port().unwrap())).env("MYSQL_PWD", url.password().unwrap());
    let script = "LOAD DATA LOCAL INFILE 'jobs.tsv' INTO TABLE jobs; SHOW TABLES; SELECT body FROM jobs WHERE id = 2;";
    let output = run_client(command.current_dir(&directory), script).await;
    assert!(output.ends_with("body\nhpmarker\n"), "{output}");
    assert_eq!(
        recorder.take_responses(),
        [
            "LOAD DATA LOCAL INFILE ? INTO TABLE jobs [effect] [marker]",
            "SHOW TABLES",
            "SELECT body FROM jobs WHERE id = ? [effect] [marker]",
        ]
    );
}
