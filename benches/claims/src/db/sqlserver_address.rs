//! Parses a SQL Server address: a URL, a JDBC string or an ADO.NET string. No error message repeats a value.

use percent_encoding::percent_decode_str;
use tiberius::{AuthMethod, Config, EncryptionLevel};
use url::Url;

use super::SqlserverAddress;
use super::url_options::{KnownOption, OptionList, check_options, contains_password, find_value, normalize_name};
use super::url_spellings::parse_boolean;

const DEFAULT_PORT: u16 = 1433;
const SYNTAX_HINT: &str = "the SQL Server connection string is not valid; put a value with special characters in \
                           {braces}, or use the form sqlserver://user:password@host:1433/database";

const BOOLEANS: &[&str] = &["true", "yes", "false", "no"];
const ENCRYPT: KnownOption = KnownOption {
    names: &["encrypt"],
    values: &["true", "yes", "mandatory", "false", "no", "optional", "strict", "disable", "danger_plaintext"],
};
const TRUST_CERTIFICATE: KnownOption = KnownOption { names: &["trustservercertificate"], values: BOOLEANS };
const ROOT_CERTIFICATE: KnownOption = KnownOption { names: &["trustservercertificateca"], values: &[] };
const CERTIFICATE_HOST: KnownOption = KnownOption { names: &["hostnameincertificate"], values: &[] };
const SERVER: KnownOption =
    KnownOption { names: &["server", "datasource", "address", "addr", "networkaddress", "servername"], values: &[] };
const INSTANCE: KnownOption = KnownOption { names: &["instancename"], values: &[] };
const PORT: KnownOption = KnownOption { names: &["portnumber", "port"], values: &[] };
const DATABASE: KnownOption = KnownOption { names: &["database", "initialcatalog", "databasename"], values: &[] };
const USER: KnownOption = KnownOption { names: &["uid", "username", "user", "userid"], values: &[] };
const PASSWORD: KnownOption = KnownOption { names: &["password", "pwd"], values: &[] };
const INTEGRATED_SECURITY: KnownOption =
    KnownOption { names: &["integratedsecurity", "trustedconnection"], values: &[] };
const MULTI_SUBNET: KnownOption = KnownOption { names: &["multisubnetfailover"], values: BOOLEANS };
/// The names are as [`normalize_name`] returns them.
const KNOWN_KEYS: &[KnownOption] = &[
    ENCRYPT,
    TRUST_CERTIFICATE,
    ROOT_CERTIFICATE,
    CERTIFICATE_HOST,
    SERVER,
    INSTANCE,
    PORT,
    DATABASE,
    USER,
    PASSWORD,
    INTEGRATED_SECURITY,
    MULTI_SUBNET,
    KnownOption { names: &["authentication"], values: &["sqlpassword", "sql password"] },
    KnownOption { names: &["workstationid"], values: &[] },
];

/// Returns the address and its label, or `None` if the text is neither a JDBC nor an ADO.NET string.
pub(super) fn from_connection_string(text: &str) -> Result<Option<(SqlserverAddress, String)>, String> {
    let lower = text.to_ascii_lowercase();
    let has_key = |option: &KnownOption| {
        let mut keys = lower.split(';').filter_map(|pair| pair.split_once('='));
        keys.any(|(key, _)| option.names.contains(&normalize_name(key).as_str()))
    };
    let is_url = lower.split(['=', ';']).next().is_some_and(|start| start.contains("://"));
    // Prisma's form is JDBC's without the prefix.
    let jdbc_prefix = ["jdbc:sqlserver://", "sqlserver://"].into_iter().find(|prefix| lower.starts_with(prefix));
    let options = match jdbc_prefix {
        Some(prefix) if prefix.starts_with("jdbc") || has_key(&USER) || has_key(&INTEGRATED_SECURITY) => {
            let location = &text[prefix.len()..];
            let (server, properties) = location.split_once(';').unwrap_or((location, ""));
            let server = match server.rsplit_once(':').filter(|_| !server.ends_with(']')) {
                Some((host, port)) => format!("{host},{port}"),
                None => server.to_owned(),
            };
            let mut options = split_pairs(properties, &['{']).ok_or(SYNTAX_HINT)?;
            options.extend((!server.is_empty()).then(|| ("server".into(), server)));
            options
        }
        _ if !is_url && has_key(&SERVER) => split_pairs(text, &['{', '"', '\'']).ok_or(SYNTAX_HINT)?,
        _ => return Ok(None),
    };
    build_address(options).map(Some)
}

pub(super) fn from_url(url: &Url) -> Result<SqlserverAddress, String> {
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    // The URL's own options come first, so that an error gives their number.
    let mut options: OptionList = url.query_pairs().into_owned().collect();
    // In the URLs of Go's driver, the database is an option, and the path is the instance.
    let has_database = options.iter().any(|(name, _)| DATABASE.names.contains(&&*normalize_name(name)));
    let parts = [
        ("server", decode(url.host_str().unwrap_or_default())),
        ("port", url.port().map(|port| port.to_string()).unwrap_or_default()),
        (if has_database { "instancename" } else { "database" }, decode(url.path().trim_matches('/'))),
        ("user", decode(url.username())),
        ("password", decode(url.password().unwrap_or_default())),
    ];
    options.extend(parts.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.into(), value)));
    build_address(options).map(|(address, _)| address)
}

/// Returns `None` for a key without a value, or a quotation that does not end at the end of its value.
fn split_pairs(mut text: &str, opening_quotes: &[char]) -> Option<OptionList> {
    let mut pairs = Vec::new();
    loop {
        text = text.trim_start_matches(|character: char| character == ';' || character.is_whitespace());
        if text.is_empty() {
            return Some(pairs);
        }
        let (key, rest) = text.split_once('=').filter(|(key, _)| !key.contains(';'))?;
        let (rest, value) = (rest.trim_start(), &mut String::new());
        text = match rest.chars().next().filter(|first| opening_quotes.contains(first)) {
            Some(opening) => read_quoted(&rest[1..], if opening == '{' { '}' } else { opening }, value)?,
            None => {
                let (unquoted, after) = rest.split_once(';').unwrap_or((rest, ""));
                value.push_str(unquoted.trim_end());
                after
            }
        };
        pairs.push((key.trim().to_owned(), std::mem::take(value)));
    }
}

/// Appends the quotation to `value`, and returns the text after it. A doubled `closing` stands for itself.
fn read_quoted<'a>(mut text: &'a str, closing: char, value: &mut String) -> Option<&'a str> {
    loop {
        let (part, after) = text.split_once(closing)?;
        value.push_str(part);
        let Some(rest) = after.strip_prefix(closing) else {
            return Some(after.trim_start()).filter(|after| after.is_empty() || after.starts_with(';'));
        };
        value.push(closing);
        text = rest;
    }
}

/// Returns the address and its label.
fn build_address(options: OptionList) -> Result<(SqlserverAddress, String), String> {
    let options: OptionList = options.into_iter().map(|(name, value)| (normalize_name(&name), value)).collect();
    check_options(&options, KNOWN_KEYS)?;
    let get = |option| find_value(&options, option);
    let is_true = |option| get(option).is_some_and(|value| parse_boolean(value) != Some(false));
    let mut config = Config::new();
    let label = set_location(&mut config, &options)?;
    let user = get(&USER).filter(|_| !is_true(&INTEGRATED_SECURITY)).ok_or(
        "give a SQL Server login's user name and password; Windows authentication (`Integrated Security`) is not supported",
    )?;
    config.authentication(AuthMethod::sql_server(user, get(&PASSWORD).unwrap_or_default()));
    if let Some(database) = get(&DATABASE) {
        config.database(database);
    }
    config.multi_subnet_failover(is_true(&MULTI_SUBNET));
    config.encryption(match get(&ENCRYPT).unwrap_or_default().to_lowercase().as_str() {
        // As in Microsoft's drivers, the login is encrypted even so.
        "false" | "no" | "optional" => EncryptionLevel::Off,
        "strict" => EncryptionLevel::Strict,
        "disable" | "danger_plaintext" => EncryptionLevel::NotSupported,
        _ => EncryptionLevel::Required,
    });
    match (is_true(&TRUST_CERTIFICATE), get(&ROOT_CERTIFICATE)) {
        (true, Some(_)) => return Err("give either `trustServerCertificate` or `trustServerCertificateCA`".into()),
        (true, None) => config.trust_cert(),
        (false, Some(path)) => config.trust_cert_ca(path),
        (false, None) => {}
    }
    if let Some(host) = get(&CERTIFICATE_HOST) {
        config.hostname_in_certificate(host);
    }
    Ok((config.into(), label))
}

/// Reads `[tcp:]host[\instance][,port]`, and the keys that give its parts. Returns a label for the location.
fn set_location(config: &mut Config, options: &[(String, String)]) -> Result<String, String> {
    let server = find_value(options, &SERVER).unwrap_or(".");
    let server = match server.split_once(':').map(|(protocol, rest)| (protocol.to_lowercase(), rest)) {
        Some((protocol, rest)) if protocol == "tcp" => rest,
        Some((protocol, _)) if ["np", "lpc", "admin"].contains(&protocol.as_str()) => {
            return Err("SQL Server must be reached over TCP, as in Server=tcp:host,1433".into());
        }
        _ => server,
    };
    let split_suffix = |text, separator, option| match str::split_once(text, separator) {
        Some((rest, suffix)) => (rest.trim(), Some(suffix.trim())),
        None => (text.trim(), find_value(options, option)),
    };
    let (server, port) = split_suffix(server, ',', &PORT);
    let (host, instance) = split_suffix(server, '\\', &INSTANCE);
    let host = match host.to_lowercase().as_str() {
        "" | "." | "(local)" => "localhost".to_owned(),
        "(localdb)" => return Err("LocalDB has no TCP port; use a SQL Server that has one".into()),
        _ if host.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{host}]"),
        _ => host.to_owned(),
    };
    let is_name = |name: &str| !name.contains(['@', '=', '/', ' ']) && !contains_password(name);
    if !is_name(&host) || !instance.is_none_or(is_name) {
        return Err(SYNTAX_HINT.into());
    }
    if host.contains(':') && !host.starts_with('[') {
        return Err("in an ADO.NET string, a comma precedes the port, as in Server=host,1433".into());
    }
    config.host(&host);
    Ok(match (port, instance) {
        // SQL Server Browser is asked for the port. As in Microsoft's drivers, a given port overrides the instance.
        (None, Some(instance)) => {
            config.instance_name(instance);
            format!("sqlserver://{host}\\{instance}")
        }
        _ => {
            let port = port
                .map_or(Ok(DEFAULT_PORT), str::parse)
                .map_err(|_| "SQL Server's port must be a number up to 65535")?;
            config.port(port);
            format!("sqlserver://{host}:{port}")
        }
    })
}
