//! Validates the options of a database URL. The drivers drop an unknown one, even if it asks for TLS verification.
//!
//! No error repeats a value, as it may hold a password.

use base64::prelude::{BASE64_STANDARD, Engine};
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

use super::url_spellings;

/// Options of other drivers and of connection pools that have no bearing on security or on which server is reached.
/// They are compared without case and punctuation.
const IGNORED_OPTIONS: &[&str] = &[
    "allowmultiqueries",
    "allowpublickeyretrieval",
    "app",
    "applicationintent",
    "applicationname",
    "autoreconnect",
    "binaryparameters",
    "binaryprefix",
    "cacheprepstmts",
    "characterencoding",
    "charactersetresults",
    "charset",
    "checkouttimeout",
    "clientencoding",
    "commandtimeout",
    "connectioncollation",
    "connectionlifetime",
    "connectionlimit",
    "connectiontimeout",
    "connectiontimezone",
    "connectretrycount",
    "connectretryinterval",
    "connecttimeout",
    "connmaxage",
    "createdatabaseifnotexist",
    "currentschema",
    "defaultrowfetchsize",
    "driver",
    "encoding",
    "fallbackapplicationname",
    "interpolateparams",
    "keepalives",
    "keepalivescount",
    "keepalivesidle",
    "keepalivesinterval",
    "loc",
    "logintimeout",
    "marsconnection",
    "maxpoolsize",
    "minpoolsize",
    "multipleactiveresultsets",
    "multistatements",
    "packetsize",
    "parsetime",
    "persistsecurityinfo",
    "pgbouncer",
    "pool",
    "pooling",
    "poolmaxconns",
    "poolminconns",
    "poolsize",
    "pooltimeout",
    "preparedstatementcachesize",
    "preparedstatements",
    "preparethreshold",
    "prepstmtcachesize",
    "prepstmtcachesqllimit",
    "readtimeout",
    "reconnect",
    "rewritebatchedinserts",
    "rewritebatchedstatements",
    "schema",
    "searchpath",
    "sendstringparametersasunicode",
    "servertimezone",
    "serverversion",
    "sockettimeout",
    "statementcachesize",
    "statementtimeout",
    "stringtype",
    "supa",
    "targetservertype",
    "targetsessionattrs",
    "tcpkeepalive",
    "tcpusertimeout",
    "timeout",
    "timezone",
    "usejdbccomplianttimezoneshift",
    "uselegacydatetimecode",
    "useserverprepstmts",
    "useunicode",
    "writetimeout",
    "zerodatetimebehavior",
];

/// An option that the driver honours, under any of `names`. An empty list of `values` allows any.
pub(super) struct KnownOption {
    pub names: &'static [&'static str],
    pub values: &'static [&'static str],
}

const POSTGRESQL_MODE: KnownOption =
    KnownOption { names: &["sslmode"], values: &["disable", "allow", "prefer", "require", "verify-ca", "verify-full"] };
const POSTGRESQL_ROOT: KnownOption = KnownOption { names: &["sslrootcert", "ssl-ca"], values: &[] };
const POSTGRESQL_OPTIONS: &[KnownOption] = &[
    POSTGRESQL_MODE,
    POSTGRESQL_ROOT,
    KnownOption { names: &["sslcert", "ssl-cert", "sslkey", "ssl-key"], values: &[] },
    KnownOption { names: &["host", "hostaddr", "port", "dbname", "user", "password", "options"], values: &[] },
    KnownOption { names: &["statement-cache-capacity"], values: &[] },
    // The driver has neither feature, which these values allow.
    KnownOption { names: &["channel_binding", "gssencmode"], values: &["disable", "prefer"] },
    KnownOption { names: &["sslnegotiation"], values: &["postgres"] },
    KnownOption { names: &["sslsni"], values: &["1"] },
    KnownOption { names: &["sslcompression", "requiressl"], values: &["0"] },
];
/// libpq's environment variables for TLS, and the option that each stands for.
const POSTGRESQL_VARIABLES: &[(&str, &str)] = &[
    ("PGSSLMODE", "sslmode"),
    ("PGSSLROOTCERT", "sslrootcert"),
    ("PGCHANNELBINDING", "channel_binding"),
    ("PGGSSENCMODE", "gssencmode"),
    ("PGSSLNEGOTIATION", "sslnegotiation"),
    ("PGREQUIRESSL", "requiressl"),
    ("PGREQUIREAUTH", "require_auth"),
    ("PGREQUIREPEER", "requirepeer"),
    ("PGSSLCERTMODE", "sslcertmode"),
    ("PGSSLCRL", "sslcrl"),
    ("PGSSLCRLDIR", "sslcrldir"),
    ("PGSSLMINPROTOCOLVERSION", "ssl_min_protocol_version"),
    ("PGSSLMAXPROTOCOLVERSION", "ssl_max_protocol_version"),
];

const MYSQL_MODE: KnownOption = KnownOption {
    names: &["ssl-mode"],
    values: &["disabled", "preferred", "required", "verify_ca", "verify_identity"],
};
const MYSQL_ROOT: KnownOption = KnownOption { names: &["ssl-ca"], values: &[] };
const MYSQL_OPTIONS: &[KnownOption] = &[
    MYSQL_MODE,
    MYSQL_ROOT,
    KnownOption { names: &["ssl-cert", "ssl-key", "tls-sni-servername"], values: &[] },
    KnownOption { names: &["user", "password", "socket", "collation", "statement-cache-capacity"], values: &[] },
];

pub(super) type OptionList = Vec<(String, String)>;

pub(super) fn check_options(options: &[(String, String)], known: &[KnownOption]) -> Result<(), String> {
    let mut follows_password = false;
    for (index, (name, value)) in options.iter().enumerate() {
        let is_password = ["password", "pwd"].contains(&name.as_str());
        if !is_password && contains_password(value) {
            return Err("a separator is missing before the password".into());
        }
        match known.iter().find(|option| option.names.contains(&name.as_str())) {
            Some(KnownOption { values, .. })
                if values.is_empty() || values.contains(&value.to_lowercase().as_str()) => {}
            Some(KnownOption { values, .. }) => {
                return Err(format!("the option `{name}` supports only these values: {}", values.join(", ")));
            }
            None if IGNORED_OPTIONS.contains(&normalize_name(name).as_str()) || name.starts_with("options[") => {}
            None => return Err(describe_unknown_option(name, index, follows_password, known)),
        }
        follows_password |= is_password;
    }
    Ok(())
}

/// Whether `text`, which errors and reports may show, holds a password option.
pub(super) fn contains_password(text: &str) -> bool {
    let text = text.to_lowercase().replace(' ', "");
    text.contains("password=") || text.contains("pwd=")
}

pub(super) fn normalize_name(name: &str) -> String {
    name.to_lowercase().replace([' ', '-', '_'], "")
}

fn describe_unknown_option(name: &str, index: usize, follows_password: bool, known: &[KnownOption]) -> String {
    let mut known_names = known.iter().flat_map(|option| option.names);
    if let Some(spelling) = known_names.find(|known| normalize_name(known) == normalize_name(name)) {
        return format!("the option `{name}` is not supported; write `{spelling}`");
    }
    // After a password with an unescaped separator, the name is the rest of that password.
    let is_tls_name =
        ["ssl", "tls", "certificate", "encrypt", "trust"].iter().any(|part| normalize_name(name).contains(part));
    let is_identifier = name.chars().all(|character| character.is_ascii_alphanumeric() || " -_.".contains(character));
    let subject = match is_identifier && (is_tls_name || !follows_password) {
        true => format!("the option `{name}`"),
        false => format!("option number {}", index + 1),
    };
    let tls_names: Vec<_> = known[..2].iter().map(|option| format!("`{}`", option.names[0])).collect();
    format!(
        "{subject} is not supported, and is not ignored in case it secures the connection; remove it, and set TLS with {}",
        tls_names.join(" and ")
    )
}

pub(super) fn find_value<'a>(options: &'a [(String, String)], option: &KnownOption) -> Option<&'a str> {
    options.iter().rfind(|(name, _)| option.names.contains(&name.as_str())).map(|(_, value)| value.as_str())
}

/// The options of `url`, after those of the environment that it does not override.
pub(super) fn read_postgresql_options(url: &Url) -> Result<OptionList, String> {
    let own = url_spellings::POSTGRESQL.translate(url.query_pairs().into_owned().collect(), &POSTGRESQL_MODE);
    check_options(&own, POSTGRESQL_OPTIONS)?;
    if find_value(&own, &POSTGRESQL_MODE).is_some_and(|mode| mode.eq_ignore_ascii_case("disable")) {
        return Ok(own);
    }
    let mut options = Vec::new();
    for &(variable, name) in POSTGRESQL_VARIABLES.iter().filter(|(_, name)| own.iter().all(|(own, _)| own != name)) {
        let Some(value) = std::env::var_os(variable).filter(|value| !value.is_empty()) else { continue };
        let option = [(name.to_owned(), value.to_string_lossy().into_owned())];
        check_options(&option, POSTGRESQL_OPTIONS)
            .map_err(|error| format!("in the environment variable {variable}, {error}"))?;
        options.extend(option);
    }
    options.extend(own);
    Ok(options)
}

/// As in libpq, a root certificate turns verification on, and `system` means the system's roots and the host name.
pub(super) fn apply_postgresql_root(
    driver: PgConnectOptions,
    options: &[(String, String)],
) -> Result<PgConnectOptions, String> {
    let has_mode = find_value(options, &POSTGRESQL_MODE).is_some();
    match (find_value(options, &POSTGRESQL_ROOT), has_mode.then(|| driver.get_ssl_mode())) {
        (None, _) | (_, Some(PgSslMode::Disable)) => Ok(driver),
        (Some("system"), None | Some(PgSslMode::VerifyFull)) => {
            Ok(driver.ssl_mode(PgSslMode::VerifyFull).ssl_root_cert_from_pem(read_system_roots()?))
        }
        (Some("system"), _) => Err("`sslrootcert=system` needs `sslmode=verify-full`".into()),
        (_, None | Some(PgSslMode::Require)) => Ok(driver.ssl_mode(PgSslMode::VerifyCa)),
        (_, Some(PgSslMode::VerifyCa | PgSslMode::VerifyFull)) => Ok(driver),
        (_, Some(PgSslMode::Allow | PgSslMode::Prefer)) => {
            Err("`sslrootcert` would have no effect under this `sslmode`; use verify-ca or verify-full".into())
        }
    }
}

pub(super) fn read_mysql_options(url: &Url) -> Result<OptionList, String> {
    let mut options: OptionList = url.query_pairs().into_owned().collect();
    for (name, _) in &mut options {
        // In MariaDB's JDBC driver, `useSsl` verifies the certificate too.
        if url.scheme() == "mariadb" && normalize_name(name) == "usessl" {
            *name = "ssl".into();
        }
    }
    let options = url_spellings::MYSQL.translate(options, &MYSQL_MODE);
    check_options(&options, MYSQL_OPTIONS)?;
    let has_option = |expected: &str| options.iter().any(|(name, _)| name == expected);
    if has_option("ssl-cert") != has_option("ssl-key") {
        return Err("the options `ssl-cert` and `ssl-key` must be given together".into());
    }
    Ok(options)
}

/// As in MySQL's own client, a root certificate turns verification on.
pub(super) fn apply_mysql_root(
    driver: MySqlConnectOptions,
    options: &[(String, String)],
) -> Result<MySqlConnectOptions, String> {
    let has_mode = find_value(options, &MYSQL_MODE).is_some();
    match (find_value(options, &MYSQL_ROOT), has_mode.then(|| driver.get_ssl_mode())) {
        (None, _) | (_, Some(MySqlSslMode::Disabled | MySqlSslMode::VerifyCa | MySqlSslMode::VerifyIdentity)) => {
            Ok(driver)
        }
        (_, None) => Ok(driver.ssl_mode(MySqlSslMode::VerifyCa)),
        (_, Some(MySqlSslMode::Preferred | MySqlSslMode::Required)) => {
            Err("`ssl-ca` would have no effect under this `ssl-mode`; use verify_ca or verify_identity".into())
        }
    }
}

/// The driver takes certificates only as PEM.
fn read_system_roots() -> Result<Vec<u8>, String> {
    let certificates = rustls_native_certs::load_native_certs().certs;
    if certificates.is_empty() {
        return Err("`sslrootcert=system` found no root certificate on this system".into());
    }
    let encoded = certificates.iter().map(|certificate| BASE64_STANDARD.encode(certificate));
    Ok(encoded
        .flat_map(|text| format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n").into_bytes())
        .collect())
}
