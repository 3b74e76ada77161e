//! Chooses the proxy for an API server, by the rules of Go's HTTP client, which kubectl follows.

use std::net::IpAddr;

use anyhow::{Context, ensure};
use http::Uri;
use ipnet::IpNet;

/// The values of HTTPS_PROXY, HTTP_PROXY and NO_PROXY.
#[derive(Default)]
pub(super) struct Proxies {
    https: String,
    http: String,
    exceptions: String,
}

impl Proxies {
    pub fn from_env() -> Self {
        let read = |name: &str| {
            let mut values = [name.to_owned(), name.to_lowercase()].into_iter().flat_map(std::env::var);
            values.find(|value| !value.is_empty()).unwrap_or_default()
        };
        Self { https: read("HTTPS_PROXY"), http: read("HTTP_PROXY"), exceptions: read("NO_PROXY") }
    }

    /// `configured` is the kubeconfig's `proxy-url`, which has no exceptions.
    pub fn for_server(&self, server: &Uri, configured: Option<&str>) -> anyhow::Result<Option<Uri>> {
        let is_plain = server.scheme_str() == Some("http");
        let (setting, proxy) = match configured.filter(|url| !url.is_empty()) {
            Some(url) => ("proxy-url", url),
            None if self.is_exempt(server, if is_plain { 80 } else { 443 }) => return Ok(None),
            None if is_plain => ("HTTP_PROXY", self.http.as_str()),
            None => ("HTTPS_PROXY", self.https.as_str()),
        };
        if proxy.is_empty() {
            return Ok(None);
        }
        // The value is not repeated, since it may hold a password.
        let complaint = || format!("{setting} must be an http://, https:// or socks5:// URL");
        let url = if proxy.contains("://") { proxy.to_owned() } else { format!("http://{proxy}") };
        let url: Uri = url.parse().ok().with_context(complaint)?;
        ensure!(matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h")), complaint());
        Ok(Some(url))
    }

    fn is_exempt(&self, server: &Uri, default_port: u16) -> bool {
        let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
        let port = server.port_u16().unwrap_or(default_port);
        host == "localhost"
            || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
            || self.exceptions.to_lowercase().split(',').any(|entry| covers(entry.trim(), &host, port))
    }
}

/// Whether one entry of NO_PROXY covers a server. One that cannot be read covers none.
fn covers(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    let with_port = entry.rsplit_once(':').filter(|_| entry.parse::<IpAddr>().is_err());
    let (name, is_same_port) = with_port.map_or((entry, true), |(name, only)| (name, only.parse() == Ok(port)));
    let name = name.trim_matches(['[', ']']);
    let is_same_host = match (address, name.strip_prefix("*.").or(name.strip_prefix('.'))) {
        (Some(address), _) => name.parse() == Ok(address),
        (None, Some(domain)) => host.ends_with(&format!(".{domain}")),
        (None, None) => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    };
    entry == "*" || (is_same_host && is_same_port)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, exceptions: &str, configured: Option<&str>) -> String {
        let proxies =
            Proxies { https: "secure:1".into(), http: "http://plain:2".into(), exceptions: exceptions.into() };
        let proxy = proxies.for_server(&server.parse().unwrap(), configured);
        proxy.map_or_else(|error| error.to_string(), |proxy| proxy.map(|url| url.to_string()).unwrap_or_default())
    }

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        for (server, exceptions, is_exempt) in [
            ("api.corp.example", "", false),
            ("api.corp.example", "*", true),
            ("api.corp.example", "a, CORP.example ,", true),
            ("api.corp.example", "orp.example,,<local>", false),
            ("corp.example", "corp.example", true),
            ("corp.example", ".corp.example", false),
            ("api.corp.example", "*.corp.example", true),
            ("api.corp.example", "corp.example:443", true),
            ("api.corp.example:6443", "corp.example:443", false),
            ("10.1.2.3:6443", "10.0.0.0/8", true),
            ("10.1.2.3:6443", "10.1.2.3:6443", true),
            ("10.1.2.3", "2.3,10.2.0.0/16", false),
            ("[fd00::1]:6443", "fd00:0::1", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("127.0.0.2", "", true),
            ("localhost:6443", "", true),
        ] {
            let expected = if is_exempt { "" } else { "http://secure:1/" };
            assert_eq!(chosen(&format!("https://{server}"), exceptions, None), expected, "{server} {exceptions}");
        }
    }

    #[test]
    fn the_kubeconfigs_proxy_has_no_exceptions() {
        for (server, configured, expected) in [
            ("https://localhost", Some("socks5://p:3"), "socks5://p:3/"),
            ("http://other", Some(""), "http://plain:2/"),
            ("https://a", Some("ftp://me:s3cret@p"), "proxy-url must be an http://, https:// or socks5:// URL"),
        ] {
            assert_eq!(chosen(server, "a", configured), expected);
        }
    }
}
