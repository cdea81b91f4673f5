//! Parses a database's URL, and rewrites it for the proxy. No error message contains a value from it.

use hookproof_checks::redact::{Candidate, Confidence};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::producer::file::database::{DATABASE_ATTRIBUTES, DatabaseDialect};

const PROXY_HOST: &str = "127.0.0.1";
const ENCODING_HINT: &str =
    "in a user name or password, percent-encode special characters (@ is %40, / is %2F, ? is %3F, # is %23)";
const TLS_REASON: &str = "but the proxy reads the statements, and so connects without TLS";
/// The options with which a client would connect elsewhere than to the URL's host, as `normalize_name` returns them.
const ADDRESS_OPTIONS: [&str; 7] = ["host", "hostaddr", "port", "socket", "socketpath", "unixsocket", "path"];
/// The options that need an encrypted connection, besides those with `ssl` or `tls` in their name.
const ENCRYPTION_OPTIONS: [&str; 3] = ["channelbinding", "gssencmode", "secure"];
/// The values of such options that permit a plain connection.
const PLAIN_VALUES: [&str; 11] =
    ["disable", "disabled", "allow", "prefer", "preferred", "false", "0", "no", "off", "none", "postgres"];

/// A URL that the proxy can serve.
pub struct DatabaseUrl {
    pub dialect: DatabaseDialect,
    url: Url,
}

impl DatabaseUrl {
    pub fn parse(text: &str, expected_dialect: Option<DatabaseDialect>) -> Result<Self, String> {
        let dialect = parse_scheme(text.trim())?;
        if let Some(expected) = expected_dialect.filter(|expected| *expected != dialect) {
            return Err(format!("`url` is of a {dialect} server, but `dialect` is \"{expected}\""));
        }
        let url = Url::parse(text)
            .map_err(|error| format!("`url` is not valid ({error}); it needs one TCP host, and {ENCODING_HINT}"))?;
        // An unescaped `/`, `?` or `#` ends the credentials early, and a part of them is then parsed as the host.
        let has_at_sign_in_query = url.query_pairs().any(|(name, _)| name.contains('@'));
        if url.path().contains('@') || url.fragment().is_some() || has_at_sign_in_query {
            return Err(format!("`url` has an @ or # after its host; {ENCODING_HINT}"));
        }
        if url.host_str().is_none_or(|host| host.contains([',', '%', ';', '='])) {
            return Err(
                "`url` needs one TCP host, as the proxy connects to neither a Unix socket nor a list of hosts".into()
            );
        }
        url.query_pairs().try_for_each(|(name, value)| check_option(&name, &value))?;
        Ok(Self { dialect, url })
    }

    /// The server's `host:port`.
    pub fn get_address(&self) -> String {
        let default_port = match self.dialect {
            DatabaseDialect::Postgresql => 5432,
            DatabaseDialect::Mysql => 3306,
            DatabaseDialect::Redis => 6379,
        };
        format!("{}:{}", self.url.host_str().unwrap_or_default(), self.url.port().unwrap_or(default_port))
    }

    /// Passes each credential in the URL to `register`.
    pub fn visit_secrets(&self, mut register: impl FnMut(Candidate<'_>)) {
        let passwords = [self.url.password().unwrap_or_default(), &self.get_password()].map(str::to_owned);
        for value in passwords.iter().filter(|password| !password.is_empty()) {
            register(Candidate { value, confidence: Confidence::Certain });
        }
        for (name, value) in self.url.query_pairs() {
            Candidate::find_in_field(&name, &value).into_iter().for_each(&mut register);
        }
    }

    /// The attributes of `{{database}}` for the proxy's listener on `port`.
    pub fn list_attributes(&self, port: u16) -> impl Iterator<Item = (&'static str, String)> {
        let mut url = self.url.clone();
        // These fail only for a URL without a host.
        let _ = (url.set_host(Some(PROXY_HOST)), url.set_port(Some(port)));
        let name = match self.get_part(&["dbname", "db"], self.url.path().trim_start_matches('/')) {
            name if name.is_empty() && self.dialect == DatabaseDialect::Redis => "0".to_owned(),
            name => name,
        };
        let user = self.get_part(&["user", "username"], self.url.username());
        let values = [url.into(), PROXY_HOST.to_owned(), port.to_string(), name, user, self.get_password()];
        DATABASE_ATTRIBUTES.into_iter().zip(values)
    }

    fn get_password(&self) -> String {
        self.get_part(&["password"], self.url.password().unwrap_or_default())
    }

    /// Decodes `encoded_part`, unless one of the options `option_names` overrides it.
    fn get_part(&self, option_names: &[&str], encoded_part: &str) -> String {
        // In libpq's options, `+` is not a space.
        let mut options = self.url.query().unwrap_or_default().split('&').filter_map(|option| option.split_once('='));
        let option = options.rfind(|(name, _)| option_names.contains(name));
        percent_decode_str(option.map_or(encoded_part, |(_, value)| value)).decode_utf8_lossy().into_owned()
    }
}

fn parse_scheme(text: &str) -> Result<DatabaseDialect, String> {
    let scheme = text.split_once("://").unwrap_or_default().0.to_ascii_lowercase();
    // SQLAlchemy names its driver after a `+`.
    match scheme.split_once('+').unwrap_or((&scheme, "")) {
        ("postgres" | "postgresql", _) => Ok(DatabaseDialect::Postgresql),
        ("mysql" | "mysql2" | "mariadb", _) => Ok(DatabaseDialect::Mysql),
        ("redis" | "valkey", "") => Ok(DatabaseDialect::Redis),
        ("rediss" | "valkeys", _) => Err(format!("the scheme of `url` demands TLS, {TLS_REASON}; use redis://")),
        _ => Err("`url` must start with postgresql://, mysql:// or redis://".into()),
    }
}

fn check_option(name: &str, value: &str) -> Result<(), String> {
    let normalized = normalize_name(name);
    if ADDRESS_OPTIONS.contains(&&*normalized) {
        return Err(format!("the option `{name}` of `url` would bypass the proxy; give the address as //HOST:PORT"));
    }
    let is_about_encryption =
        normalized.contains("ssl") || normalized.contains("tls") || ENCRYPTION_OPTIONS.contains(&&*normalized);
    if is_about_encryption && !PLAIN_VALUES.contains(&&*value.to_ascii_lowercase()) {
        return Err(format!(
            "the option `{name}` of `url` demands TLS, {TLS_REASON}; remove it if a plain connection to that server is safe"
        ));
    }
    Ok(())
}

/// Clients spell one option as `sslmode`, `ssl-mode`, `ssl_mode` and `sslMode`.
fn normalize_name(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', '_'], "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_address_is_replaced() {
        let cases = [
            (
                "postgres://a%40b:p%2Fq@db.example/shop?sslmode=prefer&options=-c%20a%3Db",
                "db.example:5432",
                ["postgres://a%40b:p%2Fq@127.0.0.1:9/shop?sslmode=prefer&options=-c%20a%3Db", "shop", "a@b", "p/q"],
            ),
            (
                "postgresql+psycopg://[::1]:6432?dbname=shop&user=a@b&password=p+q",
                "[::1]:6432",
                ["postgresql+psycopg://127.0.0.1:9?dbname=shop&user=a@b&password=p+q", "shop", "a@b", "p+q"],
            ),
            (
                "mariadb://root@db/shop?useSSL=false",
                "db:3306",
                ["mariadb://root@127.0.0.1:9/shop?useSSL=false", "shop", "root", ""],
            ),
            ("redis://:p@cache", "cache:6379", ["redis://:p@127.0.0.1:9", "0", "", "p"]),
        ];
        for (text, expected_address, [expected_url, name, user, password]) in cases {
            let url = DatabaseUrl::parse(text, None).unwrap();
            assert_eq!(url.get_address(), expected_address);
            let values: Vec<_> = url.list_attributes(9).map(|(_, value)| value).collect();
            assert_eq!(values, [expected_url, "127.0.0.1", "9", name, user, password]);
        }
    }

    #[test]
    fn a_url_that_the_proxy_cannot_serve_is_refused_without_its_password() {
        let cases = [
            ("postgres://a:hunter2@db/x?sslmode=require", "`sslmode` of `url` demands TLS"),
            ("postgres://a:hunter2@db/x?sslmode=disable&sslmode=verify-full", "demands TLS"),
            ("postgres://a:hunter2@db/x?sslrootcert=system", "demands TLS"),
            ("postgres://a:hunter2@db/x?channel_binding=require", "demands TLS"),
            ("postgres://a:hunter2@db/x?ssl", "demands TLS"),
            ("mysql://a:hunter2@db/x?ssl-mode=REQUIRED", "demands TLS"),
            ("mysql://a:hunter2@db/x?requireSSL=true", "demands TLS"),
            ("mysql://a:hunter2@db/x?tls=skip-verify", "demands TLS"),
            ("rediss://:hunter2@db", "demands TLS"),
            ("postgres://a:hunter2@db/x?host=/run/postgresql", "would bypass the proxy"),
            ("mysql://a:hunter2@db/x?socketPath=/run/mysql", "would bypass the proxy"),
            ("postgres:///x?password=hunter2", "one TCP host"),
            ("postgres://a:hunter2@%2Frun/x", "one TCP host"),
            ("postgres://a:hunter2@db1,db2/x", "one TCP host"),
            ("postgres://a:hunter2@db1:1,db2:2/x", "one TCP host"),
            ("postgres://a:12/hunter2@db/x", "percent-encode"),
            ("postgres://a:12?hunter2@db/x", "percent-encode"),
            ("redis+sentinel://:hunter2@db", "must start with"),
            ("host=db password=hunter2", "must start with"),
            ("", "must start with"),
        ];
        for (text, expected) in cases {
            let error = DatabaseUrl::parse(text, None).err().unwrap();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{text}: {error}");
        }
    }
}
