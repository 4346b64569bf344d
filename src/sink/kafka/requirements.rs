//! What a producer's topics require of it: a batch size, and metadata that postdates their creation. librdkafka can
//! reset neither in a running producer, so the producer is recreated when they change.

use parking_lot::Mutex;

use crate::kafka::Properties;

/// librdkafka's default `batch.size`.
const DEFAULT_BATCH_BYTES: usize = 1_000_000;

#[derive(Clone, Copy, PartialEq)]
pub struct Requirements {
    /// The `batch.size`. It never increases, because one value applies to all of the producer's topics.
    pub batch_bytes: usize,
    /// A recreated topic's leader epochs restart at 0. librdkafka ignores metadata with a lower epoch than it has seen,
    /// and so keeps sending to the previous leader.
    recreated_topic_count: usize,
}

/// Updated by topic lookups and by the producer thread.
pub struct ProducerRequirements(Mutex<Requirements>);

impl ProducerRequirements {
    pub fn new(properties: &Properties) -> ProducerRequirements {
        let batch_bytes =
            properties.get("batch.size").and_then(|size| size.parse().ok()).unwrap_or(DEFAULT_BATCH_BYTES);
        ProducerRequirements(Mutex::new(Requirements { batch_bytes, recreated_topic_count: 0 }))
    }

    pub fn get_current(&self) -> Requirements {
        *self.0.lock()
    }

    pub fn limit_batch_bytes(&self, max_bytes: usize) {
        let mut requirements = self.0.lock();
        requirements.batch_bytes = requirements.batch_bytes.min(max_bytes.max(1));
    }

    pub fn record_recreated_topic(&self) {
        self.0.lock().recreated_topic_count += 1;
    }
}
