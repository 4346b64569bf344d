//! Translates Java client properties to their librdkafka equivalents.

use super::{MECHANISM, METHOD, Setting, is_security_property, jaas, msk, stores};
use crate::kafka::catalog::get_canonical_name;

const RENAMED_KEYS: [(&str, &str); 2] =
    [("fetch.max.wait.ms", "fetch.wait.max.ms"), ("max.request.size", "message.max.bytes")];

/// Properties with inline PEM, which a properties file joins into one line.
const INLINE_PEM_KEYS: [(&str, &str); 3] = [
    ("ssl.truststore.certificates", "ssl.ca.pem"),
    ("ssl.keystore.certificate.chain", "ssl.certificate.pem"),
    ("ssl.keystore.key", "ssl.key.pem"),
];

const ASSIGNORS: [(&str, &str); 3] = [
    ("org.apache.kafka.clients.consumer.CooperativeStickyAssignor", "cooperative-sticky"),
    ("org.apache.kafka.clients.consumer.RangeAssignor", "range"),
    ("org.apache.kafka.clients.consumer.RoundRobinAssignor", "roundrobin"),
];

/// Properties that require Java code, each with a help text that gives the alternative.
const UNSUPPORTED_KEYS: [(&str, &str); 7] = [
    ("config.providers", "set the properties that use a provider in the `kafka` table, with ${NAME} or ${file:path}"),
    ("interceptor.classes", "remove it, and implement its record processing in a [[step]]"),
    ("partitioner.class", "set `partitioner`, or `partition` in the sink"),
    ("partitioner.ignore.keys", "set `partitioner = \"random\"`"),
    ("sasl.login.class", "set `sasl.mechanism` and its credentials"),
    ("security.providers", "set `ssl.providers`"),
    ("ssl.engine.factory.class", "set `ssl.ca.location`, `ssl.certificate.location` and `ssl.key.location`"),
];

/// Properties that only tune a Java client or its serializers. An entry that ends with a dot is a prefix.
const IGNORED_KEYS: &str = "auto.include.jmx.reporter auto.register.schemas avro. basic.auth. bearer.auth. \
    buffer.memory client.dns.lookup default.api.timeout.ms exclude.internal.topics json. key.deserializer \
    key.serializer key.subject. latest. max.block.ms max.poll.records metadata.max.idle.ms metric.reporters metrics. \
    normalize.schemas partitioner.adaptive. partitioner.availability. receive.buffer.bytes sasl.kerberos.ticket. \
    sasl.login. sasl.oauthbearer.header.urlencode sasl.oauthbearer.scope.claim.name schema. send.buffer.bytes \
    socket.connection.setup.timeout.max.ms specific. ssl.enabled.protocols ssl.keymanager. ssl.protocol ssl.provider \
    ssl.secure.random. ssl.trustmanager. use.latest. use.schema.id value.deserializer value.serializer value.subject.";

/// Returns the librdkafka settings equivalent to `setting`. Key store and trust store settings are unchanged.
pub fn translate_setting(setting: Setting) -> Option<Vec<Setting>> {
    let name = setting.name.as_str();
    let Some(value) = setting.value.as_deref() else {
        // The property still counts as set, so that it is not also reported as missing.
        return (get_canonical_name(name).is_some() || stores::STORE_KEYS.contains(&name))
            .then(|| vec![setting.clone()]);
    };
    let find_in_table =
        |table: &[(&str, &'static str)]| table.iter().find(|entry| entry.0 == name).map(|entry| entry.1);
    let matches_name = |pattern: &str| if pattern.ends_with('.') { name.starts_with(pattern) } else { name == pattern };
    if let Some(help) = find_in_table(&UNSUPPORTED_KEYS).filter(|_| !value.is_empty()) {
        return setting.report_invalid_with_help("is only for Java clients", help);
    }
    if let Some(native_name) = find_in_table(&INLINE_PEM_KEYS).filter(|_| !value.is_empty()) {
        return Some(vec![setting.derive_setting(
            native_name,
            stores::normalize_pem(value).or_else(|| setting.report_invalid("must be PEM text"))?,
        )]);
    }
    let name = find_in_table(&RENAMED_KEYS).unwrap_or(name);
    Some(match get_canonical_name(name).unwrap_or(name) {
        "ssl.endpoint.identification.algorithm" if value.is_empty() && setting.is_in_file() => {
            vec![setting.derive_setting(name, "none")]
        }
        // Java expects the executable's path, whereas librdkafka expects the whole command.
        "sasl.kerberos.kinit.cmd" if setting.is_in_file() && value.ends_with("kinit") => Vec::new(),
        // The store type is detected from the file's contents.
        "ssl.keystore.type" | "ssl.truststore.type" => Vec::new(),
        _ if value.is_empty() && setting.is_in_file() && get_canonical_name(name).is_some() => Vec::new(),
        // An empty value, as from `${NAME:-}`, omits the setting and overrides nothing.
        _ if value.is_empty() && (is_security_property(name) || find_in_table(&UNSUPPORTED_KEYS).is_some()) => {
            Vec::new()
        }
        "sasl.jaas.config" => jaas::translate_jaas_config(&setting, value)?,
        MECHANISM if value.eq_ignore_ascii_case(msk::NAME) => {
            vec![setting.derive_setting(MECHANISM, "OAUTHBEARER"), setting.derive_implied_setting(METHOD, msk::NAME)]
        }
        "sasl.client.callback.handler.class" | "sasl.login.callback.handler.class" => match value.rsplit('.').next() {
            _ if value.starts_with("software.amazon.msk.auth.iam.") => {
                vec![setting.derive_implied_setting(METHOD, msk::NAME)]
            }
            Some("OAuthBearerLoginCallbackHandler" | "JaasClientOauthLoginCallbackHandler") => Vec::new(),
            _ => setting.report_invalid_with_help(
                "names an unsupported Java class",
                format!("set `{METHOD}` to \"oidc\" or \"{}\"", msk::NAME),
            )?,
        },
        "partition.assignment.strategy" => {
            let value =
                ASSIGNORS.iter().fold(value.to_owned(), |value, (class, strategy)| value.replace(class, strategy));
            vec![setting.derive_setting(name, value)]
        }
        "ssl.cipher.suites" if value.starts_with("TLS_") => setting.report_invalid_with_help(
            "uses Java cipher suite names",
            "use the names from `openssl ciphers`, or remove it",
        )?,
        _ if !IGNORED_KEYS.split(' ').any(matches_name) => vec![setting.derive_setting(name, value)],
        _ if setting.is_in_file() => Vec::new(),
        _ if get_canonical_name(name).is_some() => vec![setting.clone()],
        // A file may be shared with Java clients, but a property in the `kafka` table is expected to take effect.
        _ => {
            setting.report_invalid_with_help("is only for Java clients, and has no effect in wasmweir", "remove it")?
        }
    })
}
