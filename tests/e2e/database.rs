//! `[database]`, with real servers and real clients.

use std::net::TcpListener;

use hookproof_claims::server::{DatabaseProduct, Server};

use crate::harness::{ConformOutput, TestDirectory};

const PRODUCER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/producers/database_queue.py");

/// `table` is the content of `[database]`, and `intervals` is the retry schedule in seconds.
fn create_target(table: &str, intervals: &[u32]) -> TestDirectory {
    let mut run = ["/usr/bin/python3", PRODUCER, "{{port}}", "{{database.url}}"].map(String::from).to_vec();
    run.extend(intervals.iter().map(u32::to_string));
    let target = format!(
        "[database]\n{table}\n\
         [[process]]\nrun = {run:?}\nready = 'tcp://127.0.0.1:{{{{port}}}}'\n\
         [[trigger]]\npost = 'http://127.0.0.1:{{{{port}}}}/'\nbody = '{{{{url}}}}'\n\
         [promises]\ndurable = true\n"
    );
    TestDirectory::new().with_file("t.toml", target)
}

fn assert_survives_crash(dialect: &str) {
    let run = create_target(&format!("dialect = '{dialect}'"), &[1, 1, 1, 1])
        .run_conform("--target t.toml --checks survives-crash --verbose");
    run.assert_passes_except(&[]);
    // The prefix of every generated password.
    assert!(!format!("{}{}", run.json, run.output.stderr).contains("Hp0"), "{:?}", run.output);
}

#[test]
#[ignore = "needs Python and Redis"]
fn a_restarted_process_finds_its_events_in_redis() {
    assert_survives_crash("redis");
}

#[test]
fn an_unreachable_server_is_reported_before_any_process_starts() {
    let port = hookproof_os::ReservedPort::reserve().unwrap();
    let target = format!(
        "[database]\nurl = 'redis://:hunter2@127.0.0.1:{}'\n[[process]]\nrun = ['sh', '-c', 'echo > started']\n\
         [[trigger]]\nrun = ['echo', '{{{{url}}}}']",
        port.number()
    );
    let directory = TestDirectory::new().with_file("t.toml", target);
    let output = directory.run("conform --target t.toml");
    output.assert_stderr_contains(3, &["[database] at line 1", "cannot connect", &port.number().to_string()]);
    assert!(!output.stderr.contains("hunter2") && !directory.get_path("started").exists(), "{output:?}");
}

#[test]
fn a_password_that_a_process_prints_is_redacted() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let target = "[database]\nurl = '{{address}}'\n\
         [[process]]\nrun = ['sh', '-c', 'echo \"saw $0 $1\"; exit 1', '{{database.password}}', '{{database.url}}']\n\
         [[trigger]]\nrun = ['echo', '{{url}}']";
    let output = TestDirectory::new().with_file("t.toml", target).run(&format!(
        "conform --verbose --target t.toml --var address=mysql://app:open%20sesame@{}/shop",
        server.local_addr().unwrap()
    ));
    output.assert_stderr_contains(3, &["saw [redacted]"]);
    assert!(!output.stderr.contains("sesame"), "{output:?}");
}

/// `.ci/run` runs fewer of these at once, by the module's name.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod warp {
    use super::*;

    fn run_warped(directory: TestDirectory, flags: &str) -> ConformOutput {
        directory.run_conform(&format!("--warp --target t.toml --checks backoff-shape,gives-up-eventually {flags}"))
    }

    /// A second process is suspended throughout, which must not keep the clock from jumping.
    fn assert_server_is_warped(dialect: &str, intervals: &[u32]) {
        let table = format!("dialect = '{dialect}'\n[[process]]\nrun = ['sh', '-c', 'kill -STOP $$; exit 1']");
        let run = run_warped(create_target(&table, intervals), "--patience 10m");
        run.assert_passes_except(&[]);
        let shape = run.json["checks"].as_array().unwrap().iter().find(|check| check["id"] == "backoff-shape");
        let actual: Vec<f64> = serde_json::from_value(shape.unwrap()["gaps_seconds"].clone()).unwrap();
        let is_near =
            |(actual, &expected): (&f64, &u32)| (-1.0..=actual * 0.03 + 4.0).contains(&(actual - f64::from(expected)));
        assert!(actual.len() == intervals.len() && actual.iter().zip(intervals).all(is_near), "{actual:?}");
    }

    #[test]
    #[ignore = "needs Python and Redis"]
    fn a_temporary_server_shares_the_clock() {
        assert_server_is_warped("redis", &[5, 20, 60]);
    }

    #[tokio::test]
    #[ignore = "needs Python and Redis"]
    async fn an_existing_server_is_unsupervised() {
        let server = Server::start_for_producer(DatabaseProduct::Redis, None).await.unwrap();
        let run = run_warped(create_target(&format!("url = '{}'", server.url()), &[1]), "--max-time 5s");
        let address = server.url().split(['@', '/']).nth(3).unwrap();
        assert!(run.json["history"]["warp"].to_string().contains(address), "{:?}", run.output);
        assert_eq!(run.get_outcomes()["gives-up-eventually"], "inconclusive");
    }

    mod slow {
        use super::*;

        const SCHEDULE: [u32; 3] = [5, 30, 150];

        #[test]
        #[ignore = "needs Python and PostgreSQL"]
        fn postgresql_shares_the_clock() {
            assert_server_is_warped("postgresql", &SCHEDULE);
        }

        #[test]
        #[ignore = "needs Python and MySQL"]
        fn mysql_shares_the_clock() {
            assert_server_is_warped("mysql", &SCHEDULE);
        }
    }
}

mod slow {
    #[test]
    #[ignore = "needs Python and MySQL"]
    fn a_restarted_process_finds_its_events_in_mysql() {
        super::assert_survives_crash("mysql");
    }

    #[test]
    #[ignore = "needs Python and PostgreSQL"]
    fn a_restarted_process_finds_its_events_in_postgresql() {
        super::assert_survives_crash("postgresql");
    }
}
