//! A member's events expire when it is suspended past its session timeout, but not when its sink is slow.

use super::{SESSION_TIMEOUT, format_group_settings};
use crate::broker::{READ_IN, VALUE_ONLY};
use crate::support::endpoint::{Endpoint, Reply};
use crate::support::kafka::Kafka;
use crate::support::postgres::Postgres;
use crate::support::*;

/// `sink` is the body of `[sink.out]`, optionally followed by other tables.
fn create_pipeline(kafka: &Kafka, sink: &str) -> TestDirectory {
    let rest = format!("{}{READ_IN}{ADMIN}", format_group_settings());
    TestDirectory::new(&format!("{}[sink.out]\n{sink}", kafka.render_config(VALUE_ONLY, &rest)))
}

#[test]
#[ignore = "needs Kafka"]
fn slow_endpoint_backlog_longer_than_session_timeout_is_delivered_once() {
    let (kafka, endpoint) =
        (Kafka::from_env(), Endpoint::start(|_| Reply::from_status(200).with_delay(SESSION_TIMEOUT / 100)));
    // Half of the records share one key and take two session timeouts to deliver. The others overtake them.
    let get_key = |n: u64| if n.is_multiple_of(2) { 0 } else { n };
    kafka
        .create_topic("in", 1, &[])
        .send_records("in", (0..400).map(|n| (0, Some(get_key(n).to_string()), n.to_string())));
    let directory = create_pipeline(&kafka, &format!("type = 'http'\nurl = '{}'\nconcurrency = 8", endpoint.get_url()));
    let output = directory.run_command("run p.toml --drain --json").assert_success();
    assert_eq!((output.get_record_counts(), endpoint.get_requests().len()), ([400, 400, 0, 0], 400));
    assert!(!output.stderr.contains("is not responding"), "{}", output.stderr);
}

#[test]
#[ignore = "needs Kafka"]
fn accepted_prefix_of_batch_is_counted_and_committed() {
    let endpoint = Endpoint::start(|request| {
        if request.get_body_text() == "50" { Reply::create_hanging() } else { Reply::from_status(200) }
    });
    let kafka = Kafka::from_env();
    kafka.create_topic("in", 1, &[]).send_numbers("in", 1, 0..100);
    let directory = create_pipeline(&kafka, &format!("type = 'http'\nurl = '{}'\ntimeout = '10m'", endpoint.get_url()));
    let member = directory.spawn_process("run p.toml");
    wait_until("the first half to be committed", || kafka.get_committed_offsets("in", 1) == [50]);
    member.wait_for_counter("emitted", 50);
    member.wait_for_log("is not responding");
}

/// Starts Postgres with a table `t` whose first write blocks until the table `gate` has a row. `trigger_timing` is
/// `BEFORE` or `AFTER`: whether the write blocks before or after it locks its row.
fn start_gated_database(port: u16, trigger_timing: &str) -> Postgres {
    let database = Postgres::start(port);
    database.execute_sql(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE gate (); CREATE SEQUENCE writes;
        CREATE FUNCTION linger() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF nextval('writes') = 1 THEN
                WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.05); END LOOP;
            END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER linger {trigger_timing} INSERT ON t FOR EACH ROW EXECUTE FUNCTION linger()"
    ));
    database
}

fn send_row(kafka: &Kafka, value: &str) {
    kafka.send_records("in", [(0, None, format!(r#"{{"id":1,"v":"{value}"}}"#))]);
}

fn has_session(database: &Postgres, condition: &str) -> bool {
    database.execute_sql(&format!("SELECT EXISTS (SELECT FROM pg_stat_activity WHERE {condition})")) == "t"
}

/// Starts a member, and waits until its write of the value "old" is blocked in the trigger.
fn start_blocked_writer(kafka: &Kafka, database: &Postgres, ack_timeout: &str) -> (TestDirectory, Process) {
    send_row(kafka.create_topic("in", 1, &[]), "old");
    let sink = format!("type = 'postgres'\nurl = '{}'\ntable = 't'\nkey = 'id'", database.url());
    let directory = create_pipeline(kafka, &format!("{sink}\n[delivery]\nack_timeout = '{ack_timeout}'"));
    let member = directory.spawn_process("run p.toml");
    wait_until("the write to begin", || has_session(database, "wait_event = 'PgSleep'"));
    (directory, member)
}

fn open_gate(database: &Postgres) {
    database.execute_sql("INSERT INTO gate DEFAULT VALUES");
}

#[test]
#[ignore = "needs Kafka and Postgres"]
fn resumed_zombie_does_not_overwrite_successor_row() {
    let (kafka, database) = (Kafka::from_env(), start_gated_database(19_471, "BEFORE"));
    let (directory, zombie) = start_blocked_writer(&kafka, &database, "10m");
    zombie.send_signal("STOP");
    send_row(&kafka, "new");
    let _successor = directory.spawn_process("run p.toml");
    wait_until("the successor to commit", || kafka.get_committed_offsets("in", 1) == [2]);
    open_gate(&database);
    wait_until("the old value to be written", || has_session(&database, "state = 'idle in transaction'"));
    zombie.send_signal("CONT");
    wait_until("the transaction to end", || {
        !has_session(&database, "xact_start IS NOT NULL AND application_name = 'wasmweir'")
    });
    assert_eq!(database.execute_sql("SELECT v FROM t"), "new");
}

#[test]
#[ignore = "needs Kafka and Postgres"]
fn suspended_member_locks_do_not_block_successor() {
    let (kafka, database) = (Kafka::from_env(), start_gated_database(19_472, "AFTER"));
    let (directory, zombie) = start_blocked_writer(&kafka, &database, "5s");
    zombie.send_signal("STOP");
    open_gate(&database);
    send_row(&kafka, "new");
    let _successor = directory.spawn_process("run p.toml");
    wait_until("the new value to be written", || database.execute_sql("SELECT v FROM t") == "new");
}

#[test]
#[ignore = "needs Kafka and Postgres"]
fn transaction_longer_than_session_timeout_is_committed() {
    let (kafka, database) = (Kafka::from_env(), start_gated_database(19_473, "AFTER"));
    let (_directory, member) = start_blocked_writer(&kafka, &database, "10m");
    std::thread::sleep(SESSION_TIMEOUT);
    open_gate(&database);
    member.wait_for_counter("emitted", 1);
    assert_eq!(database.execute_sql("SELECT v, last_value FROM t, writes"), "old|1");
}
