//! Translates the URL options of other drivers, such as JDBC's and SQLAlchemy's, into those that sqlx reads.

use super::url_options::{KnownOption, OptionList, normalize_name};

/// How the drivers of one dialect spell its options. Names are compared as [`normalize_name`] returns them.
pub(super) struct Spellings {
    /// An option of another driver, and sqlx's name for it.
    names: &'static [(&'static str, &'static str)],
    /// A TLS mode of another driver, and sqlx's name for it.
    modes: &'static [(&'static str, &'static str)],
    switches: &'static [TlsSwitch],
}

/// A boolean option that implies a TLS mode.
struct TlsSwitch {
    names: &'static [&'static str],
    mode_if_false: Option<&'static str>,
    mode_if_true: &'static str,
    /// The weakest mode that is allowed if it is true and a mode is given too.
    min_mode: &'static str,
}

pub(super) const POSTGRESQL: Spellings = Spellings {
    names: &[("sslmode", "sslmode"), ("sslrootcert", "sslrootcert"), ("channelbinding", "channel_binding")],
    modes: &[("no-verify", "require")],
    switches: &[TlsSwitch {
        names: &["ssl"],
        mode_if_false: Some("disable"),
        mode_if_true: "verify-full",
        min_mode: "require",
    }],
};

pub(super) const MYSQL: Spellings = Spellings {
    names: &[
        ("sslmode", "ssl-mode"),
        ("sslca", "ssl-ca"),
        ("serversslcert", "ssl-ca"),
        ("sslcert", "ssl-cert"),
        ("sslkey", "ssl-key"),
        ("unixsocket", "socket"),
        ("socketpath", "socket"),
        ("localsocket", "socket"),
    ],
    modes: &[
        ("disable", "disabled"),
        ("trust", "required"),
        ("skip-verify", "required"),
        ("verify-ca", "verify_ca"),
        ("verify-full", "verify_identity"),
    ],
    switches: &[
        TlsSwitch {
            names: &["usessl"],
            mode_if_false: Some("disabled"),
            mode_if_true: "required",
            min_mode: "required",
        },
        TlsSwitch {
            names: &["ssl", "tls"],
            mode_if_false: Some("disabled"),
            mode_if_true: "verify_identity",
            min_mode: "required",
        },
        TlsSwitch { names: &["requiressl"], mode_if_false: None, mode_if_true: "required", min_mode: "required" },
        TlsSwitch {
            names: &["verifyservercertificate", "sslverifycert"],
            mode_if_false: None,
            mode_if_true: "verify_ca",
            min_mode: "verify_ca",
        },
        TlsSwitch {
            names: &["sslverifyidentity", "sslcheckhostname"],
            mode_if_false: None,
            mode_if_true: "verify_identity",
            min_mode: "verify_identity",
        },
    ],
};

impl Spellings {
    /// Where options disagree on the TLS mode, the strictest holds. `mode_option` lists its values from the weakest.
    pub fn translate(&self, options: OptionList, mode_option: &KnownOption) -> OptionList {
        let mode_name = mode_option.names[0];
        let options: OptionList = options.into_iter().map(|option| self.rename(option, mode_name)).collect();
        let has_mode = options.iter().any(|(name, _)| name == mode_name);
        let translate_switch = |(name, value): (String, String)| {
            let Some(switch) = self.find_switch(&name) else { return Some((name, value)) };
            let mode = match parse_boolean(&value) {
                Some(true) if has_mode => switch.min_mode,
                Some(true) => switch.mode_if_true,
                Some(false) => switch.mode_if_false?,
                // Some drivers take a mode here. Any other value is rejected later.
                None => self.rename_mode(&value),
            };
            Some((mode_name.to_owned(), mode.to_owned()))
        };
        let mut options: OptionList = options.into_iter().filter_map(translate_switch).collect();
        let get_rank = |mode: &str| mode_option.values.iter().position(|known| known.eq_ignore_ascii_case(mode));
        let max_rank =
            options.iter().filter(|(name, _)| name == mode_name).filter_map(|(_, mode)| get_rank(mode)).max();
        options.retain(|(name, mode)| name != mode_name || get_rank(mode).is_none_or(|rank| Some(rank) == max_rank));
        options
    }

    fn rename(&self, (name, value): (String, String), mode_name: &str) -> (String, String) {
        match find_spelling(self.names, &normalize_name(&name)) {
            Some(name) if name == mode_name => (name.into(), self.rename_mode(&value).into()),
            Some(name) => (name.into(), value),
            None => (name, value),
        }
    }

    fn rename_mode<'a>(&self, mode: &'a str) -> &'a str {
        find_spelling(self.modes, &mode.to_lowercase()).unwrap_or(mode)
    }

    fn find_switch(&self, name: &str) -> Option<&TlsSwitch> {
        self.switches.iter().find(|switch| switch.names.contains(&normalize_name(name).as_str()))
    }
}

fn find_spelling(spellings: &[(&str, &'static str)], text: &str) -> Option<&'static str> {
    spellings.iter().find(|(other, _)| *other == text).map(|&(_, own)| own)
}

/// In JDBC, an option without a value is true.
pub(super) fn parse_boolean(value: &str) -> Option<bool> {
    match value.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" | "" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}
