//! Topics that the Java client and librdkafka write from the same plan, compared with librdkafka's consumer.

use std::ops::Range;

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer};
use serde::Serialize;
use serde_json::json;

use super::reference::*;
use super::*;

/// The producer and the partition at index N use the codec at index N.
const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
/// The indexes of the two transactional producers.
const FIRST: usize = CODECS.len();
const SECOND: usize = FIRST + 1;
const BATCH_RECORD_COUNT: usize = 25;

#[derive(Serialize)]
#[serde(tag = "type")]
enum Operation {
    Send { topic: String, partition: i32, record: Record },
    Flush,
    InitTransactions,
    Begin,
    Commit,
    Abort,
}

/// The settings of each producer, and the operations with the index of their producer.
struct Plan {
    kafka: Kafka,
    producers: Vec<Vec<(&'static str, String)>>,
    operations: Vec<(usize, Operation)>,
    /// One hour ago. Only a record with the current time makes the compacted topic roll its segment.
    base_timestamp: i64,
}

impl Plan {
    /// Creates the topics, and plans their contents.
    fn create(kafka: &Kafka) -> Plan {
        let compaction = [("cleanup.policy", "compact"), ("segment.ms", "600000"), ("min.cleanable.dirty.ratio", "0")];
        kafka
            .create_topic("codecs", 5, &[])
            .create_topic("append-time", 5, &[("message.timestamp.type", "LogAppendTime")])
            .create_topic("compacted", 5, &compaction)
            .create_topic("transactions", 1, &[]);
        let build_settings = |codec: &str| vec![("compression.type", codec.to_owned()), ("linger.ms", "30".to_owned())];
        let mut producers = Vec::from(CODECS.map(build_settings));
        for codec in ["none", "zstd"] {
            let mut settings = build_settings(codec);
            settings.push(("transactional.id", kafka.prefix_name(codec)));
            producers.push(settings);
        }
        let base_timestamp = jiff::Timestamp::now().as_millisecond() - 3_600_000;
        let mut plan = Plan { kafka: kafka.clone(), producers, operations: Vec::new(), base_timestamp };
        for partition in 0..CODECS.len() {
            plan.add_batches(partition, "codecs", partition, plan.generate_records(0..100));
            plan.add_batches(partition, "append-time", partition, plan.generate_records(0..50));
            plan.add_compacted_partition(partition);
        }
        plan.add_transactions();
        plan
    }

    fn generate_records(&self, indexes: Range<usize>) -> Vec<Record> {
        indexes.map(|index| generate_record(index, self.base_timestamp)).collect()
    }

    fn add_batches(&mut self, producer: usize, topic: &str, partition: usize, records: Vec<Record>) {
        for batch in records.chunks(BATCH_RECORD_COUNT) {
            for record in batch {
                let (topic, partition) = (self.kafka.prefix_name(topic), partition as i32);
                self.operations.push((producer, Operation::Send { topic, partition, record: record.clone() }));
            }
            self.operations.push((producer, Operation::Flush));
        }
    }

    /// Adds 106 records, of which compaction keeps 52.
    fn add_compacted_partition(&mut self, partition: usize) {
        let mut records = self.generate_records(0..106);
        for (index, record) in records.iter_mut().enumerate() {
            let key = if index < 5 || index % 2 == 0 { "repeated".to_owned() } else { index.to_string() };
            record.key = Some(key.into_bytes());
        }
        records[105].timestamp = Some(self.base_timestamp + 3_600_000);
        // Compaction keeps the last batch of a producer as an empty batch if it removes all of its records.
        self.add_batches((partition + 1) % CODECS.len(), "compacted", partition, records[..5].to_vec());
        self.add_batches(partition, "compacted", partition, records[5..].to_vec());
    }

    /// Adds 200 records, of which 80 are aborted. The log ends with an aborted transaction.
    fn add_transactions(&mut self) {
        self.operations.extend([(FIRST, Operation::InitTransactions), (SECOND, Operation::InitTransactions)]);
        let outcomes = [
            (Operation::Abort, Operation::Commit),
            (Operation::Commit, Operation::Abort),
            (Operation::Commit, Operation::Commit),
            (Operation::Abort, Operation::Abort),
        ];
        for (round, (first_outcome, second_outcome)) in outcomes.into_iter().enumerate() {
            self.operations.extend([(FIRST, Operation::Begin), (SECOND, Operation::Begin)]);
            for (batch_index, producer) in [FIRST, SECOND, round, FIRST, SECOND].into_iter().enumerate() {
                let first_index = 50 * round + 10 * batch_index;
                self.add_batches(producer, "transactions", 0, self.generate_records(first_index..first_index + 10));
            }
            self.operations.extend([(FIRST, first_outcome), (SECOND, second_outcome)]);
        }
    }

    fn run_with_java(&self) {
        let request =
            json!({"servers": self.kafka.servers, "producers": self.producers, "operations": self.operations});
        run_java_client("produce", &request);
    }

    fn run_with_librdkafka(&self) {
        let mut producers = Vec::new();
        for settings in &self.producers {
            let settings: Vec<_> = settings.iter().map(|(name, value)| (*name, value.as_str())).collect();
            producers.push(self.kafka.create_producer(&settings));
        }
        for (producer_index, operation) in &self.operations {
            let producer = &producers[*producer_index];
            match operation {
                Operation::Send { topic, partition, record } => {
                    let headers = record.headers.iter().fold(OwnedHeaders::new(), |headers, (name, value)| {
                        headers.insert(Header { key: name.as_str(), value: value.as_deref() })
                    });
                    let message = BaseRecord {
                        key: record.key.as_deref(),
                        payload: record.value.as_deref(),
                        timestamp: record.timestamp,
                        ..BaseRecord::<[u8], [u8]>::to(topic).partition(*partition).headers(headers)
                    };
                    producer.send(message).map_err(|(error, _)| error).unwrap();
                }
                Operation::Flush => flush_producer(producer),
                Operation::InitTransactions => producer.init_transactions(KAFKA_TIMEOUT).unwrap(),
                Operation::Begin => producer.begin_transaction().unwrap(),
                Operation::Commit => producer.commit_transaction(KAFKA_TIMEOUT).unwrap(),
                Operation::Abort => producer.abort_transaction(KAFKA_TIMEOUT).unwrap(),
            }
        }
    }
}

fn assert_topics_match_librdkafka(kafka: &Kafka) {
    assert_matches_librdkafka(kafka, "codecs", READ_COMMITTED, 5 * 100, 37);
    assert_matches_librdkafka(kafka, "append-time", READ_COMMITTED, 5 * 50, 37);

    // The log has 200 records and 8 markers. Offset 3 is in an aborted batch, and offset 13 in a committed one.
    wait_until("the last transaction marker", || kafka.get_end_offset("transactions") == 208);
    assert_matches_librdkafka(kafka, "transactions", READ_COMMITTED, 120, 3);
    assert_matches_librdkafka(kafka, "transactions", READ_COMMITTED, 120, 13);
    assert_matches_librdkafka(kafka, "transactions", READ_UNCOMMITTED, 200, 3);

    // Compaction removes the record at offset 36.
    wait_until("compaction", || kafka.read_records("compacted").len() == 5 * 52);
    assert_matches_librdkafka(kafka, "compacted", READ_COMMITTED, 5 * 52, 36);
}

#[test]
#[ignore = "needs Kafka"]
fn records_written_by_java_client_match_librdkafka_consumer() {
    let kafka = Kafka::from_env();
    Plan::create(&kafka).run_with_java();
    assert_topics_match_librdkafka(&kafka);
}

#[test]
#[ignore = "needs Kafka"]
fn records_written_by_librdkafka_match_librdkafka_consumer() {
    let kafka = Kafka::from_env();
    Plan::create(&kafka).run_with_librdkafka();
    assert_topics_match_librdkafka(&kafka);
}
