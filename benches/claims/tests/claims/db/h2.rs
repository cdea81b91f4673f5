//! The portable strategies on H2, through its PostgreSQL server.

mod slow {
    use std::process::Stdio;
    use std::time::Duration;

    use hookproof_claims::db::{Database, ErrorKind};
    use hookproof_claims::{BenchmarkConfig, Dialect, Scratch, Strategy, evaluate_strategies};
    use hookproof_os::ReservedPort;
    use tokio::io::{AsyncBufReadExt, BufReader};
    use tokio::process::Command;
    use tokio_util::sync::CancellationToken;

    #[tokio::test]
    #[ignore = "needs Java and Debian's libh2-java"]
    async fn h2_runs_the_portable_strategies() {
        let (directory, port) = (tempfile::tempdir().unwrap(), ReservedPort::reserve().unwrap());
        let mut java = Command::new("java");
        java.args(["-Dh2.bindAddress=127.0.0.1", "-cp", "/usr/share/java/h2.jar", "org.h2.tools.Server"]);
        java.args(["-pg", "-pgPort", &port.number().to_string(), "-ifNotExists", "-baseDir"]).arg(directory.path());
        let mut server = java.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut output = BufReader::new(server.stdout.take().unwrap()).lines();
        assert!(output.next_line().await.unwrap().unwrap().starts_with("PG server running"));
        let database = Database::from_url(&format!("postgres://sa:s3cret@127.0.0.1:{}/queue", port.number())).unwrap();
        let mut connection = database.connect().await.unwrap();

        let mut strategies = Strategy::list_built_in(Dialect::Postgresql);
        strategies.retain(|strategy| strategy.name.starts_with("cas"));
        let config = BenchmarkConfig {
            row_count: 40,
            worker_counts: vec![4],
            batch_sizes: vec![3],
            ..crate::audits::build_small_config()
        };
        let interrupt = CancellationToken::new();
        let scratch = Scratch::create(&database, &strategies, &interrupt).await.unwrap();
        assert!(scratch.server_info.version.starts_with("H2 2.") && !scratch.is_pooled());
        assert_eq!(scratch.server_info.isolation, "read committed");
        // Concurrently, as H2 delays each response by some 40 ms.
        let evaluations =
            strategies.chunks(1).map(|one| evaluate_strategies(&scratch, one, &config, &|_| {}, &interrupt));
        let results: Vec<_> = futures_util::future::join_all(evaluations).await.into_iter().flatten().collect();
        assert_eq!((scratch.remove().await, results.len()), (Vec::new(), 2));
        for result in results {
            assert!(result.is_correct == Some(true) && result.claims_per_second > Some(0.0), "{result:#?}");
        }
        let tables_query = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'public'";
        assert_eq!(connection.query_texts(tables_query).await.unwrap(), [""; 0]);

        connection.execute_script("CREATE TABLE q (id bigint PRIMARY KEY); INSERT INTO q VALUES (1)").await.unwrap();
        assert_eq!(connection.execute_prepared("SELECT nothing FROM", &[]).await.unwrap_err().kind, ErrorKind::Sql);
        connection.rollback().await.unwrap();
        let mut holder = database.connect().await.unwrap();
        holder.begin().await.unwrap();
        holder.execute_script("DELETE FROM q").await.unwrap();
        assert_eq!(connection.execute_script("DELETE FROM q").await.unwrap_err().kind, ErrorKind::LockTimeout);
        tokio::time::timeout(Duration::from_secs(30), database.abort(&[holder.abort_handle()])).await.unwrap();
        assert_eq!(connection.execute_script("DELETE FROM q").await.unwrap().affected_row_count, 1);
    }
}
