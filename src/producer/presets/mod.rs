//! Built-in target files, which are parsed like a user's.

use std::sync::LazyLock;

pub struct Preset {
    pub name: &'static str,
    pub text: &'static str,
    pub required_variable: Option<RequiredVariable>,
}

/// A variable that has no default.
pub struct RequiredVariable {
    pub name: &'static str,
    /// The flag that sets it.
    pub flag: &'static str,
}

/// Starts `hookproof reference` with the policy in its `policy` variable.
pub const REFERENCE: &str = include_str!("reference.toml");

/// Starts two replicas of it on PostgreSQL, and continues with the steps and promises of [`REFERENCE`].
pub static REFERENCE_POSTGRESQL: LazyLock<String> = LazyLock::new(|| {
    let steps = &REFERENCE[REFERENCE.find("[[subscribe]]").unwrap_or_default()..];
    [include_str!("reference-postgresql.toml"), steps].concat()
});

/// What `hookproof init` writes. Its calls are those of the reference engine, so it can be tried as it is.
pub const STARTER: &str = include_str!("starter.toml");

/// Only Debian renames the program, so the preset names whichever is installed.
static ALERTMANAGER: LazyLock<String> = LazyLock::new(|| {
    let text = include_str!("alertmanager.toml");
    match which::which("prometheus-alertmanager") {
        Ok(_) => text.replace(r#"program = "alertmanager""#, r#"program = "prometheus-alertmanager""#),
        Err(_) => text.to_owned(),
    }
});

pub static ALL: LazyLock<[Preset; 6]> = LazyLock::new(|| {
    [
        Preset { name: "alertmanager", text: &ALERTMANAGER, required_variable: None },
        Preset {
            name: "apicurio",
            text: include_str!("apicurio.toml"),
            required_variable: Some(RequiredVariable { name: "registry_url", flag: "--registry-url URL" }),
        },
        Preset { name: "fanout", text: include_str!("fanout.toml"), required_variable: None },
        Preset { name: "gitea", text: include_str!("gitea.toml"), required_variable: None },
        Preset { name: "svix", text: include_str!("svix.toml"), required_variable: None },
        Preset { name: "webhook-relay", text: include_str!("webhook-relay.toml"), required_variable: None },
    ]
});

pub fn find_preset(name: &str) -> Option<&'static Preset> {
    let name = name.trim().replace(['_', ' '], "-");
    ALL.iter().find(|preset| preset.name.eq_ignore_ascii_case(&name))
}

pub fn format_names() -> String {
    ALL.iter().map(|preset| preset.name).collect::<Vec<_>>().join(", ")
}
