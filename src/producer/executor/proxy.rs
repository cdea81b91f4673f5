//! Bypasses the environment's proxy for loopback, where it would intercept requests to the producer or the receiver.

use std::net::IpAddr;

use url::Url;

const LOOPBACK_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    match host.trim_matches(['[', ']']).parse().map(|address: IpAddr| address.to_canonical()) {
        // Servers print 0.0.0.0 as their address, and a connection to it reaches loopback.
        Ok(address) => address.is_loopback() || address.is_unspecified(),
        Err(_) => host.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
    }
}

/// Builds a command's `NO_PROXY`: `configured` or else the inherited list, plus the loopback hosts, including that of
/// `receiver`, and `other_hosts`.
pub fn build_no_proxy_list(configured: Option<String>, receiver: &str, other_hosts: &[String]) -> String {
    let inherited = || ["no_proxy", "NO_PROXY"].into_iter().filter_map(|name| std::env::var(name).ok()).collect();
    let lists: Vec<String> = configured.map_or_else(inherited, |configured| vec![configured]);
    // `*` is a wildcard only if it is the whole list.
    if lists.iter().any(|list| list.trim() == "*") {
        return "*".into();
    }
    let receiver = Url::parse(receiver).ok().filter(is_loopback);
    let listed_hosts = lists.iter().flat_map(|list| list.split(',')).map(str::trim);
    let mut hosts = Vec::new();
    let receiver_hosts =
        receiver.as_ref().and_then(Url::host_str).into_iter().chain(other_hosts.iter().map(String::as_str));
    for host in listed_hosts.chain(LOOPBACK_HOSTS).chain(receiver_hosts) {
        if !host.is_empty() && !hosts.contains(&host) {
            hosts.push(host);
        }
    }
    hosts.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_detected_in_every_notation() {
        let is_loopback_host = |host: &str| is_loopback(&Url::parse(&format!("http://{host}:1/")).unwrap());
        for host in ["127.0.0.1", "127.9.9.9", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0", "LOCALHOST.", "a.localhost"] {
            assert!(is_loopback_host(host), "{host}");
        }
        assert!(!["192.0.2.1", "localhost.example", "notlocalhost"].into_iter().any(is_loopback_host));
    }

    #[test]
    fn no_proxy_list_keeps_configured_hosts_and_adds_receiver() {
        let build_list = |configured: &str, receiver| build_no_proxy_list(Some(configured.into()), receiver, &[]);
        assert_eq!(
            build_list("a.example, localhost", "http://127.0.0.2:1/"),
            "a.example,localhost,127.0.0.1,::1,127.0.0.2"
        );
        assert_eq!(build_list("", "https://tunnel.example/"), "localhost,127.0.0.1,::1");
        assert_eq!(build_list("*", "http://127.0.0.1:1/"), "*");
    }
}
