//! Locates installed server binaries.

use std::cmp::Reverse;
use std::io;
use std::path::{Path, PathBuf};

use tokio::process::Command;

use super::DatabaseProduct;

/// Directories with server binaries that are not on an unprivileged user's PATH.
const EXTRA_DIRECTORIES: [&str; 3] = ["/usr/sbin", "/usr/libexec", "/usr/local/mysql/bin"];
/// Debian's and Red Hat's directories for each PostgreSQL version: the parent, and the prefix of the version number.
const VERSIONED_DIRECTORIES: [(&str, &str); 2] = [("/usr/lib/postgresql", ""), ("/usr", "pgsql-")];

pub struct ServerBinaries {
    /// Creates an empty data directory. Redis needs none.
    pub initializer: Option<PathBuf>,
    pub server: PathBuf,
}

pub async fn find_binaries(product: DatabaseProduct) -> io::Result<ServerBinaries> {
    let (binaries, expected) = match product {
        DatabaseProduct::Postgresql => (find_postgresql(), "`initdb` with a `postgres` beside it"),
        DatabaseProduct::Mysql => (find_mysql().await, "`mysqld` that is MySQL's"),
        DatabaseProduct::Mariadb => (find_mariadb(), "`mariadbd` with `mariadb-install-db`"),
        DatabaseProduct::Redis => (find_redis(), "`redis-server` or `valkey-server`"),
    };
    binaries.ok_or_else(|| io::Error::other(format!("there is no {expected}, on PATH or in the standard directories")))
}

/// Both binaries come from one directory, as a server cannot read another version's data.
fn find_postgresql() -> Option<ServerBinaries> {
    find_executables("initdb").find_map(|initializer| {
        let server = find_in_directory(initializer.canonicalize().ok()?.parent()?, "postgres")?;
        Some(ServerBinaries { initializer: Some(initializer), server })
    })
}

/// MariaDB installs a `mysqld` too.
async fn find_mysql() -> Option<ServerBinaries> {
    for server in find_executables("mysqld") {
        let output = Command::new(&server).args(["--no-defaults", "--version"]).kill_on_drop(true).output().await;
        let version = output.ok().filter(|output| output.status.success()).map(|output| output.stdout);
        if version.is_some_and(|version| !String::from_utf8_lossy(&version).contains("MariaDB")) {
            return Some(ServerBinaries { initializer: Some(server.clone()), server });
        }
    }
    None
}

fn find_mariadb() -> Option<ServerBinaries> {
    Some(ServerBinaries {
        initializer: Some(find_executables("mariadb-install-db").next()?),
        server: find_executables("mariadbd").next()?,
    })
}

fn find_redis() -> Option<ServerBinaries> {
    let server = find_executables("redis-server").chain(find_executables("valkey-server")).next()?;
    Some(ServerBinaries { initializer: None, server })
}

/// Matches on PATH come first.
fn find_executables(program: &'static str) -> impl Iterator<Item = PathBuf> {
    let mut directories: Vec<_> = std::env::var_os("PATH").iter().flat_map(std::env::split_paths).collect();
    directories.extend(EXTRA_DIRECTORIES.map(PathBuf::from));
    directories.extend(
        VERSIONED_DIRECTORIES
            .into_iter()
            .flat_map(|(parent, prefix)| list_versioned_directories(Path::new(parent), prefix)),
    );
    directories.into_iter().filter_map(move |directory| find_in_directory(&directory, program))
}

fn find_in_directory(directory: &Path, program: &str) -> Option<PathBuf> {
    which::which(std::path::absolute(directory.join(program)).ok()?).ok()
}

fn list_versioned_directories(parent: &Path, prefix: &str) -> Vec<PathBuf> {
    let major = |name: &str| name.strip_prefix(prefix)?.split('.').next()?.parse::<u32>().ok();
    let entries = std::fs::read_dir(parent).into_iter().flatten().flatten();
    let mut versions: Vec<_> =
        entries.filter_map(|entry| Some((Reverse(major(entry.file_name().to_str()?)?), entry.path()))).collect();
    versions.sort();
    versions.into_iter().map(|(_, directory)| directory.join("bin")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_as_numbers() {
        let parent = tempfile::tempdir().unwrap();
        for name in ["pgsql-9.6", "pgsql-18", "pgsql-15", "share"] {
            std::fs::create_dir(parent.path().join(name)).unwrap();
        }
        let expected = ["pgsql-18", "pgsql-15", "pgsql-9.6"].map(|name| parent.path().join(name).join("bin"));
        assert_eq!(list_versioned_directories(parent.path(), "pgsql-"), expected);
    }
}
