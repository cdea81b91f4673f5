//! `schema_file` on the unedited schemas of real queue libraries, and on what the dump tools write.

mod slow {
    use std::path::Path;
    use std::process::Command;

    use hookproof_claims::server::{DatabaseProduct, Server};
    use serde_json::{Value, json};

    use crate::harness::TestDirectory;

    const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/targets");

    /// Each claim registers a worker, whose heartbeat is the lease.
    const PROCRASTINATE: &str = r#"
        dialect = "postgresql"
        seed = ["INSERT INTO procrastinate_jobs (queue_name, task_name, scheduled_at) VALUES ('q', 't', to_timestamp({{due}} / 1000.0))"]
        claim = ["SELECT id, worker_id FROM procrastinate_fetch_job_v2(NULL, (SELECT * FROM procrastinate_register_worker_v1()))"]
        heartbeat = ["SELECT procrastinate_update_heartbeat_v1({{row.worker_id}})"]
        reclaim = [
          "SELECT procrastinate_prune_stalled_workers_v1(30)::text AS pruned",
          "SELECT procrastinate_retry_job_v2(id, now(), NULL, NULL, NULL) FROM procrastinate_jobs WHERE status = 'doing' AND worker_id IS NULL FOR UPDATE",
        ]
        complete = ["SELECT procrastinate_finish_job_v1({{id}}, 'succeeded', false)"]"#;

    const GRAPHILE_WORKER: &str = r#"
        dialect = "postgresql"
        transaction = false
        seed = ["SELECT graphile_worker.add_job('t', run_at => to_timestamp({{due}} / 1000.0))"]
        claim = ["""WITH due AS (
            SELECT id FROM graphile_worker._private_jobs WHERE is_available AND run_at <= now()
            ORDER BY priority, run_at LIMIT {{batch}} FOR UPDATE SKIP LOCKED)
          UPDATE graphile_worker._private_jobs AS jobs SET attempts = attempts + 1, locked_by = {{worker}}, locked_at = now()
          FROM due WHERE jobs.id = due.id RETURNING jobs.*"""]
        reclaim = ["UPDATE graphile_worker._private_jobs SET locked_at = NULL, locked_by = NULL WHERE locked_at < now() - interval '4 hours'"]
        complete = ["DELETE FROM graphile_worker._private_jobs WHERE id = {{id}}"]"#;

    const MYSQL_SCHEMA: &str = "
        CREATE TABLE tenants (id INT PRIMARY KEY);
        CREATE TABLE jobs (id BIGINT AUTO_INCREMENT PRIMARY KEY, tenant INT, owner VARCHAR(40), locked_at DATETIME(3),
          INDEX (owner, id), FOREIGN KEY (tenant) REFERENCES tenants (id)) AUTO_INCREMENT = 5000;
        CREATE TRIGGER stamp_job BEFORE UPDATE ON jobs FOR EACH ROW BEGIN SET NEW.locked_at = NOW(3); END;
        INSERT INTO jobs (owner) VALUES (NULL), ('it''s; taken')";

    const MYSQL_STRATEGY: &str = r#"
        dialect = "mysql"
        isolation = "read committed"
        seed = ["INSERT INTO jobs () VALUES ()"]
        claim = [
          "SELECT id FROM jobs WHERE owner IS NULL ORDER BY id LIMIT {{batch}} FOR UPDATE SKIP LOCKED",
          "UPDATE jobs SET owner = {{token}} WHERE id IN ({{ids}})",
        ]
        reclaim = ["UPDATE jobs SET owner = NULL WHERE owner IS NOT NULL AND locked_at < NOW() - INTERVAL 10 MINUTE"]
        complete = ["DELETE FROM jobs WHERE id = {{id}} AND owner = {{token}}"]"#;

    fn capture_stdout(command: &mut Command) -> String {
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Returns the outcome of `stale-completion`.
    fn assert_lease_audits_pass(server: &Server, schema: &str, strategy: &str, lease_seconds: f64) -> Value {
        let strategy = format!("schema_file = 'schema.sql'\n{strategy}");
        let directory = TestDirectory::new().with_file("schema.sql", schema).with_file("ours.toml", strategy);
        let flags = "--strategy-file ours.toml --strategies ours --rows 200 --rounds 1 --json run.json";
        let output = directory.run(&format!("claims --url '{}' {flags}", server.url()));
        assert_eq!(output.code, Some(0), "{output:?}");
        let result = serde_json::from_str::<Value>(&directory.read_text("run.json")).unwrap()["results"][0].take();
        let get_outcome = |id| {
            result["audits"].as_array().unwrap().iter().find(|audit| audit["id"] == id).unwrap()["outcome"].clone()
        };
        let outcomes = ["live-lease", "lease-duration", "completed-row", "takeover-race"].map(get_outcome);
        assert_eq!(
            (json!(outcomes), &result["lease_seconds"]),
            (json!(vec!["pass"; 4]), &json!(lease_seconds)),
            "{output:?}"
        );
        get_outcome("stale-completion")
    }

    #[tokio::test]
    #[ignore = "needs PostgreSQL and .ci/install-queue-libraries"]
    async fn the_schema_of_procrastinate_is_audited() {
        let script =
            "import importlib.resources as r; print((r.files('procrastinate') / 'sql/schema.sql').read_text())";
        let schema = capture_stdout(
            Command::new(Path::new(EXAMPLES).join("procrastinate/.venv/bin/python")).args(["-c", script]),
        );
        let server = Server::start_installed(DatabaseProduct::Postgresql).await.unwrap();
        assert_eq!(assert_lease_audits_pass(&server, &schema, PROCRASTINATE, 30.0), "warn");
    }

    #[tokio::test]
    #[ignore = "needs Node, PostgreSQL and .ci/install-queue-libraries"]
    async fn a_dump_of_graphile_worker_is_audited() {
        let server = Server::start_installed(DatabaseProduct::Postgresql).await.unwrap();
        let script = "import('graphile-worker').then((worker) => worker.runMigrations({}))";
        let directory = Path::new(EXAMPLES).join("graphile-worker");
        capture_stdout(
            Command::new("node").args(["-e", script]).env("DATABASE_URL", server.url()).current_dir(directory),
        );
        server
            .database()
            .connect()
            .await
            .unwrap()
            .execute_script("SELECT graphile_worker.add_job('real')")
            .await
            .unwrap();
        let dump = capture_stdout(Command::new("pg_dump").arg(server.url()));
        assert_eq!(assert_lease_audits_pass(&server, &dump, GRAPHILE_WORKER, 14_400.0), "warn");
    }

    #[tokio::test]
    #[ignore = "needs MySQL and MariaDB"]
    async fn a_dump_with_rows_and_a_trigger_is_audited() {
        for product in [DatabaseProduct::Mysql, DatabaseProduct::Mariadb] {
            let server = Server::start_installed(product).await.unwrap();
            server.database().connect().await.unwrap().execute_script(MYSQL_SCHEMA).await.unwrap();
            let url = url::Url::parse(server.url()).unwrap();
            let login = format!("--host=127.0.0.1 --port={} --user={}", url.port().unwrap(), url.username());
            let mut command = Command::new("mariadb-dump");
            command
                .args(login.split(' '))
                .env("MYSQL_PWD", url.password().unwrap())
                .args(["--databases", &url.path()[1..]]);
            assert_eq!(assert_lease_audits_pass(&server, &capture_stdout(&mut command), MYSQL_STRATEGY, 600.0), "pass");
        }
    }
}
