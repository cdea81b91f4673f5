//! The URLs of other drivers log in to real servers, with the TLS mode that they ask for.

use hookproof_claims::db::Database;
use hookproof_claims::server::Server;
use url::Url;

const URL_VARIABLE: &str = "HOOKPROOF_TEST_URL";

/// Returns the first value of `sql`, or the error of the login.
async fn query_through(url: &str, sql: &str) -> String {
    match Database::from_url(url).unwrap().connect().await {
        Ok(mut connection) => connection.query_texts(sql).await.unwrap().concat(),
        Err(error) => error.message,
    }
}

fn get_password_and_port(server: &Server) -> (String, u16) {
    let url = Url::parse(server.url()).unwrap();
    (url.password().unwrap().into(), url.port().unwrap())
}

/// The server has no TLS.
pub async fn check_postgresql_urls(server: &Server) {
    let (password, port) = get_password_and_port(server);
    let jdbc = format!("jdbc:postgresql://127.0.0.1:{port}/template1?user=postgres&password={password}");
    for (url, expected) in [
        (format!("postgresql+psycopg://postgres:{password}@127.0.0.1:{port}/template1"), "template1"),
        (format!("postgresql://postgres:{password}@/template1?host=127.0.0.1&port={port}"), "template1"),
        (format!("{jdbc}&ssl=false"), "template1"),
        (format!("{jdbc}&ssl=true"), "does not support TLS"),
        (format!("{jdbc}&ssl=true&sslmode=disable"), "does not support TLS"),
        (format!("{jdbc}&sslmode=no-verify"), "does not support TLS"),
    ] {
        let result = query_through(&url, "SELECT current_database()").await;
        assert!(result.ends_with(expected), "{url}: {result}");
    }

    // Another process, as the environment of this one is shared with other tests.
    let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "db::servers::postgresql_driver_meets_the_contract", "--ignored"]);
    child.env(URL_VARIABLE, format!("postgresql://postgres@:{port}/template1"));
    let output = child.env("PGHOST", "127.0.0.1").env("PGPASSWORD", password).output().await.unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
}

/// Returns whether this is the child process of [`check_postgresql_urls`], which has then logged in.
pub async fn log_in_if_child_process() -> bool {
    let Ok(url) = std::env::var(URL_VARIABLE) else { return false };
    assert_eq!(query_through(&url, "SELECT current_database()").await, "template1");
    true
}

/// The server is MySQL, with a self-signed certificate.
pub async fn check_mysql_urls(server: &Server) {
    let (password, port) = get_password_and_port(server);
    let jdbc = format!("jdbc:mysql://127.0.0.1:{port}/hookproof?user=root&password={password}");
    let sql = "SELECT IF(variable_value = '', 'plain', 'encrypted') FROM performance_schema.session_status \
               WHERE variable_name = 'Ssl_cipher'";
    server.database().connect().await.unwrap().execute_script("CREATE USER uncached IDENTIFIED BY 'a'").await.unwrap();
    for (url, expected) in [
        (format!("mysql+pymysql://root:{password}@127.0.0.1:{port}/hookproof"), "encrypted"),
        (format!("mysql2://root:{password}@127.0.0.1:{port}/hookproof?ssl_mode=disabled"), "plain"),
        (format!("{jdbc}&useSSL=false&allowPublicKeyRetrieval=true"), "plain"),
        (format!("{jdbc}&useSSL=true&verifyServerCertificate=false"), "encrypted"),
        (format!("{jdbc}&tls=skip-verify"), "encrypted"),
        (format!("{jdbc}&sslMode=VERIFY_IDENTITY"), "certificate"),
        (format!("{jdbc}&useSSL=true&verifyServerCertificate=true"), "certificate"),
        (format!("{jdbc}&ssl_verify_cert=true&ssl_mode=required"), "certificate"),
        (format!("{jdbc}&useSsl=true").replace("mysql", "mariadb"), "certificate"),
        (format!("mysql://uncached:a@127.0.0.1:{port}/hookproof?ssl-mode=disabled"), "needs TLS for this login"),
    ] {
        let result = query_through(&url, sql).await;
        assert!(result.contains(expected), "{url}: {result}");
    }
}
