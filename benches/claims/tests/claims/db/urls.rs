//! Reading database URLs.

use hookproof_claims::Dialect;
use hookproof_claims::db::Database;

#[test]
fn each_url_format_is_parsed_and_displayed_without_its_password() {
    for (url, dialect, expected_label) in [
        (" postgres://u:s3cret@localhost:5/q\n", Dialect::Postgresql, "postgres://u@localhost:5/q"),
        ("PostgreSQL://localhost/q?user=u@x&password=s3cret", Dialect::Postgresql, "postgresql://localhost/q"),
        ("mysql://u:s3cret%2F@localhost/q", Dialect::Mysql, "mysql://u@localhost/q"),
        ("mariadb://u:s3cret@x@localhost/q", Dialect::Mysql, "mariadb://u@localhost/q"),
        ("sqlite:queue.db", Dialect::Sqlite, "sqlite:queue.db"),
        ("sqlite:///data/queue.db?mode=rwc", Dialect::Sqlite, "sqlite:/data/queue.db"),
        ("mssql://sa:s3cret@localhost/q?TrustServerCertificate=True", Dialect::Sqlserver, "mssql://sa@localhost/q"),
        ("Server=tcp:localhost,14;User Id=sa;Password=s3cret", Dialect::Sqlserver, "sqlserver://localhost:14"),
        ("jdbc:sqlserver://localhost:14;user=sa;password=s3cret", Dialect::Sqlserver, "sqlserver://localhost:14"),
        ("sqlserver://localhost:14;user=sa;password=s3cret", Dialect::Sqlserver, "sqlserver://localhost:14"),
        ("postgresql+psycopg://u:s3cret@localhost/q", Dialect::Postgresql, "postgresql://u@localhost/q"),
        ("postgresql+psycopg_async://u:s3cret@[::1]:5/q", Dialect::Postgresql, "postgresql://u@[::1]:5/q"),
        ("postgis://u:s3cret@localhost/q", Dialect::Postgresql, "postgis://u@localhost/q"),
        ("jdbc:postgresql://localhost/q?user=u&password=s3cret&ssl", Dialect::Postgresql, "postgresql://localhost/q"),
        ("postgresql://u:s3cret@/q?host=/cloudsql/a:b:c", Dialect::Postgresql, "postgresql://u@/q"),
        ("postgresql://u:s3cret@:5/q", Dialect::Postgresql, "postgresql://u@:5/q"),
        ("postgresql:///q", Dialect::Postgresql, "postgresql:///q"),
        ("mysql+pymysql://u:s3cret@/q?unix_socket=/run/mysql.sock", Dialect::Mysql, "mysql://u@/q"),
        ("mysql2://u:s3cret@localhost/q?encoding=utf8mb4", Dialect::Mysql, "mysql2://u@localhost/q"),
        ("jdbc:mysql://localhost/q?user=u&password=s3cret&useSSL=false", Dialect::Mysql, "mysql://localhost/q"),
        ("r2dbc:mariadb://u:s3cret@localhost/q", Dialect::Mysql, "mariadb://u@localhost/q"),
        ("sqlite+aiosqlite:///queue.db", Dialect::Sqlite, "sqlite:queue.db"),
        ("sqlite+pysqlite:////data/queue.db", Dialect::Sqlite, "sqlite:/data/queue.db"),
        ("jdbc:sqlite:queue.db", Dialect::Sqlite, "sqlite:queue.db"),
        ("file:./queue.db", Dialect::Sqlite, "sqlite:./queue.db"),
        ("Server=(local), 14;User Id=sa;Password=\"s3cret\"\"://\"", Dialect::Sqlserver, "sqlserver://localhost:14"),
        (r"Data Source=.\JOBS;User Id=sa;Password=s3cret", Dialect::Sqlserver, r"sqlserver://localhost\JOBS"),
        (r"jdbc:sqlserver://db\JOBS;user=sa;password={s3cret}};}", Dialect::Sqlserver, r"sqlserver://db\JOBS"),
        ("jdbc:sqlserver://[::1];user=sa;password=s3cret", Dialect::Sqlserver, "sqlserver://[::1]:1433"),
    ] {
        let database = Database::from_url(url).unwrap();
        assert_eq!((database.dialect(), database.to_string().as_str()), (dialect, expected_label));
        assert!(!format!("{database:?}").contains("s3cret"));
    }
}

#[test]
fn invalid_url_error_has_a_hint_and_no_password() {
    for (url, hint) in [
        ("", "starts with postgres://"),
        ("s3cret:x@localhost", "starts with postgres://"),
        ("postgres:u:s3cret@localhost", "two slashes"),
        ("postgres://u:s3cret/x@localhost/q", "percent-encode"),
        ("postgres://u:1/s3cret@localhost/q", "percent-encode"),
        ("postgres://u:1#s3cret@localhost/q", "percent-encode"),
        ("postgres://u:1?s3cret@localhost/q", "percent-encode"),
        ("postgres://u:1/s3cret?a=b@localhost/q", "percent-encode"),
        ("mysql://u:s3cret@localhost", "name the database"),
        ("sqlite::memory:", "in memory"),
        ("sqlite:q?mode=memory", "in memory"),
        ("sqlite:", "name the file"),
        ("sqlserver://sa:s3cret@localhost/q?encrypt=maybe", "`encrypt` supports only"),
        ("sqlserver://localhost;password=s3cret", "options follow a ?"),
        ("Server=localhost;Password={s3cret", "{braces}"),
        ("Server=localhost;User Id=sa;Password=a;s3cret", "{braces}"),
        ("Server=localhost;Integrated Security=SSPI", "Windows authentication"),
        ("Server=localhost;User Id=sa;Trusted_Connection=True", "Windows authentication"),
        ("Server=localhost;Database=q", "user name and password"),
        ("Server=np:localhost;User Id=sa", "over TCP"),
        ("Server=localhost:1433;User Id=sa", "a comma precedes the port"),
        ("Server=h;User Id=sa;TrustServerCertificate=yes;TrustServerCertificateCA=ca.pem", "either"),
        ("jdbc:sqlserver://sa:s3cret@localhost", "port must be a number"),
        ("jdbc:h2:tcp://localhost/q;password=s3cret", "`-pg`"),
        ("postgres://u:s3cret@a:5,b:5/q", "one host"),
        ("postgres://:s3cret/q", "percent-encode"),
        ("mysql+ssl://u:s3cret@localhost/q", "cannot choose a transport"),
    ] {
        let error = Database::from_url(url).unwrap_err();
        assert!(error.contains(hint) && !error.contains("s3cret"), "{url}: {error}");
    }
}

#[test]
fn a_tls_option_that_would_have_no_effect_is_rejected() {
    let (postgresql, mysql) = ("postgres://u:s3cret@localhost/q?", "mysql://u:s3cret@localhost/q?");
    let (ado, jdbc) = ("Server=localhost;Password='s3cret;a=b';", "jdbc:sqlserver://localhost;password={s3cret;a=b};");
    for (prefix, option, expected) in [
        (postgresql, "channel_binding=require", "`channel_binding` supports only"),
        (postgresql, "gssencmode=require", "`gssencmode` supports only"),
        (postgresql, "sslaccept=strict", "`sslaccept` is not supported"),
        (postgresql, "ssl=s3cret", "`sslmode` supports only"),
        (postgresql, "sslcrl=list.pem", "`sslcrl` is not supported"),
        (postgresql, "sslpassword=s3cret", "`sslpassword` is not supported"),
        (postgresql, "sllmode=verify-full", "`sllmode` is not supported"),
        (postgresql, "sslCert=client.pem", "write `sslcert`"),
        (postgresql, "channelBinding=require", "`channel_binding` supports only"),
        (postgresql, "sslmode=s3cret", "`sslmode` supports only"),
        (postgresql, "sslmode=require;password=s3cret", "separator is missing"),
        (postgresql, "password=a&s3cret", "option number 2"),
        (postgresql, "sslmode=prefer&sslrootcert=ca.pem", "no effect"),
        (postgresql, "sslmode=require&sslrootcert=system", "needs `sslmode=verify-full`"),
        (mysql, "tls=custom", "`ssl-mode` supports only"),
        (mysql, "trustCertificateKeyStoreUrl=file:roots.jks", "is not supported"),
        (mysql, "ssl_cert=client.pem", "must be given together"),
        (mysql, "ssl-mode=required&ssl-ca=ca.pem", "no effect"),
        (ado, "ServerCertificate=server.pem", "`servercertificate` is not supported"),
        (ado, "Encrypt=Always", "`encrypt` supports only"),
        (ado, "User Id=sa Password=s3cret", "separator is missing"),
        (jdbc, "trustStore=roots.jks", "`truststore` is not supported"),
        (jdbc, "sslProtocol=TLSv1.3", "`sslprotocol` is not supported"),
    ] {
        let error = Database::from_url(&format!("{prefix}{option}")).unwrap_err();
        assert!(error.contains(expected) && !error.contains("s3cret"), "{option}: {error}");
    }
    for (prefix, options) in [
        (postgresql, "sslmode=verify-full&sslrootcert=ca.pem&channel_binding=prefer&connect_timeout=5&schema=public"),
        (mysql, "ssl-mode=VERIFY_IDENTITY&ssl-ca=ca.pem&charset=utf8mb4&parseTime=true"),
        (ado, "User Id=sa;Encrypt=Mandatory;Trust Server Certificate=True;Integrated Security=False"),
        (ado, "User Id=sa;Encrypt=Strict;HostNameInCertificate=db;Connection Timeout=30;Persist Security Info=False;"),
        (jdbc, "user=sa;encrypt=true;trustServerCertificate=false;loginTimeout=30"),
    ] {
        assert_eq!(Database::from_url(&format!("{prefix}{options}")).err(), None, "{options}");
    }
}
