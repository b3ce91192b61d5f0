//! Where the server is and who connects, from a URL and the environment as `psql` reads them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use pgwire_replication::{SslMode, TlsConfig};

use super::password_file;
use crate::error::{Error, Result};

/// Each parameter that a URL may have, and the variable that gives it if the URL does not.
const PARAMETERS: [(&str, &str); 11] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];
const DEFAULT_PORT: u16 = 5432;
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// A password with one of the URL's own signs would be taken for other parts, so no message quotes any.
const ENCODE_SIGNS: &str = "in a password, write @ as %40, / as %2F, ? as %3F and % as %25";

type Parameters = BTreeMap<&'static str, String>;

#[derive(Clone)]
pub struct Address {
    /// A name, an IP address, or the folder of a Unix socket.
    pub host: String,
    pub port: u16,
    pub database: String,
    pub user: String,
    pub password: Option<String>,
    pub connect_timeout: Duration,
    pub tls: TlsConfig,
}

impl Address {
    /// It reads the password file, if neither the URL nor a variable has a password.
    pub fn resolve(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut given = parameters_of(url)?;
        for (name, variable_name) in PARAMETERS {
            if let Some(value) = variable(variable_name).filter(|value| !value.is_empty()) {
                given.entry(name).or_insert(value);
            }
        }

        let host = given.remove("host").unwrap_or_else(|| "localhost".into());
        if host.contains(',') {
            return Err(invalid("it must name one host, since a slot is on one server"));
        }
        let user = given.remove("user").or_else(|| variable("USER"));
        let user = user.ok_or_else(|| invalid("it names no user"))?;
        let connect_timeout = number(&given, "connect_timeout")?.filter(|&seconds| seconds > 0);

        let mut address = Self {
            tls: tls_of(&given, &host)?,
            host,
            port: number(&given, "port")?.unwrap_or(DEFAULT_PORT),
            database: given.remove("dbname").unwrap_or_else(|| user.clone()),
            user,
            password: given.remove("password"),
            connect_timeout: connect_timeout
                .map_or(DEFAULT_CONNECT_TIMEOUT, |seconds| Duration::from_secs(seconds.into())),
        };
        if address.password.is_none() {
            let in_home = || Some(PathBuf::from(variable("HOME")?).join(".pgpass"));
            let path = given.get("passfile").map(PathBuf::from).or_else(in_home);
            address.password = path.and_then(|path| password_file::find(&path, &address));
        }
        Ok(address)
    }

    pub fn is_unix_socket(&self) -> bool {
        self.host.starts_with('/')
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}:{}/{}", self.user, self.host, self.port, self.database)
    }
}

fn invalid(reason: impl Into<String>) -> Error {
    Error::InvalidUrl { reason: reason.into() }
}

/// Takes apart `postgres://user:password@host:port/database?name=value`, of which every part is optional.
/// General parsers of URLs refuse one that has a user and no host.
fn parameters_of(url: &str) -> Result<Parameters> {
    let rest = url.strip_prefix("postgres://").or_else(|| url.strip_prefix("postgresql://"));
    let rest =
        rest.ok_or_else(|| invalid("it must look like postgres://user@host:5432/database"))?;
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    let (credentials, server) = authority.rsplit_once('@').unwrap_or(("", authority));
    if database.contains('@')
        || (credentials.is_empty() && server.contains(':') && query.contains('@'))
    {
        return Err(invalid(format!("it has an @ after the host; {ENCODE_SIGNS}")));
    }

    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (host, port) = match server.strip_prefix('[').and_then(|server| server.split_once(']')) {
        Some((ipv6, rest)) => (ipv6, rest.trim_start_matches(':')),
        None => server.rsplit_once(':').unwrap_or((server, "")),
    };

    let mut parts = vec![
        ("user", user),
        ("password", password),
        ("host", host),
        ("port", port),
        ("dbname", database),
    ];
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let names = PARAMETERS.map(|(known, _)| known);
        let known = names.into_iter().find(|known| *known == name).ok_or_else(|| {
            invalid(format!("it has an unknown parameter; it may have {}", names.join(", ")))
        })?;
        parts.push((known, value));
    }

    let mut parameters = Parameters::new();
    for (name, encoded) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
        let value =
            percent_decode_str(encoded).decode_utf8().ok().filter(|value| !value.contains('\0'));
        let value =
            value.ok_or_else(|| invalid(format!("its {name} is not text; {ENCODE_SIGNS}")))?;
        parameters.insert(name, value.into_owned());
    }
    Ok(parameters)
}

fn number(given: &Parameters, name: &str) -> Result<Option<u16>> {
    let parsed = given.get(name).map(|text| text.parse()).transpose();
    parsed.map_err(|_| invalid(format!("its {name} must be a number up to 65535")))
}

fn tls_of(given: &Parameters, host: &str) -> Result<TlsConfig> {
    let authority = given.get("sslrootcert").map(String::as_str);
    let mode = match (given.get("sslmode").map(String::as_str), authority) {
        (Some("disable"), _) => SslMode::Disable,
        (Some("verify-full"), _) | (None, Some("system")) => SslMode::VerifyFull,
        (Some("verify-ca"), _) | (Some("require"), Some(_)) => SslMode::VerifyCa,
        (Some("require"), None) => SslMode::Require,
        (Some("prefer" | "allow") | None, _) => SslMode::Prefer,
        (Some(_), _) => {
            return Err(invalid(
                "sslmode must be disable, prefer, require, verify-ca or verify-full",
            ));
        }
    };
    if host.starts_with('/') {
        return Ok(TlsConfig::disabled());
    }

    // Naming the host lets a certificate be checked against an IP address too.
    let mut tls = TlsConfig::disabled().with_sni_hostname(host);
    tls.mode = mode;
    tls.ca_pem_path = authority.filter(|path| *path != "system").map(PathBuf::from);
    tls.client_cert_pem_path = given.get("sslcert").map(PathBuf::from);
    tls.client_key_pem_path = given.get("sslkey").map(PathBuf::from);
    Ok(tls)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(url: &str) -> Result<Address> {
        let variables = BTreeMap::from([("USER", "me"), ("PGPASSWORD", "set"), ("PGPORT", "7")]);
        Address::resolve(url, |name| variables.get(name).map(|value| value.to_string()))
    }

    #[test]
    fn the_environment_gives_what_the_url_leaves_out() {
        let cases = [
            ("postgres://u:p@h:1/d", "u@h:1/d", "p"),
            ("postgresql://", "me@localhost:7/me", "set"),
            ("postgres://u@/d?host=/run/pg", "u@/run/pg:7/d", "set"),
            ("postgres://u:a%2Fb@[::1]:1/d%20e", "u@::1:1/d e", "a/b"),
            ("postgres://u:p@ss:#@h/d", "u@h:7/d", "p@ss:#"),
            ("postgres://h/d?user=u&password=a+b", "u@h:7/d", "a+b"),
        ];
        for (url, expected, password) in cases {
            let address = resolve(url).unwrap();
            assert_eq!(format!("{address:?}"), expected);
            assert_eq!(address.password.as_deref(), Some(password), "{url}");
        }
    }

    #[test]
    fn no_refusal_quotes_the_password() {
        let urls = [
            "mysql://u:secret@h/d",
            "postgres://u:secret/secret@h/d",
            "postgres://u:secret?secret@h/d",
            "postgres://u:secret%ff@h/d",
            "postgres://u:secret@h:port/d",
            "postgres://u:secret@a,b/d",
            "postgres://h/d?password=secret&secret",
            "postgres://u:secret@h/d?sslmode=secret",
        ];
        for url in urls {
            let message = resolve(url).unwrap_err().to_string();
            assert!(!message.contains("secret"), "{message}");
        }
    }

    #[test]
    fn an_authority_is_checked_whenever_tls_is_required() {
        let cases = [
            ("", SslMode::Prefer),
            ("sslmode=require", SslMode::Require),
            ("sslmode=require&sslrootcert=ca.pem", SslMode::VerifyCa),
            ("sslrootcert=system", SslMode::VerifyFull),
            ("sslmode=require&host=/run/pg", SslMode::Disable),
        ];
        for (query, expected) in cases {
            assert_eq!(
                resolve(&format!("postgres://h?{query}")).unwrap().tls.mode,
                expected,
                "{query}"
            );
        }
    }
}
