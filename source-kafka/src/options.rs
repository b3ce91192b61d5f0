//! How to reach a topic.

use std::collections::BTreeMap;
use std::fmt;

/// A URL or a setting that cannot be used. It never quotes a secret.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct InvalidOptions {
    reason: String,
}

pub fn invalid(reason: impl Into<String>) -> InvalidOptions {
    InvalidOptions { reason: reason.into() }
}

/// The group, the registry and the client's settings. The methods check nothing, but for
/// [`settings`](Self::settings).
#[derive(Clone, Default)]
#[must_use]
pub struct KafkaOptions {
    pub(crate) settings: BTreeMap<String, String>,
    pub(crate) accepts_data_loss: bool,
}

impl KafkaOptions {
    /// Reads every partition, as JSON, with neither TLS nor a login.
    pub fn new() -> Self {
        Self::default()
    }

    /// Shares the partitions with the other processes of this consumer group, which must all write the
    /// same table. The table's positions are also committed to the group, only for lag monitors to read.
    pub fn group(self, name: impl Into<String>) -> Self {
        self.setting("group.id", name)
    }

    /// Takes the messages as Avro in Confluent's wire format, with their schemas at this URL. A login goes
    /// into the URL, or into the setting `basic.auth.user.info`.
    pub fn schema_registry(self, url: impl Into<String>) -> Self {
        self.setting("schema.registry.url", url)
    }

    /// Passes a setting on to librdkafka, such as `security.protocol`. It replaces an earlier one of that
    /// name. Those on which exactness depends are refused, such as `auto.offset.reset`.
    pub fn setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.insert(name.into(), value.into());
        self
    }

    /// Takes settings from the text of a file, with one `name=value` on each line. Lines that start with `#`
    /// are comments. Spaces around a name or a value do not count.
    ///
    /// # Errors
    /// If a line has no `=`.
    pub fn settings(mut self, text: &str) -> Result<Self, InvalidOptions> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for (line, number) in text.split(['\r', '\n']).map(str::trim).zip(1..) {
            if !line.is_empty() && !line.starts_with('#') {
                let setting = line.split_once('=').filter(|(name, _)| is_name(name.trim()));
                let (name, value) =
                    setting.ok_or_else(|| invalid(format!("line {number} is not NAME=VALUE")))?;
                self = self.setting(name.trim(), value.trim());
            }
        }
        Ok(self)
    }

    /// Goes on with a warning if the topic has lost messages that the table lacks, or has been made again.
    /// The partition is then read from its first message. By default the run stops.
    pub fn accept_data_loss(self, accepts: bool) -> Self {
        Self { accepts_data_loss: accepts, ..self }
    }
}

/// Whether it could name a setting or a topic. Anything else may hold a part of a secret, as in
/// `password: abc==`, and must not be quoted.
pub(crate) fn is_name(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

impl fmt::Debug for KafkaOptions {
    // The values are left out, because they may be secret.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaOptions")
            .field("settings", &self.settings.keys())
            .field("accept_data_loss", &self.accepts_data_loss)
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_comment_ends_at_any_kind_of_line_end() {
        for end in ["\n", "\r\n", "\r"] {
            let options = KafkaOptions::new().settings(&format!("# TLS{end}a=b{end}")).unwrap();
            assert_eq!(options.settings["a"], "b");
        }
    }

    #[test]
    fn a_file_of_settings_is_read_as_people_save_it() {
        let options =
            KafkaOptions::new().settings("\u{feff}# Login\r\n\r\n a = b=c \r\nd=\n").unwrap();
        assert_eq!(
            options.settings,
            BTreeMap::from([("a".into(), "b=c".into()), ("d".into(), "".into())])
        );

        let error = KafkaOptions::new().settings("a=b\nsecret").unwrap_err();
        assert_eq!(error.to_string(), "line 2 is not NAME=VALUE");
    }
}
