//! The caller's URL and options, checked and sorted by whom they are for.

use std::collections::BTreeMap;

use rdkafka::ClientConfig;

use crate::options::{InvalidOptions, KafkaOptions, invalid, is_name};

/// Exactness depends on these.
const FIXED: [(&str, &str); 8] = [
    ("isolation.level", "read_committed"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    // A position that the topic no longer has is a loss, and must not be mended in silence.
    ("auto.offset.reset", "error"),
    ("enable.partition.eof", "true"),
    ("allow.auto.create.topics", "false"),
    // Each rebalance takes all partitions away, so that a pass never changes its own.
    ("group.protocol", "classic"),
    ("partition.assignment.strategy", "range,roundrobin"),
];

const DEFAULTS: [(&str, &str); 9] = [
    ("client.id", "freshlake"),
    ("check.crcs", "true"),
    ("enable.metrics.push", "false"),
    // What is fetched ahead. The client's own pause of a second when that is full would starve the run.
    ("queued.max.messages.kbytes", "16384"),
    ("fetch.max.bytes", "16777216"),
    ("fetch.queue.backoff.ms", "5"),
    // Other requests to a broker wait behind a fetch.
    ("fetch.wait.max.ms", "100"),
    ("reconnect.backoff.max.ms", "2000"),
    // How soon a group notices new partitions.
    ("topic.metadata.refresh.interval.ms", "5000"),
];

/// The client needs a group's name even to be given partitions by hand. It never joins this one.
const NO_GROUP: &str = "freshlake";

/// A setting whose name has one of these is secret.
const SECRET_WORDS: [&str; 6] =
    ["password", "secret", "key.pem", "jaas", "user.info", "oauthbearer.config"];

pub struct Settings {
    pub topic: String,
    pub has_group: bool,
    pub accepts_data_loss: bool,
    pub client: ClientConfig,
    pub registry_url: Option<String>,
    /// As `user:password`.
    pub registry_login: Option<String>,
    pub secrets: Secrets,
}

#[derive(Clone)]
pub struct Secrets {
    values: Vec<String>,
}

impl Secrets {
    fn of(settings: &BTreeMap<String, String>) -> Self {
        let is_secret = |name: &str| SECRET_WORDS.iter().any(|word| name.contains(word));
        let secrets = settings.iter().filter(|(name, value)| is_secret(name) && !value.is_empty());
        Self { values: secrets.map(|(_, value)| value.clone()).collect() }
    }

    /// Words of the client or a broker, which may quote what they were given.
    pub fn hide_in(&self, text: &str) -> String {
        self.values
            .iter()
            .fold(text.into(), |text: String, secret| text.replace(secret, "[secret]"))
    }
}

impl Settings {
    pub fn new(url: &str, options: KafkaOptions) -> Result<Self, InvalidOptions> {
        let (brokers, topic) = parse_url(url)?;
        let mut given = options.settings;
        if !given.keys().all(|name| is_name(name)) {
            return Err(invalid(
                "a Kafka setting must be NAME=VALUE, and its name has only letters, digits, `.`, `_` and `-`",
            ));
        }
        if given.get("group.id").is_some_and(String::is_empty) {
            return Err(invalid("the group's name is empty"));
        }
        let secrets = Secrets::of(&given);
        // The client's other name for the brokers, which come from the URL.
        given.remove("metadata.broker.list");

        // A file that also serves Confluent's clients has these for the registry.
        let registry_url = given.remove("schema.registry.url");
        let registry_login = given.remove("basic.auth.user.info");
        given.remove("basic.auth.credentials.source");

        let mut client = ClientConfig::new();
        client.set("group.id", NO_GROUP);
        for (name, value) in DEFAULTS {
            client.set(name, value);
        }
        for (name, value) in &given {
            client.set(name, value);
        }
        for (name, value) in FIXED {
            // The client also takes a topic's settings under this prefix.
            let spellings = [given.get(name), given.get(&format!("topic.{name}"))];
            if spellings.into_iter().flatten().any(|other| other != value) {
                return Err(invalid(format!(
                    "the Kafka setting {name} must be {value} for rows to go in exactly once; leave it out"
                )));
            }
            client.set(name, value);
        }
        client.set("bootstrap.servers", brokers);

        Ok(Self {
            topic: topic.into(),
            has_group: given.contains_key("group.id"),
            accepts_data_loss: options.accepts_data_loss,
            client,
            registry_url,
            registry_login,
            secrets,
        })
    }
}

/// The brokers and the topic. A message quotes no part of the URL, in case it has a login.
fn parse_url(url: &str) -> Result<(&str, &str), InvalidOptions> {
    if url.contains('@') {
        return Err(invalid(
            "a Kafka URL takes no login; give the settings sasl.username and sasl.password",
        ));
    }
    match url.strip_prefix("kafka://").and_then(|rest| rest.split_once('/')) {
        Some((brokers, topic)) if !brokers.is_empty() && !topic.is_empty() && is_name(topic) => {
            Ok((brokers, topic))
        }
        _ => Err(invalid(
            "a Kafka URL must look like kafka://HOST:PORT/TOPIC, where the topic has letters, digits, `.`, `_` and `-`",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_has_brokers_and_one_topic() {
        assert_eq!(
            parse_url("kafka://a:1,b:2/shop.orders-1").unwrap(),
            ("a:1,b:2", "shop.orders-1")
        );
        for url in
            ["kafka://a:1", "kafka:///t", "kafka://a/", "kafka://a/^t.*", "kafka://u:secret@a/t"]
        {
            assert!(!parse_url(url).unwrap_err().to_string().contains("secret"), "{url}");
        }
    }

    #[test]
    fn a_fixed_setting_is_kept_under_either_of_its_names() {
        for name in ["auto.offset.reset", "topic.auto.offset.reset"] {
            let options = KafkaOptions::new().setting(name, "latest");
            assert!(Settings::new("kafka://a/t", options).is_err(), "{name}");
        }
    }

    #[test]
    fn secrets_are_hidden() {
        let options =
            KafkaOptions::new().setting("sasl.password", "hush").setting("sasl.username", "me");
        let secrets = Settings::new("kafka://a/t", options).unwrap().secrets;
        assert_eq!(secrets.hide_in("me with hush"), "me with [secret]");
    }
}
