//! Framing errors that the receiver's lenient parser accepts.

use super::{AnalysisContext, RawRequest};

/// Returns a description of each error. The descriptions contain no request text.
pub(super) fn list_errors(raw: &RawRequest, context: AnalysisContext<'_>) -> Vec<String> {
    let host_count = raw.headers.iter().filter(|(name, _)| name == "host").count();
    let host = raw.get_header("host").unwrap_or_default();
    // Only a local port is compared, because a tunnel may rewrite `Host` and a target may use another form of the
    // address. A URL without `marker_prefix` was configured externally, and may point to a port forwarder.
    let has_marker = raw.target.contains(context.marker_prefix);
    let port = context.origin.split_once("://127.0.0.1:").and_then(|(_, port)| port.parse::<u16>().ok());
    let lacks_port = port.is_some_and(|port| ![80, 443].contains(&port) && !host.ends_with(&format!(":{port}")));
    let (length, coding) = (raw.get_header("content-length"), raw.get_header("transfer-encoding"));
    let errors = [
        (host.is_empty() && raw.minor_version > 0, "it has no Host"),
        (host_count > 1, "it has more than one Host"),
        (has_marker && !host.is_empty() && lacks_port, "its Host lacks the port of the URL"),
        (raw.iter_header_items("content-length").count() > 1, "it has more than one Content-Length"),
        (length.is_some() && coding.is_some(), "it has both Content-Length and Transfer-Encoding"),
        (coding.is_some() && raw.minor_version == 0, "it has a Transfer-Encoding, which HTTP/1.0 lacks"),
        (!raw.trailing_bytes.is_empty() && length.is_some(), "its body is longer than its Content-Length"),
        (!raw.trailing_bytes.is_empty() && length.is_none(), "it has a body that no length or chunk accounts for"),
    ];
    errors
        .into_iter()
        .filter_map(|(is_present, error)| is_present.then_some(error))
        .chain(raw.syntax_error)
        .map(str::to_owned)
        .collect()
}
