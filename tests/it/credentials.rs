//! Parsing of Kafka credential files, tested without a broker.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use url::Url;

use crate::support::auth_server::MockAuthServer;
use crate::support::endpoint::{Endpoint, Reply};
use crate::support::*;

const PROPERTIES_FILE: &str = "properties_file = 'login'";
const CREDENTIALS_FILE: &str = "credentials_file = 'login'";
const SASL_PLAINTEXT: &str = "security.protocol=SASL_PLAINTEXT\n";
const PLAIN_JAAS_CONFIG: &str = "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required";

/// Creates a pipeline with `settings` in `[kafka]`, and writes `credentials` to the file `login`.
fn create_pipeline(kafka: &MockAuthServer, settings: &str, credentials: impl AsRef<[u8]>) -> TestDirectory {
    let source = "[source]\ntype = 'kafka'\ntopics = ['in']\n";
    let directory = TestDirectory::new(&format!(
        "[kafka]\nbootstrap.servers = '{}'\n{settings}\n{source}{TO_STDOUT}",
        kafka.address
    ));
    directory.write_file("login", credentials);
    directory
}

/// Returns the first SASL message that the broker receives.
#[track_caller]
fn capture_sasl_message(settings: &str, credentials: impl AsRef<[u8]>) -> String {
    let kafka = MockAuthServer::start_kafka();
    create_pipeline(&kafka, settings, credentials)
        .run_command("check p.toml --connect")
        .assert_exit_code(1)
        .assert_stderr_contains("rejected authentication");
    kafka.get_last_credentials()
}

#[track_caller]
fn check_invalid_config(settings: &str, credentials: impl AsRef<[u8]>) -> ProcessOutput {
    create_pipeline(&MockAuthServer::start_kafka(), settings, credentials)
        .run_command("check p.toml")
        .assert_exit_code(2)
}

#[test]
fn properties_file_parses_in_every_encoding_and_line_ending() {
    let text = format!(
        "# From C:\\users\\me\n! and a remark\n\n  security.protocol : sasl_plaintext  \nsasl.mechanism PLAIN\n\
         key.serializer=org.apache.kafka.common.serialization.StringSerializer\nclient.dns.lookup=use_all_dns_ips\n\
         schema.registry.url=https://{{{{ SR_ENDPOINT }}}}\nssl.truststore.location=\n\
         {PLAIN_JAAS_CONFIG} \\ \n\tusername=\"alice\" \\\n    password=\"sé\\u20ac\";"
    );
    let utf16_bytes = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [
        text.clone().into_bytes(),
        format!("{text}\\").into_bytes(),
        format!("\u{feff}{text}\n").replace('\n', "\r\n").into_bytes(),
        encoding_rs::WINDOWS_1252.encode(&text).0.into_owned(),
        utf16_bytes,
    ] {
        assert_eq!(capture_sasl_message(PROPERTIES_FILE, bytes), "\0alice\0sé€");
    }
}

#[test]
fn password_is_unescaped_for_properties_and_jaas_syntax() {
    for (escaped, expected) in [
        (r#"password="a b;c=d#e//f";"#, "a b;c=d#e//f"),
        (r#"password='a"b' ;"#, "a\"b"),
        (r#"password = "a\\"b\\\\c";"#, "a\"b\\c"),
        (r#"/* password="old" */ password="${HOME}""#, "${HOME}"),
        ("password=Ab+/9==;", "Ab+/9=="),
    ] {
        assert_eq!(
            capture_sasl_message(PROPERTIES_FILE, format!("{SASL_PLAINTEXT}{PLAIN_JAAS_CONFIG} username=u {escaped}")),
            format!("\0u\0{expected}")
        );
    }
}

#[test]
fn table_overrides_credentials_file_which_overrides_properties_file() {
    let (kafka, files) = (MockAuthServer::start_kafka(), format!("{PROPERTIES_FILE}\ncredentials_file = 'json'\n"));
    for (table_settings, expected) in
        [("", "\0java\0json"), ("sasl.password = 'table'", "\0java\0table"), ("sasl.password = ''", "\0java\0json")]
    {
        let properties =
            format!("{SASL_PLAINTEXT}sasl.mechanism=PLAIN\n{PLAIN_JAAS_CONFIG} username=java password=java;");
        let directory = create_pipeline(&kafka, &format!("{files}{table_settings}"), properties);
        directory
            .write_file("json", r#"{"sasl": {"password": "json"}}"#)
            .run_command("check p.toml --connect")
            .assert_exit_code(1);
        assert_eq!(kafka.get_last_credentials(), expected);
    }
}

#[test]
fn credentials_file_defaults_to_scram_and_rejects_implicit_plaintext_password() {
    let build_json = |extra_fields: &str| {
        format!("\u{feff}{{\"sasl\": {{\"username\": \"u\", \"password\": \"p\"{extra_fields}}}}}\r\n")
    };
    assert!(capture_sasl_message(CREDENTIALS_FILE, build_json("")).starts_with("n,,n=u,r="));
    check_invalid_config(CREDENTIALS_FILE, build_json(r#", "mechanism": "PLAIN""#))
        .assert_stderr_contains("would authenticate without TLS");
}

#[test]
fn rejects_unsupported_java_properties_with_line_number() {
    for (line, message) in [
        ("sasl.mechansim=PLAIN", "did you mean `sasl.mechanism`"),
        ("interceptor.classes=a.B", "is only for Java clients"),
        ("sasl.login.callback.handler.class=com.example.Own", "names an unsupported Java class"),
        ("sasl.jaas.config=com.example.OwnLoginModule required;", "an unsupported login module"),
        ("sasl.jaas.config=a.PlainLoginModule username=u;", "is missing `required`"),
        ("sasl.jaas.config=a.PlainLoginModule required password=\"p;", "an unterminated quoted string"),
        ("sasl.jaas.config=a.PlainLoginModule required user=u;", "accepts username, password"),
        ("sasl.jaas.config=a.IAMLoginModule required awsProfileName=p;", "AWS_PROFILE"),
        ("ssl.truststore.location=missing.p12", "cannot be read"),
        ("ssl.truststore.location=p.toml", "neither PEM nor PKCS#12"),
        ("ssl.truststore.location=C:\\users\\trust.p12", "write a backslash as"),
        ("ssl.cipher.suites=TLS_AES_128_GCM_SHA256", "Java cipher suite names"),
        ("acks=1", "at-most-once"),
    ] {
        check_invalid_config(PROPERTIES_FILE, format!("# remark\r\n\r\n{line}\r\n"))
            .assert_stderr_contains("p.toml:3: ")
            .assert_stderr_contains("line 3")
            .assert_stderr_contains(message);
    }
    check_invalid_config("ssl.truststore.location = 'login'", b"\xfe\xed\xfe\xed\0\0\0\x02")
        .assert_stderr_contains("JKS")
        .assert_stderr_contains("keytool");
    check_invalid_config("buffer.memory = 1", "").assert_stderr_contains("has no effect in wasmweir");
}

#[test]
fn rejects_malformed_credentials_file() {
    for (text, message) in [
        ("", "is not JSON"),
        ("[]", "must contain a JSON object"),
        (r#"{"sasl": "u"}"#, "`sasl` must be an object"),
        (r#"{"sasl": {"user": "u"}}"#, "`sasl.user` is not a known key"),
        (r#"{"sasl": {"password": 1}}"#, "`sasl.password` must be a string"),
        (r#"{"sasl": {"username": "u"}}"#, "needs `sasl.password`"),
        (r#"{"ssl": {"ca_location": "missing.pem"}}"#, "cannot be read"),
        (r#"{"security_protocol": "tls"}"#, "must be one of plaintext, ssl"),
    ] {
        check_invalid_config(CREDENTIALS_FILE, text).assert_stderr_contains(message);
    }
}

#[test]
fn rejects_unused_or_incomplete_settings() {
    for (settings, message) in [
        ("security.protocol = 'ssl'\nsasl.password = 'p'", "leaves `sasl.password` unused"),
        ("security.protocol = 'plaintext'\nssl.ca.location = 'login'", "leaves `ssl.ca.location` unused"),
        ("sasl.username = 'u'\nsasl.password = 'p'", "needs `sasl.mechanism`"),
        ("sasl.mechanism = 'OAUTHBEARER'", "needs `sasl.oauthbearer.method`"),
        ("sasl.oauthbearer.method = 'oidc'", "needs `sasl.oauthbearer.token.endpoint.url`"),
        ("sasl.oauthbearer.method = 'aws_msk_iam'\nsasl.oauthbearer.aws.region = 'a/b'", "needs a region"),
    ] {
        check_invalid_config(settings, "").assert_stderr_contains(message);
    }
}

#[cfg(not(feature = "kerberos"))]
#[test]
fn build_without_kerberos_names_the_required_feature() {
    check_invalid_config("sasl.mechanism = 'GSSAPI'", "")
        .assert_stderr_contains("Kerberos")
        .assert_stderr_contains("--features kerberos");
    check_invalid_config(PROPERTIES_FILE, "sasl.jaas.config=a.Krb5LoginModule required useTicketCache=true;")
        .assert_stderr_contains("--features kerberos");
}

#[cfg(feature = "bundled-openssl")]
#[test]
fn build_with_bundled_openssl_rejects_a_tpm_key() {
    let key = "-----BEGIN TSS2 PRIVATE KEY-----\nAAAA\n-----END TSS2 PRIVATE KEY-----\n";
    check_invalid_config("ssl.key.location = 'login'", key)
        .assert_stderr_contains("a TPM key")
        .assert_stderr_contains("--no-default-features");
}

#[test]
fn sends_oidc_token_and_extensions_to_the_broker() {
    let issuer =
        Endpoint::start(|_| Reply::from_status(200).with_body(r#"{"access_token": "opaque", "expires_in": 600}"#));
    let credentials = format!(
        "{SASL_PLAINTEXT}sasl.oauthbearer.token.endpoint.url={}/token\n\
         sasl.jaas.config=a.OAuthBearerLoginModule required clientId=id clientSecret=s scope='a b' extension_pool=p1;",
        issuer.get_url()
    );
    assert_eq!(capture_sasl_message(PROPERTIES_FILE, credentials), "n,,\x01auth=Bearer opaque\x01pool=p1\x01\x01");
    let request = issuer.get_requests().remove(0);
    assert_eq!(request.get_body_text(), "grant_type=client_credentials&scope=a+b");
    assert_eq!(request.get_header("authorization"), Some("Basic aWQ6cw=="));
}

/// Decodes an MSK token into the components of its presigned URL, except the unsigned `User-Agent`.
fn decode_signed_components(token: &str) -> BTreeMap<String, String> {
    let url = Url::parse(std::str::from_utf8(&URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap()).unwrap();
    let query = url.query_pairs().into_owned().filter(|pair| pair.0 != "User-Agent");
    query.chain([("address".to_owned(), url[..url::Position::AfterPath].to_owned())]).collect()
}

#[test]
#[ignore = "needs AWS's signer in PEERS_PYTHON"]
fn msk_token_matches_the_reference_signer() {
    let properties = "sasl.mechanism=AWS_MSK_IAM\n\
        sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required;\n\
        sasl.client.callback.handler.class=software.amazon.msk.auth.iam.IAMClientCallbackHandler";
    let kafka = MockAuthServer::start_kafka();
    let directory = create_pipeline(&kafka, PROPERTIES_FILE, format!("{SASL_PLAINTEXT}{properties}"));
    for session in [None, Some(("AWS_SESSION_TOKEN", "session+/="))] {
        let mut command = directory.create_command("check p.toml --connect");
        command.env("AWS_REGION", "eu-west-1").envs(session);
        Process::start(command).wait().assert_exit_code(1).assert_stderr_contains("is allowed `kafka-cluster:Connect`");
        let actual = decode_signed_components(
            kafka.get_last_credentials().split_once("Bearer ").unwrap().1.trim_end_matches('\x01'),
        );

        let mut reference = create_peer_command("msk_token.py");
        reference.args(["eu-west-1", actual["X-Amz-Date"].as_str()]).envs(session);
        assert_eq!(actual, decode_signed_components(Process::start(reference).wait().assert_success().stdout.trim()));
    }
}
