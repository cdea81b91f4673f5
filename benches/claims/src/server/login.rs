//! Logs in to a temporary server once.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use url::Url;

use crate::db::Database;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn log_in(url: &str) -> Result<(), String> {
    let login = async {
        match Url::parse(url) {
            Ok(url) if url.scheme() == "redis" => log_in_to_redis(&url).await.map_err(|error| error.to_string()),
            _ => Database::from_url(url)?.connect().await.map(drop).map_err(|error| error.to_string()),
        }
    };
    tokio::time::timeout(LOGIN_TIMEOUT, login).await.unwrap_or_else(|_| Err("the login timed out".into()))
}

async fn log_in_to_redis(url: &Url) -> std::io::Result<()> {
    let mut stream = TcpStream::connect(&*url.socket_addrs(|| None)?).await?;
    stream.write_all(format!("AUTH {}\r\n", url.password().unwrap_or_default()).as_bytes()).await?;
    let mut response = [0; 3];
    stream.read_exact(&mut response).await?;
    if &response == b"+OK" { Ok(()) } else { Err(std::io::Error::other("the server refused the password")) }
}
