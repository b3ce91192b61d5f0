//! The client of a Confluent-style schema registry.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use ureq::Agent;
use ureq::tls::{RootCerts, TlsConfig};
use url::{Position, Url};

use crate::client::Setback;
use crate::options::{InvalidOptions, invalid};

const REQUEST_TIME: Duration = Duration::from_secs(10);
/// The registry's own code for an id that it does not have. A bare 404 may come from anything in between.
const SCHEMA_NOT_FOUND: u32 = 40403;

pub struct Registry {
    agent: Agent,
    /// Without a login or a last slash.
    url: String,
    authorization: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    schema: Option<String>,
    #[serde(rename = "schemaType")]
    schema_type: Option<String>,
    references: Vec<serde::de::IgnoredAny>,
    error_code: u32,
}

impl Registry {
    pub fn new(url: &str, login: Option<&str>) -> Result<Self, InvalidOptions> {
        let is_usable = |url: &Url| {
            matches!(url.scheme(), "http" | "https") && !url[Position::BeforePath..].contains('@')
        };
        let url = Url::parse(url).ok().filter(is_usable).ok_or_else(|| {
            invalid("the schema registry must be an http or https URL, with any signs in its password percent-encoded")
        })?;

        let in_url = url.password().map(|password| format!("{}:{password}", url.username()));
        let in_url: Option<Vec<u8>> = in_url.map(|login| percent_decode_str(&login).collect());
        let login = in_url.or_else(|| login.map(Into::into));

        let config = Agent::config_builder()
            .http_status_as_error(false)
            .timeout_global(Some(REQUEST_TIME))
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build());
        Ok(Self {
            agent: config.build().into(),
            url: format!(
                "{}://{}",
                url.scheme(),
                url[Position::BeforeHost..Position::AfterPath].trim_end_matches('/')
            ),
            authorization: login.map(|login| format!("Basic {}", BASE64_STANDARD.encode(login))),
        })
    }

    /// The text of an Avro schema, or `None` if the registry says that it has no such id.
    pub fn schema(&self, id: u32) -> Result<Option<String>, Setback> {
        let said = |what: String| format!("the schema registry at {} {what}", self.url);
        let away = |error: ureq::Error| Setback::Away(said(format!("does not answer: {error}")));

        let mut request = self.agent.get(format!("{}/schemas/ids/{id}", self.url));
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let mut response = request.call().map_err(away)?;
        let body = response.body_mut().read_to_vec().map_err(away)?;
        let answer: Answer = serde_json::from_slice(&body).unwrap_or_default();

        let refusal = match (response.status().as_u16(), answer.schema, answer.schema_type) {
            (200, Some(_), Some(kind)) if kind != "AVRO" => {
                format!("has {kind} as its schema {id}, and only Avro can be read")
            }
            (200, Some(_), _) if !answer.references.is_empty() => {
                format!("has a schema {id} that refers to others, which cannot be read")
            }
            (200, Some(schema), _) => return Ok(Some(schema)),
            (404, ..) if answer.error_code == SCHEMA_NOT_FOUND => return Ok(None),
            (status @ (401 | 403), ..) => {
                format!("refuses the login (HTTP {status}); check basic.auth.user.info")
            }
            (status, ..) => {
                return Err(Setback::Away(said(format!("gives no schema {id} (HTTP {status})"))));
            }
        };
        Err(Setback::unreadable(said(refusal)))
    }
}
