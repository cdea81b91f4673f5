//! The policies that are compiled in.

pub const NAMES: &[&str] = &["recommended", "mimic", "relay", "fanout", "linear", "fast"];

/// Returns the TOML text of the policy `name`, ignoring case and surrounding whitespace.
pub fn get_source(name: &str) -> Option<&'static str> {
    match name.trim().to_ascii_lowercase().as_str() {
        "recommended" => Some(include_str!("../../policies/recommended.toml")),
        "mimic" => Some(include_str!("../../policies/mimic.toml")),
        "relay" => Some(include_str!("../../policies/relay.toml")),
        "fanout" => Some(include_str!("../../policies/fanout.toml")),
        "linear" => Some(include_str!("../../policies/linear.toml")),
        "fast" => Some(include_str!("../../policies/fast.toml")),
        _ => None,
    }
}
