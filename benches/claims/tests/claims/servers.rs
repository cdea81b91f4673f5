//! Temporary servers start, require a password, and leave no process or file behind.

use std::net::{Ipv4Addr, TcpStream};

use futures_util::future::try_join_all;
use hookproof_claims::Dialect;
use hookproof_claims::db::Database;
use hookproof_claims::server::{DatabaseProduct, Server};
use url::Url;

fn is_port_open(url: &Url) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, url.port().unwrap())).is_ok()
}

async fn check_server_lifecycle(product: DatabaseProduct) {
    let (stopped, dropped) =
        tokio::try_join!(Server::start_installed(product), Server::start_installed(product)).unwrap();
    let version = stopped.database().query_server_info().await.unwrap().version;
    assert!(version.contains(&product.to_string()), "{version}");
    // In batches, as a burst would overflow the server's backlog.
    let mut connections = Vec::new();
    for _ in 0..30 {
        connections.extend(try_join_all((0..10).map(|_| stopped.database().connect())).await.unwrap());
    }
    connections[299].execute_script("CREATE TABLE t (id bigint)").await.unwrap();

    let urls = [&stopped, &dropped].map(|server| Url::parse(server.url()).unwrap());
    let mut without_password = urls[1].clone();
    without_password.set_password(None).unwrap();
    assert!(Database::from_url(without_password.as_str()).unwrap().connect().await.is_err());

    assert!(urls.iter().all(is_port_open));
    stopped.stop().await;
    drop(dropped);
    assert!(!urls.iter().any(is_port_open));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn postgresql_runs_until_stopped_or_dropped() {
    check_server_lifecycle(DatabaseProduct::Postgresql).await;
}

#[tokio::test]
#[ignore = "needs MySQL"]
async fn mysql_runs_until_stopped_or_dropped() {
    check_server_lifecycle(DatabaseProduct::Mysql).await;
}

#[tokio::test]
#[ignore = "needs MariaDB"]
async fn mariadb_runs_until_stopped_or_dropped() {
    check_server_lifecycle(DatabaseProduct::Mariadb).await;
}

#[tokio::test]
async fn sqlite_file_is_removed_on_stop() {
    let server = Server::start(Dialect::Sqlite, false).await.unwrap();
    server.database().connect().await.unwrap().execute_script("CREATE TABLE t (id bigint)").await.unwrap();
    let file = std::path::PathBuf::from(server.url().strip_prefix("sqlite://").unwrap());
    assert!(file.is_file());
    server.stop().await;
    assert!(!file.parent().unwrap().exists());
}

#[tokio::test]
async fn sql_server_is_not_started_without_its_licence() {
    let message = Server::start(Dialect::Sqlserver, false).await.err().unwrap().to_string();
    assert!(
        message.contains("--url") && message.contains("not tried") && message.contains("--accept-eula"),
        "{message}"
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn redis_requires_its_password_and_evicts_nothing() {
    use std::io::{Read, Write};
    let server = Server::start_for_producer(DatabaseProduct::Redis, None).await.unwrap();
    let url = Url::parse(server.url()).unwrap();
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, url.port().unwrap())).unwrap();
    let login = format!("AUTH {} {}", url.username(), url.password().unwrap());
    write!(stream, "GET key\r\n{login}\r\nCONFIG GET maxmemory-policy\r\nQUIT\r\n").unwrap();
    let mut responses = String::new();
    stream.read_to_string(&mut responses).unwrap();
    assert!(responses.starts_with("-NOAUTH") && responses.contains("noeviction"), "{responses}");
    server.stop().await;
    assert!(!is_port_open(&url));
}

mod slow {
    use super::*;

    #[tokio::test]
    #[ignore = "needs MySQL and MariaDB"]
    async fn a_mysql_server_for_a_producer_needs_no_tls_and_keeps_idle_connections() {
        for product in [DatabaseProduct::Mysql, DatabaseProduct::Mariadb] {
            let server = Server::start_for_producer(product, None).await.unwrap();
            let database = Database::from_url(&format!("{}?ssl-mode=DISABLED", server.url())).unwrap();
            let mut connection = database.connect().await.unwrap();
            assert_eq!(connection.query_texts("SELECT CAST(@@wait_timeout AS CHAR)").await.unwrap(), ["31536000"]);
        }
    }
}
