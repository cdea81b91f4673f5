//! The settings of a temporary server, which depend on what it is for.

use super::DatabaseProduct;

/// Covers `MAX_WORKER_COUNT` and the audits' own connections, or the pools of several replicas.
const MAX_CONNECTIONS: usize = 400;

/// What a server is started for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    /// Every commit is synced, as in production.
    Benchmark,
    /// The server is never crashed, so nothing is synced.
    Producer,
    /// Also has few periodic wake-ups, as a warped clock stops at each.
    WarpedProducer,
}

/// The server's options. The initializer of MySQL and MariaDB takes them too.
pub fn list_options(product: DatabaseProduct, workload: Workload) -> Vec<String> {
    use DatabaseProduct::{Mariadb, Mysql, Postgresql, Redis};
    let (producer_options, warp_options): (&[&str], &[&str]) = match product {
        Postgresql => (
            // With `mmap`, a killed server leaves nothing in /dev/shm.
            &["--fsync=off", "--full-page-writes=off", "--dynamic-shared-memory-type=mmap"],
            &[
                "--autovacuum=off",
                "--bgwriter-delay=10s",
                "--bgwriter-lru-maxpages=0",
                "--wal-writer-delay=10s",
                "--checkpoint-timeout=1d",
            ],
        ),
        Mysql | Mariadb => (
            &[
                "--innodb-flush-log-at-trx-commit=2",
                "--innodb-doublewrite=OFF",
                "--innodb-buffer-pool-load-at-startup=OFF",
                // The default closes a pooled connection after 8 idle hours, which is a fault that hookproof did not inject.
                "--wait-timeout=31536000",
                "--interactive-timeout=31536000",
            ],
            &[
                // A thread that waits for asynchronous I/O would seem idle.
                "--innodb-use-native-aio=OFF",
                // MySQL's log threads poll. MariaDB has none, and ignores an unknown option that has this prefix.
                "--loose-innodb-log-writer-threads=OFF",
                "--innodb-read-io-threads=1",
                "--innodb-write-io-threads=2",
            ],
        ),
        Redis => return Vec::new(),
    };
    let mut options = vec![format!("--max-connections={MAX_CONNECTIONS}")];
    match (product, workload) {
        (Postgresql | Redis, _) => {}
        // The binary log keeps its default, which is on in MySQL, where a commit then syncs twice. With it, only this
        // option lets the scratch account create a function or a trigger.
        (_, Workload::Benchmark) => options.push("--loose-log-bin-trust-function-creators=ON".into()),
        _ => options.push("--skip-log-bin".into()),
    }
    if workload != Workload::Benchmark {
        options.extend(producer_options.iter().map(ToString::to_string));
    }
    if workload == Workload::WarpedProducer {
        options.extend(warp_options.iter().map(ToString::to_string));
    }
    options
}

/// `hz` keeps its default even under a warp, as it is the precision of a blocking pop's timeout.
pub fn format_redis_config(password: &str) -> String {
    format!("requirepass {password}\nmaxmemory-policy noeviction\nsave \"\"\nappendonly no\n")
}

/// `address` is `host:port`.
pub fn format_url(product: DatabaseProduct, password: &str, address: &str) -> String {
    let address = format!("{password}@{address}");
    match product {
        DatabaseProduct::Postgresql => format!("postgresql://postgres:{address}/postgres?sslmode=disable"),
        DatabaseProduct::Mysql | DatabaseProduct::Mariadb => format!("mysql://root:{address}/hookproof"),
        DatabaseProduct::Redis => format!("redis://default:{address}/0"),
    }
}
