//! Converts Java key stores and trust stores to PEM for librdkafka.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use openssl::pkcs12::{ParsedPkcs12_2, Pkcs12};
use openssl::provider::Provider;
use regex::Regex;

use super::{Setting, files};
use crate::config::collect_all;

/// The location and password properties of each store.
pub const STORE_KEYS: [&str; 4] =
    ["ssl.truststore.location", "ssl.truststore.password", "ssl.keystore.location", "ssl.keystore.password"];

/// Magic numbers of JKS and JCEKS files.
const JAVA_MAGIC: [[u8; 4]; 2] = [[0xfe, 0xed, 0xfe, 0xed], [0xce; 4]];

enum Store {
    /// The path of the PEM file.
    Pem(String),
    Pkcs12 {
        certificates: String,
        key: Option<String>,
    },
}

/// Replaces the settings in [`STORE_KEYS`] with their librdkafka equivalents.
pub fn convert_stores(settings: &mut BTreeMap<String, Setting>) -> Option<()> {
    let [trust_store, trust_store_password, key_store, key_store_password] =
        STORE_KEYS.map(|name| settings.remove(name).filter(|setting| setting.value.as_deref() != Some("")));
    let trust_store = trust_store.map(|store| match read_store(&store, trust_store_password)? {
        Store::Pem(path) => Some(vec![store.derive_setting("ssl.ca.location", path)]),
        Store::Pkcs12 { certificates, .. } => Some(vec![store.derive_setting("ssl.ca.pem", certificates)]),
    });
    let key_store = key_store.map(|store| match read_store(&store, key_store_password)? {
        Store::Pem(path) => Some(vec![
            store.derive_setting("ssl.certificate.location", path.clone()),
            store.derive_setting("ssl.key.location", path),
        ]),
        Store::Pkcs12 { key: None, .. } => store.report_invalid("names a store that contains no private key"),
        Store::Pkcs12 { certificates, key: Some(key) } => Some(vec![
            store.derive_setting("ssl.certificate.pem", certificates),
            store.derive_setting("ssl.key.pem", key),
        ]),
    });
    let converted = collect_all(trust_store.into_iter().chain(key_store))?;
    settings.extend(converted.into_iter().flatten().map(|setting| (setting.name.clone(), setting)));
    Some(())
}

fn read_store(store: &Setting, password: Option<Setting>) -> Option<Store> {
    let path = store.resolve_path()?;
    let bytes =
        files::read_file(&path).map_or_else(|error| store.report_invalid(files::format_read_error(error)), Some)?;
    if JAVA_MAGIC.iter().any(|magic| bytes.starts_with(magic)) {
        let command = "keytool -importkeystore -srckeystore OLD.jks -destkeystore NEW.p12 -deststoretype PKCS12";
        return store.report_invalid_with_help(
            "names a JKS store, which only Java clients support",
            format!("convert it: {command}"),
        );
    }
    let Ok(archive) = Pkcs12::from_der(&bytes) else {
        let is_pem = memchr::memmem::find(&bytes, b"-----BEGIN ").is_some();
        return if is_pem {
            Some(Store::Pem(path))
        } else {
            store.report_invalid("names a file that is neither PEM nor PKCS#12")
        };
    };
    let password = password.map_or(Some(String::new()), |setting| setting.value)?;
    let Some(contents) = decrypt_pkcs12(&archive, &password) else {
        let name = store.name.replace("location", "password");
        return store.report_invalid_with_help("names a store that cannot be decrypted", format!("check `{name}`"));
    };
    let certificates = contents.cert.into_iter().chain(contents.ca.into_iter().flatten());
    let certificates: Vec<u8> = certificates.filter_map(|certificate| certificate.to_pem().ok()).flatten().collect();
    if certificates.is_empty() {
        return store.report_invalid("names a store that contains no certificate");
    }
    let pem_to_string = |pem: Vec<u8>| String::from_utf8_lossy(&pem).into_owned();
    let key = contents.pkey.and_then(|key| key.private_key_to_pem_pkcs8().ok()).map(pem_to_string);
    Some(Store::Pkcs12 { certificates: pem_to_string(certificates), key })
}

fn decrypt_pkcs12(archive: &Pkcs12, password: &str) -> Option<ParsedPkcs12_2> {
    static LEGACY: LazyLock<Option<Provider>> = LazyLock::new(|| Provider::try_load(None, "legacy", true).ok());
    // The openssl crate panics on a password with a NUL byte.
    if password.contains('\0') {
        return None;
    }
    // Java 8 and OpenSSL 1 encrypt stores with RC2, which requires the legacy provider.
    archive.parse2(password).ok().or_else(|| LEGACY.as_ref().and_then(|_| archive.parse2(password).ok()))
}

/// Restores the line breaks in PEM `text`, which OpenSSL requires and Java does not.
pub fn normalize_pem(text: &str) -> Option<String> {
    let block = Regex::new(r"-----BEGIN ([A-Z0-9 ]+)-----([A-Za-z0-9+/=\s]+)-----END").expect("the PEM regex is valid");
    let mut pem = String::new();
    for (_, [label, body]) in block.captures_iter(text).map(|captures| captures.extract()) {
        let body: Vec<char> = body.chars().filter(|c| !c.is_whitespace()).collect();
        let lines: Vec<String> = body.chunks(64).map(|line| line.iter().collect()).collect();
        pem += &format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"));
    }
    (!pem.is_empty()).then_some(pem)
}
