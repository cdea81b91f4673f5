//! Parses a database URL. No error message contains any part of it.

use percent_encoding::percent_decode_str;
use sqlx::ConnectOptions;
use sqlx::mysql::MySqlConnectOptions;
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
use url::{Position, Url};

use super::{PostgresqlAddress, SqlserverAddress, sqlite, sqlserver_address, url_options};

const ENCODING_HINT: &str =
    "in a user name or password, percent-encode special characters (@ is %40, / is %2F, ? is %3F, # is %23)";
const SCHEME_HINT: &str = "a database URL starts with postgres://, mysql://, mariadb://, sqlserver:// or sqlite:";
/// Stands in for a missing host, which `Url` allows only where there is no user and no port.
const DEFAULT_HOST: &str = "localhost";

pub(crate) enum Address {
    Sqlite(SqliteConnectOptions),
    Postgresql(PostgresqlAddress),
    Mysql(MySqlConnectOptions),
    Sqlserver(SqlserverAddress),
}

/// Returns the address, and a label for it that contains no password.
pub(super) fn parse_url(text: &str) -> Result<(Address, String), String> {
    if let Some((address, label)) = sqlserver_address::from_connection_string(text)? {
        return Ok((Address::Sqlserver(address), label));
    }
    let (scheme, rest) = match text.split_once(':').unwrap_or_default() {
        (api, url) if ["jdbc", "r2dbc"].contains(&&*api.to_ascii_lowercase()) => {
            url.split_once(':').unwrap_or_default()
        }
        parts => parts,
    };
    let scheme = scheme.to_ascii_lowercase();
    // SQLAlchemy names its driver after a `+`.
    let (scheme, driver_name) = scheme.split_once('+').unwrap_or((&scheme, ""));
    if ["ssl", "tls", "srv"].iter().any(|transport| driver_name.contains(transport)) {
        return Err("the scheme of a database URL cannot choose a transport; set TLS with the URL's options".into());
    }
    match scheme {
        "sqlite" | "sqlite3" | "file" => {
            // For SQLAlchemy, the path starts after the third slash.
            let location = rest.strip_prefix("///").filter(|_| !driver_name.is_empty()).unwrap_or(rest);
            let options = sqlite::parse_location(location)?;
            let label = format!("sqlite:{}", options.get_filename().display());
            Ok((Address::Sqlite(options), label))
        }
        "postgres" | "postgresql" | "pgsql" | "psql" | "postgis" => parse_network_url(scheme, rest, parse_postgresql),
        "mysql" | "mysql2" | "trilogy" | "mariadb" => parse_network_url(scheme, rest, parse_mysql),
        "sqlserver" | "mssql" => parse_network_url(scheme, rest, |url, has_host| match has_host {
            true => sqlserver_address::from_url(url).map(Address::Sqlserver),
            false => Err("name the host, as in sqlserver://user:password@host:1433/database".into()),
        }),
        "h2" => Err("start H2's server with `-pg`, and give postgres://USER:PASSWORD@HOST:5435/DATABASE".into()),
        _ => Err(SCHEME_HINT.to_owned()),
    }
}

fn parse_postgresql(url: &Url, has_host: bool) -> Result<Address, String> {
    let mut options = url_options::read_postgresql_options(url)?;
    if !has_host && options.iter().all(|(name, _)| name != "host") {
        // As in libpq: PGHOST, or else the local socket.
        options.push(("host".into(), PgConnectOptions::new_without_pgpass().get_host().into()));
    }
    let options = url_options::apply_postgresql_root(parse_connect_options(url, &options)?, &options)?;
    Ok(Address::Postgresql(PostgresqlAddress::without_pooler(options)))
}

fn parse_mysql(url: &Url, _has_host: bool) -> Result<Address, String> {
    let options = url_options::read_mysql_options(url)?;
    let mut connect_options = url_options::apply_mysql_root(parse_connect_options(url, &options)?, &options)?;
    // JDBC gives the login as options, which the driver does not read.
    for (name, value) in &options {
        connect_options = match name.as_str() {
            "user" => connect_options.username(value),
            "password" => connect_options.password(value),
            _ => connect_options,
        };
    }
    if connect_options.get_database().is_none() {
        return Err("name the database, as in mysql://user@host/DATABASE".to_owned());
    }
    Ok(Address::Mysql(connect_options))
}

/// `rest` follows the scheme's colon. `parse_address` also gets whether the host was given, or is [`DEFAULT_HOST`].
fn parse_network_url(
    scheme: &str,
    rest: &str,
    parse_address: impl FnOnce(&Url, bool) -> Result<Address, String>,
) -> Result<(Address, String), String> {
    let Some(rest) = rest.strip_prefix("//") else {
        return Err(format!("the database URL needs two slashes, as in {scheme}://user@host/database"));
    };
    let authority = &rest[..rest.find(['/', '?', '#']).unwrap_or(rest.len())];
    let host_start = authority.rfind('@').map_or(0, |index| index + 1);
    let has_host = authority[host_start..].starts_with(|first| first != ':');
    if authority[host_start..].contains(',') {
        return Err(format!("the database URL must name one host, which is the primary server; {ENCODING_HINT}"));
    }
    let (credentials, location) = rest.split_at(host_start);
    let mut url =
        Url::parse(&format!("{scheme}://{credentials}{}{location}", if has_host { "" } else { DEFAULT_HOST }))
            .map_err(|error| format!("the database URL is not valid ({error}); {ENCODING_HINT}"))?;
    // An unescaped `/`, `?` or `#` ends the credentials early, and the password would be parsed as a port and a path.
    let has_at_sign_in_query = url.query().unwrap_or_default().split('&').any(|option| match option.split_once('=') {
        Some(("user" | "password", _)) => false,
        _ => option.contains('@'),
    });
    if url.path().contains('@') || url.fragment().is_some() || has_at_sign_in_query {
        return Err(format!("the database URL has an @ or # after its host; {ENCODING_HINT}"));
    }
    // A `;password=` that is parsed as part of a name would appear in the label.
    let location = &url[Position::BeforeHost..Position::AfterPath];
    let has_password = |part: &str| url_options::contains_password(&percent_decode_str(part).decode_utf8_lossy());
    if location.contains(';') || has_password(location) || has_password(url.username()) {
        return Err("in a URL, options follow a ? and are joined by &".to_owned());
    }
    let address = parse_address(&url, has_host)?;
    // This fails only where there is no host.
    let _ = url.set_password(None);
    let host_end = if has_host { Position::AfterHost } else { Position::BeforeHost };
    Ok((address, format!("{}{}", &url[..host_end], &url[Position::AfterHost..Position::AfterPath])))
}

/// `options` replace those of `url`.
fn parse_connect_options<O: ConnectOptions>(url: &Url, options: &[(String, String)]) -> Result<O, String> {
    let mut url = url.clone();
    url.query_pairs_mut().clear().extend_pairs(options);
    let options = O::from_url(&url).map_err(|error| format!("the database URL is not valid: {error}"))?;
    Ok(options.disable_statement_logging())
}
