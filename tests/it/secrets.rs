//! Sets a secret in every setting that accepts one, and checks that no output of wasmweir contains it.
//!
//! Each secret contains the marker "hush", followed by the name of its location.

use openssl::pkey::PKey;
use openssl::symm::Cipher;

use crate::http_source::HttpSourceClient;
use crate::support::auth_server::MockAuthServer;
use crate::support::endpoint::{Endpoint, Pki, Reply};
use crate::support::*;

const FROM_FILE: &str = "[source]\ntype = 'file'\npath = 'in'\n";
const FROM_KAFKA: &str = "[source]\ntype = 'kafka'\ntopics = ['in']\n";
const SASL_PLAINTEXT: &str = "security.protocol = 'sasl_plaintext'\n";
const STALLED: &str = "is stalled";

/// Creates a pipeline with one record in the file `in` and a secret in the file `secret`.
fn create_pipeline(pipeline: &str) -> TestDirectory {
    let directory = TestDirectory::new(&format!("{pipeline}\n{ADMIN}[delivery]\nshutdown_timeout = '100ms'\n"));
    directory.write_file("in", "{\"email\":\"a@example.com\"}\n").write_file("secret", "hush-file\n");
    directory
}

/// Starts wasmweir at log level `trace`, with secrets in `PLANTED` and the AWS variables.
fn start_with_secrets(directory: &TestDirectory, arguments: &str) -> Process {
    let mut command = directory.create_command(arguments);
    command.env("WASMWEIR_LOG", "trace").env("PLANTED", "hush-variable");
    command.env("AWS_SECRET_ACCESS_KEY", "hush-aws-key").env("AWS_SESSION_TOKEN", "hush-aws-session");
    Process::start(command)
}

/// `encoded_secrets` lists secrets that do not contain the marker, such as base64 credentials.
#[track_caller]
fn assert_no_secrets(output: &str, encoded_secrets: &[String]) {
    let contains_secret = |line: &&str| {
        line.to_lowercase().contains("hush") || encoded_secrets.iter().any(|secret| line.contains(secret))
    };
    assert_eq!(output.lines().find(contains_secret), None);
}

fn concat_streams(output: ProcessOutput) -> String {
    output.stdout + &output.stderr
}

/// Returns the combined output of `check` and `inspect`.
fn collect_check_output(directory: &TestDirectory) -> String {
    let commands = ["check p.toml", "check p.toml --connect", "check p.toml --connect --json", "inspect p.toml"];
    let outputs = commands.map(|arguments| start_with_secrets(directory, arguments)).map(Process::wait);
    assert_eq!(outputs[0].exit_code, 0, "{}", outputs[0].stderr);
    outputs.map(concat_streams).concat()
}

/// Waits for `expected_log`, then returns the status, metrics, stdout and stderr of `process`.
fn collect_run_output(process: Process, expected_log: &str) -> String {
    process.wait_for_log(expected_log);
    process.get_admin_response("/status").1
        + &process.get_admin_response("/metrics").1
        + &concat_streams(process.stop())
}

/// Returns the output of `check`, `inspect` and `run`. The pipeline must keep running after `expected_log`.
fn collect_all_output(directory: &TestDirectory, expected_log: &str) -> String {
    let process = start_with_secrets(directory, "run p.toml");
    collect_check_output(directory) + &collect_run_output(process, expected_log)
}

/// Starts a server that responds with 401 and echoes the request path and headers, as some proxies do.
fn start_echo_server() -> Endpoint {
    Endpoint::start(|request| {
        let echo = format!("{} {:?}", request.path, request.headers);
        let body = serde_json::json!({ "error": echo, "message": echo, "error_description": echo });
        Reply::from_status(401).with_header("grpc-message", &echo).with_body(body.to_string())
    })
}

/// Returns the `Authorization` values that `server` received, without their scheme.
fn list_authorizations(server: &Endpoint) -> Vec<String> {
    let requests = server.get_requests();
    assert!(!requests.is_empty());
    requests
        .iter()
        .filter_map(|request| Some(request.get_header("authorization")?.rsplit(' ').next()?.to_owned()))
        .collect()
}

/// Returns the host and port of `server`. The port stays reserved after the server is killed.
fn get_address(server: &Endpoint) -> String {
    server.get_url().replace("http://", "")
}

/// Creates a Kafka pipeline with librdkafka debug logging, a properties file and a credentials file.
fn create_kafka_pipeline(servers: &str, auth_settings: &str) -> TestDirectory {
    let directory = create_pipeline(&format!(
        "[kafka]\nbootstrap.servers = '{servers}'\ndebug = 'all'\n{auth_settings}\n{FROM_KAFKA}{TO_STDOUT}"
    ));
    directory.write_file("java", "sasl.jaas.config=a.PlainLoginModule required username='u' password='hush-java';");
    directory.write_file("json", r#"{"sasl": {"username": "u", "password": "hush-json", "mechanism": "PLAIN"}}"#);
    directory
}

#[test]
fn rejected_kafka_credentials_do_not_leak() {
    let issuer = Endpoint::start(|_| Reply::from_status(200).with_body(r#"{"access_token": "hush-token"}"#));
    let build_plain_settings =
        |value: &str| format!("sasl.mechanism = 'PLAIN'\nsasl.username = 'u'\nsasl.password = '{value}'");
    for (auth_settings, expected) in [
        (build_plain_settings("hush-table"), "hush-table"),
        (build_plain_settings("${PLANTED}"), "hush-variable"),
        (build_plain_settings("${file:secret}"), "hush-file"),
        (build_plain_settings("${WASMWEIR_TEST_UNSET:-hush-default}"), "hush-default"),
        ("properties_file = 'java'".to_owned(), "hush-java"),
        ("credentials_file = 'json'".to_owned(), "hush-json"),
        (build_oidc_settings(&issuer), "hush-token"),
        ("sasl.oauthbearer = { method = 'aws_msk_iam', aws.region = 'eu-west-1' }".to_owned(), "Bearer "),
    ] {
        let kafka = MockAuthServer::start_kafka();
        let directory = create_kafka_pipeline(&kafka.address.to_string(), &format!("{SASL_PLAINTEXT}{auth_settings}"));
        let process = start_with_secrets(&directory, "run p.toml");
        let output = collect_check_output(&directory)
            + &concat_streams(process.wait().assert_exit_code(1).assert_stderr_contains("rejected authentication"));
        let sasl_message = kafka.get_last_credentials();
        assert!(sasl_message.contains(expected), "{sasl_message:?}");
        // A token prefix is sufficient, and MSK tokens differ only after it.
        let token = sasl_message.split_once("Bearer ").map(|(_, token)| token.chars().take(40).collect::<String>());
        assert_no_secrets(&output, token.as_slice());
    }
}

fn build_oidc_settings(issuer: &Endpoint) -> String {
    format!(
        "sasl.oauthbearer.token.endpoint.url = '{}/hush-path?key=hush-query'\n\
         sasl.oauthbearer.client.id = 'id'\nsasl.oauthbearer.client.secret = 'hush-client'",
        issuer.get_url()
    )
}

#[test]
fn rejected_oidc_client_secret_does_not_leak() {
    let (kafka, issuer) = (MockAuthServer::start_kafka(), start_echo_server());
    let directory =
        create_kafka_pipeline(&kafka.address.to_string(), &format!("{SASL_PLAINTEXT}{}", build_oidc_settings(&issuer)));
    let output = collect_check_output(&directory)
        + &concat_streams(
            start_with_secrets(&directory, "run p.toml").wait().assert_exit_code(1).assert_stderr_contains("HTTP 401"),
        );
    assert_no_secrets(&output, &list_authorizations(&issuer));
}

#[test]
fn keys_and_credentials_do_not_leak_while_kafka_is_down() {
    let (stopped_server, pki) = (start_echo_server(), Pki::generate());
    stopped_server.kill();
    let key = PKey::private_key_from_pem(&pki.key).unwrap();
    let key = String::from_utf8(key.private_key_to_pem_pkcs8_passphrase(Cipher::aes_128_cbc(), b"hush-key").unwrap());
    let key = key.unwrap();
    // The key and the certificate often share one file, which both properties reference.
    let tls = "ssl.key.pem = '${file:both}'\nssl.certificate.pem = '${file:both}'\nssl.key.password = 'hush-key'\n";
    let directory =
        create_kafka_pipeline(&get_address(&stopped_server), &format!("{tls}{}", build_oidc_settings(&stopped_server)));
    directory.write_file("both", [key.as_bytes(), &pki.certificate[..]].concat());
    assert_no_secrets(&collect_all_output(&directory, "; retrying"), &[key.lines().nth(1).unwrap().to_owned()]);
}

/// Runs `pipeline` against a server that responds with 401, and again after the server stops. `SERVER` in `pipeline`
/// is replaced with the server address.
fn assert_no_secrets_with_http_errors(pipeline: &str, record: &[u8]) {
    let server = start_echo_server();
    let directory = create_pipeline(&pipeline.replace("SERVER", &get_address(&server)));
    directory.write_file("in", record);
    let unauthorized_output = collect_all_output(&directory, STALLED);
    server.kill();
    assert_no_secrets(&(unauthorized_output + &collect_all_output(&directory, STALLED)), &list_authorizations(&server));
}

#[test]
fn http_and_otlp_sink_urls_and_headers_do_not_leak() {
    let headers = "headers = { Authorization = 'Bearer ${PLANTED}', X-Key = 'hush-header', X-File = '${file:secret}' }";
    for sink in [
        "type = 'http'\nurl = 'http://u:hush-password@SERVER/hush-path?key=hush-query'".to_owned(),
        format!("type = 'http'\nurl = 'http://SERVER/${{PLANTED}}'\n{headers}"),
        format!("type = 'otlp'\nprotocol = 'http'\nendpoint = 'http://SERVER/hush-path'\n{headers}"),
        format!("type = 'otlp'\nendpoint = 'http://u:hush-password@SERVER'\n{headers}"),
    ] {
        assert_no_secrets_with_http_errors(&format!("{FROM_FILE}[sink.out]\n{sink}"), b"1\n");
    }
}

#[test]
fn registry_credentials_do_not_leak() {
    let (confluent, glue) = (&b"\0\0\0\0\x01x"[..], &b"\x03\0a-sixteen-byte-id"[..]);
    for (decoder, record, registry) in [
        ("avro-confluent", confluent, "url = 'http://u:hush-url@SERVER/hush-path'"),
        ("avro-confluent", confluent, "url = 'http://SERVER'\nusername = 'hush-name'\npassword = '${PLANTED}'"),
        ("avro-confluent", confluent, "url = 'http://SERVER'\ntoken = 'hush-token'"),
        ("glue", glue, "region = 'eu-west-1'\nendpoint = 'http://SERVER'"),
    ] {
        let pipeline = format!("{FROM_FILE}decoder = '{decoder}'\n{TO_STDOUT}[schema_registry]\n{registry}");
        assert_no_secrets_with_http_errors(&pipeline, record);
    }
}

#[test]
fn postgres_password_does_not_leak() {
    let (auth_server, stopped_server) = (MockAuthServer::start_postgres(), start_echo_server());
    stopped_server.kill();
    for (auth_settings, expected) in [
        ("url = 'postgres://u:hush-url@SERVER/d'", "hush-url"),
        ("url = 'postgres://u@SERVER/d?password=hush-query'", "hush-query"),
        ("url = 'postgres://u@SERVER/d'\npassword = '${PLANTED}'", "hush-variable"),
    ] {
        for server in [auth_server.address.to_string(), get_address(&stopped_server)] {
            let auth_settings = auth_settings.replace("SERVER", &server);
            let directory =
                create_pipeline(&format!("{FROM_FILE}[sink.out]\ntype = 'postgres'\ntable = 't'\n{auth_settings}"));
            assert_no_secrets(&collect_all_output(&directory, &server), &[]);
        }
        assert_eq!(auth_server.get_last_credentials(), expected);
    }
}

#[test]
fn http_source_token_and_module_config_do_not_leak() {
    let source = "[source]\ntype = 'http'\nlisten = '127.0.0.1:0'\npath = '/hush-path'\ntoken = 'hush-token'\n";
    let directory =
        create_pipeline(&format!("{source}[[step]]\nmap = 'm.wasm'\nconfig.secret = 'hush-module'\n{TO_STDOUT}"));
    directory.install_file("m.wasm", get_prebuilt_path("pseudonymize"));
    let inspect_output = start_with_secrets(&directory, "inspect p.toml --input in --lines")
        .wait()
        .assert_success()
        .assert_stdout_contains("customer");
    let process = start_with_secrets(&directory, "run p.toml");
    let (client, record) = (HttpSourceClient::from_process(&process), directory.read_file("in"));
    client.send_request("POST /hush-path", "Authorization: Bearer hush-wrong\r\n", &record).assert_status(401);
    client
        .send_request("POST /hush-path", "Authorization: Bearer hush-token\r\nCookie: hush-cookie\r\n", &record)
        .assert_status(202);
    client.send_request("POST /hush-path", "Authorization: Bearer hush-token\r\n", "{}").assert_status(422);
    assert_no_secrets(
        &(concat_streams(inspect_output)
            + &collect_check_output(&directory)
            + &collect_run_output(process, "missing field")),
        &[],
    );
}

#[test]
fn copy_urls_do_not_leak() {
    let (directory, kafka, postgres, http_server) =
        (create_pipeline(""), MockAuthServer::start_kafka(), MockAuthServer::start_postgres(), start_echo_server());
    let address = get_address(&http_server);
    let mut output = String::new();
    for (urls, expected_log) in [
        (format!("in http://u:hush-password@{address}/hush-path?key=hush-query"), "returned 401"),
        (format!("in http://{address}/#token=hush-token"), "returned 401"),
        (format!("in http://{address}/#token_file=secret"), "returned 401"),
        (format!("in postgres://u:hush-url@{}/d?table=t", postgres.address), "unknown"),
        ("http://127.0.0.1:0/hush-path?token=hush-token -".to_owned(), " requests at "),
    ] {
        let copy = start_with_secrets(&directory, &format!("copy {urls}"));
        copy.wait_for_log(expected_log);
        output += &copy.read_stderr();
    }
    let auth_settings =
        "security.protocol=sasl_plaintext&sasl.mechanism=PLAIN&sasl.username=u&sasl.password=hush-kafka";
    let url = format!("kafka://{}?topic=t&{auth_settings}", kafka.address);
    for urls in [format!("{url} -"), format!("in {url}")] {
        output += &concat_streams(
            start_with_secrets(&directory, &format!("copy {urls}"))
                .wait()
                .assert_exit_code(1)
                .assert_stderr_contains("rejected authentication"),
        );
    }
    assert_no_secrets(&output, &list_authorizations(&http_server));
}

#[track_caller]
fn assert_rejected_without_secrets(directory: &TestDirectory, arguments: &str) {
    assert_no_secrets(&concat_streams(start_with_secrets(directory, arguments).wait().assert_exit_code(2)), &[]);
}

#[test]
fn config_errors_do_not_leak_secrets() {
    let kafka = format!("{FROM_KAFKA}{TO_STDOUT}[kafka]\nbootstrap.servers = '127.0.0.1:1'\n");
    let registry = format!("{FROM_FILE}{TO_STDOUT}[schema_registry]\nurl = 'http://127.0.0.1:1'\n");
    let source = format!("{TO_STDOUT}[source]\ntype = 'http'\nlisten = '127.0.0.1:0'\n");
    let step = format!("{FROM_FILE}{TO_STDOUT}[[step]]\nmap = 'm.wasm'\n");
    let [http, otlp, postgres] =
        ["http", "otlp", "postgres"].map(|kind| format!("{FROM_FILE}[sink.out]\ntype = '{kind}'\n"));
    for (table, lines) in [
        (&kafka, "sasl.password = hush"),
        (&kafka, "sasl.password = 'hush"),
        (&kafka, r#"sasl.password = "a\qhush""#),
        (&kafka, r#"sasl.password = "a\u0000hush""#),
        (&kafka, "sasl.password = 'a'hush'"),
        (&kafka, "sasl.password = 'a${hush!}'"),
        (&kafka, "sasl.pasword = 'hush'"),
        (&kafka, "sasl.mechanism = '${PLANTED}'"),
        (&kafka, "linger.ms = '${PLANTED}'"),
        (&kafka, "debug = 'broker,${PLANTED}'"),
        (&kafka, "ssl.key.location = '${PLANTED}'"),
        (&kafka, "ssl.key.pem = 'hush'"),
        (&kafka, "ssl.keystore.key = 'hush'"),
        (&kafka, "ssl.keystore.location = 'secret'\nssl.keystore.password = 'hush'"),
        (&kafka, "sasl.jaas.config = 'a.PlainLoginModule required password=\"a\"hush=\"b\";'"),
        (&kafka, "sasl.oauthbearer = { token.endpoint.url = 'hush', client = { id = 'i', secret = 'hush' } }"),
        (&kafka, "properties_file = 'secret'"),
        (&kafka, "properties_file = 'java'"),
        (&kafka, "credentials_file = 'secret'"),
        (&kafka, "credentials_file = 'json'"),
        (&registry, "token = 'hush hush'"),
        (&registry, "password = 'hush'"),
        (&registry, "cert_file = 'secret'\nkey_file = 'secret'"),
        (&source, "token = 'hush hush'"),
        (&source, "path = 'hush'"),
        (&step, "config = 'hush'"),
        (&step, "config.secret = ['hush']"),
        (&step, "config.secrte = 'hush'"),
        (&http, "url = 'htp://u:hush@127.0.0.1:1/hush'"),
        (&http, "url = 'http://u:hush/hush@127.0.0.1:1'"),
        (&http, "url = 'http://127.0.0.1:1'\nheaders.Authorization = \"hush\\nhush\""),
        (&http, "url = 'http://127.0.0.1:1'\nheaders.Authorization = 'hush{'"),
        (&http, "url = 'http://127.0.0.1:1'\nheaders = ['Authorization: hush']"),
        (&otlp, "endpoint = 'u:hush@127.0.0.1:1'"),
        (&otlp, "endpoint = 'http://127.0.0.1:1'\nheaders.key = \"hush\\nhush\""),
        (&postgres, "table = 't'\nurl = 'host=127.0.0.1 password=hush'"),
        (&postgres, "table = 't'\nurl = 'postgres://u:a@hush@127.0.0.1:1/d'"),
        (&postgres, "table = 't'\nurl = 'postgres://u@127.0.0.1:1/d?password=a&hush=b'"),
    ] {
        let directory = create_pipeline(&format!("{table}{lines}"));
        directory.write_file("java", "sasl.jaas.config=a.PlainLoginModule required\n  password=\"hush\";\nhush=hush");
        directory.write_file("json", r#"{"sasl": {"pasword": "hush", "password": ["hush"]}}"#);
        directory.install_file("m.wasm", get_prebuilt_path("pseudonymize"));
        assert_rejected_without_secrets(&directory, "check p.toml");
    }
}

#[test]
fn copy_url_errors_do_not_leak_secrets() {
    let directory = create_pipeline("");
    for urls in [
        "kafka://u:hush@127.0.0.1:1?topic=t -",
        "kafka://127.0.0.1:1?topic=t&sasl.password=a&hush=b -",
        "kafka://127.0.0.1:1?topic=t&sasl.password=hush%ff -",
        "http://u:hush@127.0.0.1:0 -",
        "in http://u:hush/hush@127.0.0.1:1",
        "in http://127.0.0.1:1#token=a&hush",
        "in postgres://u:a?hush@127.0.0.1:1/d?table=t",
        "in postgre://u:hush@127.0.0.1:1/d?table=t",
        "in - --config secret=hush",
        "in - --map m.wasm --config secret=hush",
    ] {
        assert_rejected_without_secrets(&directory, &format!("copy {urls}"));
    }
}
