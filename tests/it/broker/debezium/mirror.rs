//! A generated change stream, written to Postgres by processes that are killed.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use rdkafka::producer::{BaseProducer, BaseRecord};
use serde_json::{Value, json};

use super::columns::{Column, EncodedValue, format_as_text, generate_columns};
use super::{encode_long, encode_optional, encode_string};
use crate::broker::GROUP;
use crate::schemas::create_record_schema;
use crate::support::kafka::*;
use crate::support::postgres::Postgres;
use crate::support::registry::{Registry, frame_with_id};
use crate::support::*;

const CHANGE_COUNT: usize = 100_000;
const PARTITION_COUNT: usize = 3;

enum Converter {
    Avro { key_schema_id: u32, value_schema_id: u32 },
    Json { value_schema: String },
}

/// A table of the source database, and the connector that captures it.
struct SourceTable<'a> {
    name: &'static str,
    topic: String,
    converter: Converter,
    columns: &'a [Column],
    producer: &'a BaseProducer,
    /// For each primary key, one index into `samples` per column.
    rows: BTreeMap<usize, Vec<usize>>,
    id_count: usize,
}

impl Converter {
    fn create_avro(registry: &Registry, columns: &[Column]) -> Converter {
        let mut fields = json!({ "id": "long" });
        let key_schema_id = registry.add_avro_schema("key", &create_record_schema("shop.Key", fields.clone()));
        columns.iter().for_each(|column| fields[&column.name] = column.avro_schema.clone());
        let envelope = json!({
            "before": ["null", create_record_schema("shop.Value", fields)],
            "after": ["null", "shop.Value"],
            "source": create_record_schema("shop.Source", json!({ "table": "string" })),
            "op": "string",
        });
        let value_schema_id = registry.add_avro_schema("value", &create_record_schema("shop.Envelope", envelope));
        Converter::Avro { key_schema_id, value_schema_id }
    }

    fn create_json(columns: &[Column]) -> Converter {
        let fields: Value = columns.iter().map(|column| column.connect_schema.clone()).collect();
        let after = json!({ "field": "after", "type": "struct", "fields": fields });
        Converter::Json { value_schema: json!({ "type": "struct", "fields": [after] }).to_string() }
    }
}

impl SourceTable<'_> {
    fn apply_random_change(&mut self, rng: &mut Rng) {
        let (id, other_id) = (rng.usize(0..self.id_count), rng.usize(0..self.id_count));
        match (self.rows.remove(&id), rng.u8(0..10)) {
            (None, _) => {
                let row = self.columns.iter().map(|column| choose_sample(column, rng)).collect();
                self.insert_row(id, row);
            }
            (Some(_), 0) => self.send_delete(id),
            (Some(row), 1) if !self.rows.contains_key(&other_id) => {
                self.send_delete(id);
                self.insert_row(other_id, row);
            }
            (Some(row), _) => self.update_row(id, row, rng),
        }
    }

    fn insert_row(&mut self, id: usize, row: Vec<usize>) {
        let values: Vec<_> = self.columns.iter().zip(&row).map(|(column, &index)| &column.samples[index].0).collect();
        self.send_record(id, Some(self.encode_change("c", id, Some(&values[..]))));
        self.rows.insert(id, row);
    }

    fn update_row(&mut self, id: usize, mut row: Vec<usize>, rng: &mut Rng) {
        let mut values = Vec::new();
        for (column, index) in self.columns.iter().zip(&mut row) {
            let is_changed = rng.u8(0..4) == 0;
            if is_changed {
                *index = choose_sample(column, rng);
            }
            let placeholder = column.placeholder.as_ref().filter(|_| !is_changed && *index != 0);
            values.push(placeholder.unwrap_or(&column.samples[*index].0));
        }
        self.send_record(id, Some(self.encode_change("u", id, Some(&values[..]))));
        self.rows.insert(id, row);
    }

    fn send_delete(&self, id: usize) {
        self.send_record(id, Some(self.encode_change("d", id, None)));
        // A connector with `tombstones.on.delete = false` sends none.
        if id.is_multiple_of(2) {
            self.send_record(id, None);
        }
    }

    fn encode_change(&self, operation: &str, id: usize, after: Option<&[&EncodedValue]>) -> Vec<u8> {
        match &self.converter {
            Converter::Avro { value_schema_id, .. } => {
                let after = after.map(|values| {
                    let mut row = encode_long(id);
                    values.iter().for_each(|value| row.extend_from_slice(&value.avro));
                    row
                });
                let fields =
                    [encode_optional(None), encode_optional(after), encode_string(self.name), encode_string(operation)];
                frame_with_id(*value_schema_id, &fields.concat())
            }
            Converter::Json { value_schema } => {
                let after = after.map_or("null".to_owned(), |values| {
                    let pairs = self.columns.iter().zip(values);
                    let members: Vec<_> =
                        pairs.map(|(column, value)| format!(r#""{}":{}"#, column.name, value.json)).collect();
                    format!(r#"{{"id":{id},{}}}"#, members.join(","))
                });
                let payload = format!(r#"{{"after":{after},"source":{{"table":"{}"}},"op":"{operation}"}}"#, self.name);
                format!(r#"{{"schema":{value_schema},"payload":{payload}}}"#).into_bytes()
            }
        }
    }

    fn send_record(&self, id: usize, value: Option<Vec<u8>>) {
        let key = match &self.converter {
            Converter::Avro { key_schema_id, .. } => frame_with_id(*key_schema_id, &encode_long(id)),
            Converter::Json { .. } => {
                let schema = json!({ "type": "struct", "fields": [{ "field": "id", "type": "int64" }] });
                json!({ "schema": schema, "payload": { "id": id } }).to_string().into_bytes()
            }
        };
        let partition = (id % PARTITION_COUNT) as i32;
        let mut record = BaseRecord::<[u8], [u8]>::to(&self.topic).partition(partition).key(&key[..]);
        record.payload = value.as_deref();
        self.producer.send(record).map_err(|(error, _)| error).unwrap();
        self.producer.poll(Duration::ZERO);
    }

    fn assert_mirrored(&self, database: &Postgres) {
        let texts: Vec<_> = self.columns.iter().map(|column| format_as_text(&column.name)).collect();
        let actual = database.execute_sql(&format!("SELECT id, {} FROM {} ORDER BY id", texts.join(", "), self.name));
        for (line, (id, row)) in actual.lines().zip(&self.rows) {
            let expected: Vec<_> =
                self.columns.iter().zip(row).map(|(column, &index)| column.samples[index].1.as_str()).collect();
            assert_eq!(line, format!("{id}|{}", expected.join("|")), "in table {}", self.name);
        }
        assert_eq!(actual.lines().count(), self.rows.len(), "in table {}", self.name);
        assert!(self.rows.len() > self.id_count / 2);
    }
}

/// Returns an index into `column.samples`. Half of the values are NULL.
fn choose_sample(column: &Column, rng: &mut Rng) -> usize {
    if rng.bool() { 0 } else { rng.usize(1..column.samples.len()) }
}

#[test]
#[ignore = "needs Kafka and Postgres"]
fn postgres_equals_the_source_tables_after_sigkill() {
    let (kafka, registry, database) = (Kafka::from_env(), Registry::start(), Postgres::start(19_437));
    let mut rng = Rng::with_seed(16);
    let (columns, producer) = (generate_columns(&database, &mut rng), kafka.create_producer(&[]));
    let definitions: Vec<_> = columns.iter().map(|column| format!("{} {}", column.name, column.sql_type)).collect();
    let mut tables = [
        ("avro_rows", Converter::create_avro(&registry, &columns), 9000),
        ("json_rows", Converter::create_json(&columns), 1000),
    ]
    .map(|(name, converter, id_count)| {
        database.execute_sql(&format!("CREATE TABLE {name} (id bigint PRIMARY KEY, {})", definitions.join(", ")));
        let topic = format!("shop.public.{name}");
        let topic = kafka.create_topic(&topic, PARTITION_COUNT as i32, &[]).prefix_name(&topic);
        SourceTable { name, topic, converter, columns: &columns, producer: &producer, rows: BTreeMap::new(), id_count }
    });
    for change_index in 0..CHANGE_COUNT {
        // An embedded schema makes a record ten times as large, so that table gets a tenth of the changes.
        tables[usize::from(change_index.is_multiple_of(10))].apply_random_change(&mut rng);
    }
    flush_producer(&producer);

    let source = format!(
        "{GROUP}{ADMIN}[schema_registry]\nurl = '{}'\n\
         [source]\ntype = 'kafka'\ntopics = ['@shop.public.avro_rows', '@shop.public.json_rows']\nunwrap = 'debezium'\n\
         [source.topic.'@shop.public.avro_rows']\ndecoder = 'avro-confluent'\n",
        registry.get_url()
    );
    // The URL contains `@`, which `render_config` would replace.
    let directory = TestDirectory::new(&format!(
        "{}[sink.mirror]\ntype = 'postgres'\nurl = '{}'\ntable = '{{headers.debezium_table}}'\nkey = 'id'\n",
        kafka.render_config("", &source),
        database.url()
    ));
    for _ in 0..2 {
        let process = directory.spawn_process("run p.toml");
        process.wait_for_counter("emitted", 20_000);
        process.send_signal("KILL");
        process.wait().assert_exit_code(-1);
    }
    let [records_in, emitted, ..] =
        directory.run_command("run p.toml --drain --json").assert_success().get_record_counts();
    assert!(records_in > 0 && emitted == records_in, "{emitted} of {records_in} records were emitted");
    tables.iter().for_each(|table| table.assert_mirrored(&database));
}
