//! Secret files that change while a pipeline runs. Kafka's are tested in `broker::security`.

use std::os::unix::fs::symlink;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use crate::http_sink::{get_bodies, join_lines};
use crate::http_source::HttpSourceClient;
use crate::support::endpoint::*;
use crate::support::postgres::Postgres;
use crate::support::*;

const APPLIED: &str = "applied the new credentials";
const REJECTED: &str = "rejected the new credentials";

/// Creates a pipeline that reads stdin. `rest` has its sinks.
fn create_pipeline(rest: &str) -> TestDirectory {
    TestDirectory::new(&format!("envelope = 'value-only'\n{FROM_STDIN}{ADMIN}[delivery]\nbackoff = ['20ms']\n{rest}"))
}

/// Updates `token` as the kubelet updates a secret volume: it swaps the `..data` link, and touches no other path.
fn publish_volume(directory: &TestDirectory, token: &str) {
    std::fs::create_dir(directory.get_path(token)).unwrap();
    directory.write_file(&format!("{token}/token"), token);
    symlink(token, directory.get_path("..data_tmp")).unwrap();
    std::fs::rename(directory.get_path("..data_tmp"), directory.get_path("..data")).unwrap();
}

#[test]
fn stalled_http_sink_recovers_with_a_new_token_and_ignores_edits_to_the_pipeline() {
    let expected_header = Arc::new(Mutex::new("Bearer hush-1"));
    let endpoint = Endpoint::start({
        let expected_header = expected_header.clone();
        move |request| {
            let is_authorized = request.get_header("authorization") == Some(*expected_header.lock());
            Reply::from_status(if is_authorized { 200 } else { 401 })
        }
    });
    let directory = create_pipeline(&format!(
        "[sink.out]\ntype = 'http'\nurl = '{}/original'\nheaders.Authorization = 'Bearer ${{file:token}}'",
        endpoint.get_url()
    ));
    publish_volume(&directory, "hush-1");
    symlink("..data/token", directory.get_path("token")).unwrap();
    let mut process = directory.spawn_process("run p.toml");
    process.write_stdin(join_lines(0..10));
    process.wait_for_counter("emitted", 10);

    *expected_header.lock() = "Bearer hush-2";
    process.write_stdin(join_lines(10..20));
    wait_until("a stall", || process.count_partitions("stalled") == 1);
    let original = directory.read_file("p.toml");
    directory.write_file("p.toml", original.replace("/original", "/edited"));
    publish_volume(&directory, "hush-2");
    process.wait_for_counter("emitted", 20);
    let accepted = endpoint.get_accepted_requests();
    assert_eq!(join_lines(get_bodies(&accepted)), join_lines(0..20));
    assert!(accepted.iter().all(|request| request.path == "/original"));

    process.send_signal("HUP");
    process.wait_for_log("`sink.out.url` has changed, which requires a restart");
    directory.write_file("p.toml", original);
    process.send_signal("HUP");
    process.wait_for_log("reloaded the steps");
    assert!(!process.stop().assert_success().stderr.contains("hush"));
}

#[test]
fn truncated_certificate_is_rejected_and_a_complete_one_is_applied() {
    let (server, old_client, new_client) = (Pki::generate(), Pki::generate(), Pki::generate());
    let server = Pki { client_ca: Some(new_client.ca.clone()), ..server };
    let endpoint = Endpoint::start_with_tls(Some(&server), |_| Reply::from_status(200));
    let directory = create_pipeline(&format!(
        "[sink.out]\ntype = 'http'\nurl = '{}'\nca_file = 'ca'\ncert_file = 'cert'\nkey_file = 'key'",
        endpoint.get_url()
    ));
    directory.write_file("ca", &server.ca).write_file("cert", &old_client.certificate);
    let mut process = directory.write_file("key", &old_client.key).spawn_process("run p.toml");
    process.write_stdin("1\n");
    wait_until("a stall", || process.count_partitions("stalled") == 1);

    directory.write_file("cert", &new_client.certificate[..100]);
    process.wait_for_log("`sink.out.cert_file` names a file that contains no PEM certificate");
    directory.write_file("cert", &new_client.certificate);
    process.wait_for_log("cannot open a sink");
    assert!(!process.read_stderr().contains(APPLIED));
    directory.write_file("key", &new_client.key);
    process.wait_for_counter("emitted", 1);
    assert_eq!(get_bodies(&endpoint.get_requests()), ["1"]);
}

#[test]
fn http_source_keeps_its_token_while_the_file_is_empty() {
    let source = "[source]\ntype = 'http'\nlisten = '127.0.0.1:0'\ntoken = '${file:token}'\n";
    let directory = TestDirectory::new(&format!("envelope = 'value-only'\n{source}{TO_STDOUT}"));
    let process = directory.write_file("token", "old").spawn_process("run p.toml");
    let client = HttpSourceClient::from_process(&process);
    let post_with_token =
        |token: &str, body: &str| client.send_request("POST /", &format!("Authorization: Bearer {token}\r\n"), body);

    directory.write_file("token", "");
    process.wait_for_log(REJECTED);
    post_with_token("old", "1").assert_status(202);
    directory.write_file("token", "new\n");
    process.wait_for_log(APPLIED);
    post_with_token("old", "2").assert_status(401);
    post_with_token("new", "3").assert_status(202);
    assert_eq!(process.stop().assert_success().stdout, "1\n3\n");
}

#[test]
#[ignore = "needs Postgres"]
fn postgres_sink_and_table_recover_with_a_new_password() {
    let database = Postgres::start(19_491);
    database.execute_sql(
        "CREATE USER rotated PASSWORD 'hush-1';
         CREATE TABLE tiers (id int, tier text); INSERT INTO tiers VALUES (0, 'gold');
         CREATE TABLE orders (n int, tier text); GRANT ALL ON tiers, orders TO rotated;
         GRANT rotated TO wasmweir",
    );
    let server = format!(
        "type = 'postgres'\nurl = '{}'\npassword = '${{file:password}}'\n",
        database.url().replace("wasmweir:loopback-only", "rotated")
    );
    let directory = create_pipeline(&format!(
        "[table.tiers]\n{server}query = 'SELECT * FROM tiers'\nkey = 'value.id'\nrefresh = '1h'\n\
         [[step]]\nlookup = 'tiers'\nkey = 'value.customer'\nfields = {{ 'value.tier' = 'value.tier' }}\n\
         [sink.db]\n{server}table = 'orders'"
    ));
    let mut process = directory.write_file("password", "hush-1").spawn_process("run p.toml");
    let format_order = |n: u32| format!("{}\n", json!({ "n": n, "customer": 0 }));
    process.write_stdin(format_order(1));
    process.wait_for_counter("emitted", 1);

    // A partly written password is valid text, so only the server can reject it.
    directory.write_file("password", "hush");
    process.wait_for_log(REJECTED);
    process.write_stdin(format_order(2));
    process.wait_for_counter("emitted", 2);

    database.execute_sql("ALTER USER rotated PASSWORD 'hush-2'; INSERT INTO tiers VALUES (1, 'silver')");
    database.execute_sql("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE usename = 'rotated'");
    process.write_stdin(format_order(3));
    wait_until("a stall", || process.count_partitions("stalled") == 1);
    directory.write_file("password", "hush-2");
    process.wait_for_counter("emitted", 3);
    wait_until("the table to be loaded again", || process.get_status()["tables"]["tiers"]["rows"] == 2);
    assert_eq!(database.execute_sql("SELECT n, tier FROM orders ORDER BY n"), "1|gold\n2|gold\n3|gold");
    assert!(!process.stop().assert_success().stderr.contains("hush"));
}
