//! Every authentication method, against the listeners of `dev/secured`. Checks share a broker, as it starts slowly.

mod rotation;

use std::path::PathBuf;
use std::process::Command;

use super::{EXACTLY_ONCE, GROUP, READ_IN, VALUE_ONLY, WRITE_OUT};
use crate::support::kafka::DedicatedCluster;
use crate::support::*;

/// Listener ports, as offsets from the broker's base port.
const PLAINTEXT: u16 = 0;
const TLS: u16 = 2;
const MUTUAL_TLS: u16 = 3;
const SASL: u16 = 4;
const SASL_TLS: u16 = 5;
const ISSUER: u16 = 6;
const TPM: u16 = 8;

const CA: &str = "ssl.ca.location = 'pki/ca.pem'\n";
const ALICE: &str = "sasl.username = 'alice'\nsasl.password = 'alice-secret'\n";

struct Broker {
    cluster: DedicatedCluster,
    port: u16,
    pki_directory: PathBuf,
}

impl Broker {
    /// Starts a broker with the numbers 0 to 2 in `@in`.
    fn start(port: u16) -> Broker {
        let (cluster, pki_directory) = DedicatedCluster::start_secured(port);
        cluster.kafka.create_topic("in", 1, &[]).send_numbers("in", 1, 0..3);
        Broker { cluster, port, pki_directory }
    }

    /// Creates a pipeline that connects to `listener`, with the files of `dev/secured` linked as `pki`.
    fn create_pipeline(&self, listener: u16, rest: &str) -> TestDirectory {
        let mut kafka = self.cluster.kafka.clone();
        kafka.servers = format!("127.0.0.1:{}", self.port + listener);
        let directory = kafka.create_pipeline(VALUE_ONLY, rest);
        std::os::unix::fs::symlink(&self.pki_directory, directory.get_path("pki")).unwrap();
        directory
    }

    fn create_reader(&self, listener: u16, auth_settings: &str) -> TestDirectory {
        self.create_pipeline(listener, &format!("{auth_settings}\n{READ_IN}{TO_STDOUT}"))
    }

    /// Creates a reader whose authentication settings are in one file, which the config key `key` names.
    fn create_reader_with_file(&self, listener: u16, key: &str, contents: &str) -> TestDirectory {
        let directory = self.create_reader(listener, &format!("{key} = 'login'"));
        directory.write_file("login", contents);
        directory
    }

    fn format_oidc_settings(&self, client: &str) -> String {
        format!(
            "{CA}https.ca.location = 'pki/ca.pem'\n\
             sasl.oauthbearer.token.endpoint.url = 'https://127.0.0.1:{}/token'\n\
             sasl.oauthbearer.client.id = '{client}'\nsasl.oauthbearer.client.secret = 'issuer-secret+/='\n",
            self.port + ISSUER
        )
    }

    fn create_command(&self, directory: &TestDirectory, arguments: &str) -> Command {
        let mut command = directory.create_command(arguments);
        command
            .env("KRB5_CONFIG", self.pki_directory.join("krb5.conf"))
            .env("KRB5CCNAME", directory.get_path("tickets"));
        command.env("TPM2OPENSSL_TCTI", format!("swtpm:host=127.0.0.1,port={}", self.port + TPM));
        command
    }

    #[track_caller]
    fn assert_accepts(&self, reader: &TestDirectory) {
        let output = Process::start(self.create_command(reader, "run p.toml --drain")).wait().assert_success();
        assert_eq!(output.stdout, "0\n1\n2\n", "{}", output.stderr);
    }

    /// Asserts that `check --connect` and `run` fail with `expected_error`. `run` retries during an outage, but here it
    /// must exit with a one-line error.
    #[track_caller]
    fn assert_rejects(&self, directory: &TestDirectory, expected_error: &str) {
        let process = Process::start(self.create_command(directory, "run p.toml"));
        Process::start(self.create_command(directory, "check p.toml --connect"))
            .wait()
            .assert_exit_code(1)
            .assert_stderr_contains(expected_error);
        let output = process.wait().assert_exit_code(1).assert_stderr_contains(expected_error);
        assert!(output.stderr.lines().count() == 1 && !output.stderr.contains("-secret"), "{}", output.stderr);
    }
}

#[test]
#[ignore = "needs Java, a KDC and swtpm"]
fn secured_listeners_accept_valid_credentials_and_report_invalid_ones() {
    let broker = &Broker::start(19_600);
    // This check runs before the concurrent ones, because a broker's first handshakes are slow.
    check_certificate_settings_enable_tls(broker);
    let checks: [fn(&Broker); 9] = [
        check_only_system_roots_are_trusted,
        check_password_mechanisms,
        check_group_and_transactions_with_sasl,
        check_oidc_token_sharing_and_refresh,
        check_java_properties_file,
        check_credentials_file,
        check_certificate_errors,
        check_credential_errors,
        check_protocol_mismatch_errors,
    ];
    std::thread::scope(|scope| {
        for check in checks {
            scope.spawn(move || check(broker));
        }
    });
    rotation::check_password_rotation(broker);
}

fn check_certificate_settings_enable_tls(broker: &Broker) {
    broker.assert_accepts(&broker.create_reader(TLS, CA));
    let client_certificate = format!("{CA}ssl.certificate.location = 'pki/client.pem'\n");
    broker.assert_accepts(
        &broker.create_reader(MUTUAL_TLS, &format!("{client_certificate}ssl.key.location = 'pki/client.key'")),
    );
    let encrypted = "ssl.key.location = 'pki/client-locked.key'\nssl.key.password = 'store-secret'";
    broker.assert_accepts(&broker.create_reader(MUTUAL_TLS, &format!("{client_certificate}{encrypted}")));
}

fn check_only_system_roots_are_trusted(broker: &Broker) {
    let reader = broker.create_reader(TLS, "security.protocol = 'ssl'");
    broker.assert_rejects(&reader, "has a certificate that cannot be verified");
    let mut command = reader.create_command("check p.toml --connect");
    command.env("SSL_CERT_FILE", reader.get_path("pki/ca.pem"));
    Process::start(command).wait().assert_success().assert_stderr_contains("has 1 partitions to read");
}

fn check_password_mechanisms(broker: &Broker) {
    for mechanism in ["PLAIN", "scram-sha-256", "SCRAM-SHA-512"] {
        broker.assert_accepts(&broker.create_reader(SASL_TLS, &format!("{CA}{ALICE}sasl.mechanism = '{mechanism}'")));
    }
    let auth_settings = format!("{ALICE}sasl.mechanism = 'PLAIN'\nsecurity.protocol = 'SASL_PLAINTEXT'");
    broker.assert_accepts(&broker.create_reader(SASL, &auth_settings));
}

fn check_group_and_transactions_with_sasl(broker: &Broker) {
    let auth_settings = format!("{CA}{ALICE}sasl.mechanism = 'SCRAM-SHA-512'\n");
    let rest = format!("{auth_settings}{GROUP}{READ_IN}{WRITE_OUT}create_topic = true\npartitions = 1\n{EXACTLY_ONCE}");
    let directory = broker.create_pipeline(SASL_TLS, &rest);
    directory.run_command("check p.toml --connect").assert_success().assert_stderr_contains("will be created");
    directory.run_command("run p.toml --drain").assert_success();
    assert_eq!(broker.cluster.kafka.read_numbers("out"), [0, 1, 2]);
}

fn check_oidc_token_sharing_and_refresh(broker: &Broker) {
    let kafka = &broker.cluster.kafka;
    let count_issued_tokens = |directory: &TestDirectory, client: &str| {
        directory.read_file("pki/issued").matches(&format!("{client} ")).count()
    };
    let reader = broker.create_reader(SASL_TLS, &broker.format_oidc_settings("lasting"));
    broker.assert_accepts(&reader);
    assert_eq!(count_issued_tokens(&reader, "lasting"), 1);

    kafka.create_topic("late", 1, &[]).create_topic("copy", 1, &[]);
    let route = "[source]\ntype = 'kafka'\ntopics = ['@late']\n[sink.out]\ntype = 'kafka'\ntopic = '@copy'\n";
    let directory =
        broker.create_pipeline(SASL_TLS, &format!("{}{route}{ADMIN}", broker.format_oidc_settings("brief")));
    let process = directory.spawn_process("run p.toml");
    kafka.send_numbers("late", 1, 0..1);
    process.wait_for_counter("emitted", 1);
    // A token is refreshed at half of its lifetime, so the current one has expired after 3 more are issued.
    let issued_count = count_issued_tokens(&directory, "brief");
    wait_until("the tokens to expire", || count_issued_tokens(&directory, "brief") >= issued_count + 3);
    kafka.send_numbers("late", 1, 1..2);
    process.wait_for_counter("emitted", 2);
    process.stop().assert_success();
    assert_eq!(kafka.read_numbers("copy"), [0, 1]);
}

fn check_java_properties_file(broker: &Broker) {
    let assert_accepts = |listener, text: &str| {
        broker.assert_accepts(&broker.create_reader_with_file(listener, "properties_file", text))
    };
    let read_pem =
        |name: &str| std::fs::read_to_string(broker.pki_directory.join(name)).unwrap().trim().replace('\n', " \\\n  ");
    let trust = "ssl.truststore.location=pki/trust.p12\nssl.truststore.password=store-secret\n";
    let scram = "security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\n\
        sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\n  \
        username=\"alice\" \\\n  password=\"alice-secret\";\n";
    assert_accepts(SASL_TLS, &format!("\u{feff}{scram}{trust}").replace('\n', "\r\n"));
    let keys = "ssl.keystore.type=PKCS12\nssl.keystore.location=pki/client.p12\nssl.keystore.password=store-secret\n\
        ssl.key.password=store-secret";
    assert_accepts(MUTUAL_TLS, &format!("security.protocol=SSL\n{trust}{keys}"));
    let types = "security.protocol=SSL\nssl.truststore.type=PEM\nssl.keystore.type=PEM\n";
    let stores = "ssl.truststore.location=pki/ca.pem\nssl.keystore.location=pki/client-store.pem\n\
        ssl.key.password=store-secret";
    assert_accepts(MUTUAL_TLS, &format!("{types}{stores}"));
    let [ca, chain, key] = ["ca.pem", "client.pem", "client.key"].map(read_pem);
    let inline_pem =
        format!("ssl.truststore.certificates={ca}\nssl.keystore.certificate.chain={chain}\nssl.keystore.key={key}");
    assert_accepts(MUTUAL_TLS, &format!("{types}{inline_pem}"));
    let oidc = format!(
        "security.protocol=SASL_SSL\nsasl.mechanism=OAUTHBEARER\n{trust}\
         sasl.oauthbearer.token.endpoint.url=https://127.0.0.1:{}/token\n\
         sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler\n\
         sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
         clientId='java' clientSecret='issuer-secret+/=' scope='kafka' extension_logicalCluster='lkc-1' \
         ssl.truststore.location='pki/ca.pem';",
        broker.port + ISSUER
    );
    assert_accepts(SASL_TLS, &oidc);

    let encrypted = broker.create_reader_with_file(TLS, "properties_file", &trust.replace("=store-secret", "=other"));
    encrypted
        .run_command("check p.toml")
        .assert_exit_code(2)
        .assert_stderr_contains("a store that cannot be decrypted")
        .assert_stderr_contains("check `ssl.truststore.password`");
}

fn check_credentials_file(broker: &Broker) {
    let sasl = r#""sasl": {"username": "alice", "password": "alice-secret"}"#;
    let client_certificate = r#""certificate_location": "pki/client.pem", "key_location": "pki/client-locked.key",
        "key_password": "store-secret""#;
    for (listener, fields) in [
        (SASL, sasl.to_owned()),
        (SASL_TLS, format!(r#"{sasl}, "ssl": {{"ca_location": "pki/ca.pem"}}"#)),
        (MUTUAL_TLS, format!(r#""ssl": {{"ca_location": "pki/ca.pem", {client_certificate}}}"#)),
    ] {
        broker.assert_accepts(&broker.create_reader_with_file(listener, "credentials_file", &format!("{{{fields}}}")));
    }
}

fn check_certificate_errors(broker: &Broker) {
    let unverified = "has a certificate that cannot be verified; check that `ssl.ca.location`";
    broker.assert_rejects(&broker.create_reader(TLS, "ssl.ca.location = 'pki/other-ca.pem'"), unverified);
    let hostname_reader = broker.create_reader(TLS, &format!("{CA}broker.address.family = 'v4'"));
    hostname_reader.write_file("p.toml", hostname_reader.read_file("p.toml").replace("127.0.0.1", "localhost"));
    broker.assert_rejects(&hostname_reader, unverified);
    for client_certificate in
        ["", "ssl.certificate.location = 'pki/stranger.pem'\nssl.key.location = 'pki/stranger.key'"]
    {
        broker.assert_rejects(
            &broker.create_reader(MUTUAL_TLS, &format!("{CA}{client_certificate}")),
            "requires a trusted client certificate",
        );
    }
}

fn check_credential_errors(broker: &Broker) {
    let wrong_credentials = format!("{CA}{}", ALICE.replace("alice-secret", "wrong-secret"));
    let oidc = broker.format_oidc_settings("wrong");
    for (auth_settings, expected_error) in [
        (format!("{wrong_credentials}sasl.mechanism = 'PLAIN'"), "check `sasl.username`, `sasl.password`"),
        (format!("{wrong_credentials}sasl.mechanism = 'SCRAM-SHA-256'"), "rejected authentication"),
        (oidc.replace("issuer-secret", "wrong-secret"), "rejected authentication with HTTP 401 (invalid_client)"),
        (oidc.replace("https.ca.location = 'pki/ca.pem'", ""), "cannot be verified; check `https.ca.location`"),
        (format!("{oidc}sasl.oauthbearer.scope = 'other'"), "check the token's issuer, audience and scope"),
    ] {
        broker.assert_rejects(&broker.create_reader(SASL_TLS, &auth_settings), expected_error);
    }
    let writer = format!("{wrong_credentials}sasl.mechanism = 'PLAIN'\n{FROM_STDIN}{WRITE_OUT}");
    broker.assert_rejects(&broker.create_pipeline(SASL_TLS, &writer), "rejected authentication");
}

fn check_protocol_mismatch_errors(broker: &Broker) {
    let scram = format!("{ALICE}sasl.mechanism = 'SCRAM-SHA-512'\n");
    broker.assert_rejects(
        &broker.create_reader(SASL, &format!("{scram}security.protocol = 'sasl_plaintext'")),
        "supports only the SASL mechanisms",
    );
    broker.assert_rejects(&broker.create_reader(TLS, &format!("{CA}{scram}")), "does not expect SASL authentication");
    broker.assert_rejects(&broker.create_reader(TLS, ""), "`security.protocol`, which is plaintext");
    broker.assert_rejects(&broker.create_reader(PLAINTEXT, CA), "`security.protocol`, which is ssl");
    broker.assert_rejects(&broker.create_reader(SASL_TLS, CA), "`security.protocol`, which is ssl");
}

#[cfg(feature = "kerberos")]
#[test]
#[ignore = "needs Java, a KDC and swtpm"]
fn kerberos_authenticates_with_keytab_or_ticket() {
    let broker = Broker::start(19_610);
    let format_keytab_settings = |principal: &str| {
        format!("{CA}sasl.kerberos.keytab = 'pki/alice.keytab'\nsasl.kerberos.principal = '{principal}'")
    };
    let reader = broker.create_reader(SASL_TLS, &format_keytab_settings("alice"));
    broker.assert_accepts(&reader);

    let create_jaas_reader = |options: &str| {
        let text = format!(
            "security.protocol=SASL_PLAINTEXT\nsasl.kerberos.service.name=kafka\n\
             sasl.jaas.config=com.sun.security.auth.module.Krb5LoginModule required {options};"
        );
        broker.create_reader_with_file(SASL, "properties_file", &text)
    };
    broker.assert_accepts(&create_jaas_reader(
        r#"useKeyTab=true storeKey=true keyTab="pki/alice.keytab" principal="alice@WASMWEIR.TEST""#,
    ));
    broker
        .assert_accepts(create_jaas_reader("useTicketCache=true").install_file("tickets", reader.get_path("tickets")));

    let unknown_principal = broker.create_reader(SASL_TLS, &format_keytab_settings("nobody; touch ran"));
    broker.assert_rejects(&unknown_principal, "check `sasl.kerberos.principal`");
    assert!(!unknown_principal.get_path("ran").exists());
}

#[cfg(not(feature = "bundled-openssl"))]
#[test]
#[ignore = "needs Java, a KDC and swtpm"]
fn tpm_key_authenticates() {
    let broker = Broker::start(19_620);
    let client_certificate = "ssl.certificate.location = 'pki/tpm.pem'\nssl.key.location = 'pki/tpm.key'";
    broker.assert_accepts(&broker.create_reader(MUTUAL_TLS, &format!("{CA}{client_certificate}")));
}
