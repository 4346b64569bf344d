//! Sends events, returns their delivery reports, and runs transactions.

use std::collections::HashMap;
use std::ffi::CString;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use parking_lot::{Mutex, RwLock};
use rdkafka::bindings::{self as sys, rd_kafka_vtype_t as Kind, rd_kafka_vu_s__bindgen_ty_1 as Argument};
use rdkafka::types::RDKafkaType;

use super::client::{Client, NativeError, build_commit_list, take_error};
use super::{ErrorCode, GroupMetadata, Guarantee, Properties};
use crate::record::{Checkpoints, Events};
use crate::task::Waker;

/// Timeout of one attempt at a transaction operation.
const ATTEMPT_TIMEOUT_MILLIS: i32 = 1000;
const COORDINATOR_TIMEOUT: Duration = Duration::from_secs(2);

/// A connection opened after a suspension waits for this lock, so that [`Producer::send_before_deadline`] can first
/// purge the events that it queued.
pub(super) static ENQUEUE_LOCK: RwLock<()> = RwLock::new(());

pub struct Producer {
    topics: Mutex<HashMap<String, Topic>>,
    client: Client,
    /// librdkafka does not copy values, so they are retained here by correlation ID, with the count of outstanding
    /// delivery reports. They are dropped after the client.
    pending_payloads: Mutex<HashMap<u32, (Arc<Events>, usize)>>,
}

struct Topic(NonNull<sys::rd_kafka_topic_t>);

// SAFETY: librdkafka's topic handles are internally synchronized.
unsafe impl Send for Topic {}

impl Drop for Topic {
    fn drop(&mut self) {
        // SAFETY: this owns one reference.
        unsafe { sys::rd_kafka_topic_destroy(self.0.as_ptr()) }
    }
}

/// The delivery result of events that were sent with one correlation ID.
pub enum DeliveryReport {
    Failed {
        index: usize,
        error: ErrorCode,
        isolated: bool,
        maybe_written: bool,
    },
    /// The last report for the correlation ID.
    Finished,
}

#[derive(Debug, thiserror::Error)]
pub enum TransactionError {
    /// Retry the same call.
    #[error("{0}")]
    Retry(String),
    #[error("{0}")]
    Abort(String),
    /// The producer is unusable, and the transaction's outcome is unknown.
    #[error("{0}")]
    Fatal(String),
}

impl From<NativeError> for TransactionError {
    fn from(error: NativeError) -> Self {
        match error {
            NativeError { needs_abort: true, message, .. } => TransactionError::Abort(message),
            NativeError { retriable: true, message, .. } => TransactionError::Retry(message),
            NativeError { message, .. } => TransactionError::Fatal(message),
        }
    }
}

impl Producer {
    /// Returns the `user` properties merged with wasmweir's defaults.
    pub fn build_properties(user: &Properties, guarantee: Guarantee) -> Properties {
        let all_acks = user.get("acks").is_none_or(|acks| acks == "-1" || acks.eq_ignore_ascii_case("all"));
        let mut properties = user
            .clone()
            .with_default("enable.idempotence", all_acks)
            .with_default("compression.type", "lz4")
            .with_default("partitioner", "murmur2_random")
            .with_default("allow.auto.create.topics", false)
            // Each sink enforces its own limit, because the dead-letter sink must accept events that others reject.
            .with_default("message.max.bytes", 100_000_000)
            // `runtime.buffer` limits the queue instead.
            .with_default("queue.buffering.max.messages", 0)
            .with_default("queue.buffering.max.kbytes", i32::MAX);
        if user.get("topic.metadata.refresh.interval.ms").is_none() {
            // Only a refresh discovers new partitions. The cache keeps librdkafka's default lifetime, which would
            // otherwise shrink to three intervals.
            properties = properties
                .with("topic.metadata.refresh.interval.ms", 5_000)
                .with_default("metadata.max.age.ms", 900_000);
        }
        match guarantee {
            Guarantee::ExactlyOnce => {
                // A static member's successor aborts its open transaction at once. Otherwise the group fences the
                // offsets.
                let member =
                    user.get("group.instance.id").map_or_else(|| format!("{:016x}", fastrand::u64(..)), str::to_owned);
                let id = format!("{}-{member}", user.get("group.id").unwrap_or("wasmweir"));
                // Until it times out, a crashed process's transaction blocks consumers and the partitions' next owner.
                let properties =
                    properties.with_default("transactional.id", id).with_default("transaction.timeout.ms", 10_000);
                // A slow sink must fail while the transaction can still be aborted, so that the next one is smaller.
                // Once the broker has timed it out, the producer is fenced, and the restart forgets that size.
                let message_timeout = properties.get_duration("transaction.timeout.ms").unwrap_or_default() / 2;
                if properties.get_duration("linger.ms").is_none_or(|linger| linger < message_timeout) {
                    properties.with_default("message.timeout.ms", message_timeout.as_millis())
                } else {
                    properties
                }
            }
            _ if properties.get("enable.idempotence") == Some("true") => {
                properties.with_default("message.timeout.ms", 0)
            }
            _ => properties.with_default("message.timeout.ms", 0).with_default("retries", 0),
        }
    }

    /// `properties` must come from [`Producer::build_properties`].
    pub fn new(properties: &Properties, waker: Waker) -> anyhow::Result<Producer> {
        let mut client = Client::new(properties, RDKafkaType::RD_KAFKA_PRODUCER)?;
        client.events.set_waker(waker);
        Ok(Producer { topics: Mutex::default(), client, pending_payloads: Mutex::default() })
    }

    /// Enqueues `range` up to the first rejected event. Returns the index at which it stopped, and the error if any. If
    /// any event was enqueued, reports follow with `correlation_id`, which must not be reused until the last one.
    pub fn send<'a>(
        &self,
        correlation_id: u32,
        events: &'a Arc<Events>,
        range: Range<usize>,
        get_topic: impl Fn(usize) -> &'a str,
        partition: Option<i32>,
    ) -> (usize, Option<ErrorCode>) {
        let (mut topics, mut pending_payloads) = (self.topics.lock(), self.pending_payloads.lock());
        assert!(!pending_payloads.contains_key(&correlation_id), "correlation ID {correlation_id} is already in use");
        let mut current = ("", ptr::null_mut());
        let rejected = range.clone().find_map(|index| {
            let name = get_topic(index);
            if !ptr::eq(name, current.0) && name != current.0 {
                match self.get_topic_handle(&mut topics, name) {
                    Some(topic) => current = (name, topic),
                    None => return Some((index, ErrorCode::InvalidTopic)),
                }
            }
            let opaque = (correlation_id as usize) << 32 | index;
            let partition = partition.or(events.partitions.get(index).copied());
            // SAFETY: `pending_payloads` retains the events until their last report, and `topics` owns the topic.
            unsafe { self.produce(current.1, partition, events, index, opaque) }.err().map(|error| (index, error))
        });
        let end = rejected.map_or(range.end, |(index, _)| index);
        if end > range.start {
            pending_payloads.insert(correlation_id, (events.clone(), end - range.start));
        }
        (end, rejected.map(|(_, error)| error))
    }

    /// Calls `send` unless `deadline` has passed. librdkafka measures an event's age from when it is enqueued, so the
    /// whole queue is purged if the process is suspended past `deadline` during the call.
    pub fn send_before_deadline<T>(&self, deadline: Option<Instant>, send: impl FnOnce(&Producer) -> T) -> Option<T> {
        let (_enqueue_guard, is_late) =
            (ENQUEUE_LOCK.read(), || deadline.is_some_and(|deadline| Instant::now() > deadline));
        let sent = (!is_late()).then(|| send(self))?;
        if is_late() {
            let flags = sys::RD_KAFKA_PURGE_F_QUEUE | sys::RD_KAFKA_PURGE_F_NON_BLOCKING;
            // SAFETY: the handle is live.
            unsafe { sys::rd_kafka_purge(self.client.handle(), flags) };
        }
        Some(sent)
    }

    fn get_topic_handle(&self, topics: &mut HashMap<String, Topic>, name: &str) -> Option<*mut sys::rd_kafka_topic_t> {
        if !topics.contains_key(name) {
            let c_name = CString::new(name).ok()?;
            // SAFETY: the handle and the name are live.
            let topic = NonNull::new(unsafe {
                sys::rd_kafka_topic_new(self.client.handle(), c_name.as_ptr(), ptr::null_mut())
            })?;
            topics.insert(name.to_owned(), Topic(topic));
        }
        Some(topics[name].0.as_ptr())
    }

    /// # Safety
    /// `topic` is live, and `events` stays live until the event's delivery report or until the client is dropped.
    #[inline]
    unsafe fn produce(
        &self,
        topic: *mut sys::rd_kafka_topic_t,
        partition: Option<i32>,
        events: &Events,
        index: usize,
        opaque: usize,
    ) -> Result<(), ErrorCode> {
        let message = events.messages.get(index);
        let get_pointer =
            |bytes: Option<&[u8]>| bytes.map_or(ptr::null_mut(), |bytes| bytes.as_ptr().cast_mut().cast());
        let get_length = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
        let to_memory_argument = |bytes| Argument {
            mem: sys::rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 { ptr: get_pointer(bytes), size: get_length(bytes) },
        };
        // SAFETY: librdkafka copies the key and the headers, and owns the list of headers once the call succeeds.
        unsafe {
            let count = message.headers().len();
            let headers = if count == 0 { ptr::null_mut() } else { sys::rd_kafka_headers_new(count) };
            for (name, value) in message.headers() {
                sys::rd_kafka_header_add(
                    headers,
                    name.as_ptr().cast(),
                    name.len() as isize,
                    get_pointer(value),
                    get_length(value) as isize,
                );
            }
            let build_argument = |vtype, u| sys::rd_kafka_vu_t { vtype, u };
            let arguments = [
                build_argument(Kind::RD_KAFKA_VTYPE_RKT, Argument { rkt: topic }),
                build_argument(Kind::RD_KAFKA_VTYPE_PARTITION, Argument { i32_: partition.unwrap_or(-1) }),
                build_argument(Kind::RD_KAFKA_VTYPE_KEY, to_memory_argument(message.key())),
                build_argument(Kind::RD_KAFKA_VTYPE_VALUE, to_memory_argument(message.value())),
                // Zero means the current time.
                build_argument(Kind::RD_KAFKA_VTYPE_TIMESTAMP, Argument { i64_: message.timestamp().unwrap_or(0) }),
                build_argument(Kind::RD_KAFKA_VTYPE_OPAQUE, Argument { ptr: ptr::without_provenance_mut(opaque) }),
                build_argument(Kind::RD_KAFKA_VTYPE_HEADERS, Argument { headers }),
            ];
            take_error(sys::rd_kafka_produceva(self.client.handle(), arguments.as_ptr(), arguments.len())).map_err(
                |error| {
                    if !headers.is_null() {
                        sys::rd_kafka_headers_destroy(headers);
                    }
                    error.code
                },
            )
        }
    }

    /// Passes each available delivery report to `on_report`, with its correlation ID.
    pub fn poll(&self, mut on_report: impl FnMut(u32, DeliveryReport)) {
        while let Some(event) = self.client.next_event() {
            if event.kind() != sys::RD_KAFKA_EVENT_DR {
                continue;
            }
            // One event reports on one batch of a produce request.
            // SAFETY: the event is live.
            let isolated = unsafe { sys::rd_kafka_event_message_count(event.ptr()) } == 1;
            let mut pending_payloads = self.pending_payloads.lock();
            // Consecutive reports with the same correlation ID are counted together, to avoid one lookup per event.
            let mut run = (0, 0, 0);
            let mut count_reports =
                |(correlation_id, report_count, end_offset): (u32, usize, i64),
                 on_report: &mut dyn FnMut(u32, DeliveryReport)| {
                    if let Some((events, outstanding)) =
                        pending_payloads.get_mut(&correlation_id).filter(|_| report_count > 0)
                    {
                        events.end_offset.iter().for_each(|offset| _ = offset.fetch_max(end_offset, Ordering::Relaxed));
                        *outstanding -= report_count;
                        if *outstanding == 0 {
                            pending_payloads.remove(&correlation_id);
                            on_report(correlation_id, DeliveryReport::Finished);
                        }
                    }
                };
            // SAFETY: the messages live as long as the event. Their values are not read.
            while let Some(message) = unsafe { sys::rd_kafka_event_message_next(event.ptr()).as_ref() } {
                let (correlation_id, index) =
                    ((message._private.addr() >> 32) as u32, message._private.addr() as u32 as usize);
                if correlation_id != run.0 {
                    count_reports(std::mem::replace(&mut run, (correlation_id, 0, 0)), &mut on_report);
                }
                (run.1, run.2) = (run.1 + 1, message.offset + 1);
                if let Err(error) = super::client::check_code(message.err) {
                    // SAFETY: the message is live.
                    let status = unsafe { sys::rd_kafka_message_status(message) };
                    let maybe_written = status != sys::rd_kafka_msg_status_t::RD_KAFKA_MSG_STATUS_NOT_PERSISTED;
                    on_report(correlation_id, DeliveryReport::Failed { index, error, isolated, maybe_written });
                }
            }
            count_reports(run, &mut on_report);
        }
    }

    pub fn get_fatal_error(&self) -> Option<String> {
        self.client.get_fatal_error()
    }

    pub fn init_transactions(&self) -> Result<(), TransactionError> {
        // SAFETY: the handle is live.
        Ok(unsafe { take_error(sys::rd_kafka_init_transactions(self.client.handle(), ATTEMPT_TIMEOUT_MILLIS)) }?)
    }

    pub fn begin_transaction(&self) -> Result<(), TransactionError> {
        // SAFETY: the handle is live.
        Ok(unsafe { take_error(sys::rd_kafka_begin_transaction(self.client.handle())) }?)
    }

    pub fn send_offsets(&self, offsets: &Checkpoints, group: &GroupMetadata) -> Result<(), TransactionError> {
        let list = build_commit_list(offsets);
        let (done_sender, done_receiver) = crossbeam_channel::bounded::<()>(0);
        std::thread::scope(|scope| {
            scope.spawn(|| self.reconnect_while_blocked(&done_receiver));
            let _done_sender = done_sender;
            // Unlike the other operations this one is not resumable, so its timeout is the remaining transaction time.
            // SAFETY: the handle, the list and the metadata are live.
            Ok(unsafe {
                take_error(sys::rd_kafka_send_offsets_to_transaction(self.client.handle(), list.ptr(), group.ptr(), -1))
            }?)
        })
    }

    /// If the group's coordinator has left the cluster, librdkafka looks for the new one only when some connection goes
    /// up or down while another is up, and at most once per second. Until then, the offsets wait without a timeout.
    fn reconnect_while_blocked(&self, done: &Receiver<()>) {
        let mut timeout = COORDINATOR_TIMEOUT;
        while done.recv_timeout(timeout).is_err_and(|error| error.is_timeout()) {
            tracing::warn!("the group coordinator has not accepted the offsets; reconnecting to a broker");
            // SAFETY: the handle is live.
            #[cfg(target_os = "linux")]
            super::socket::close_oldest_connection(unsafe { sys::rd_kafka_opaque(self.client.handle()) });
            timeout = (timeout + COORDINATOR_TIMEOUT / 4).min(10 * COORDINATOR_TIMEOUT);
        }
    }

    pub fn commit_transaction(&self) -> Result<(), TransactionError> {
        // SAFETY: the handle is live.
        Ok(unsafe { take_error(sys::rd_kafka_commit_transaction(self.client.handle(), ATTEMPT_TIMEOUT_MILLIS)) }?)
    }

    /// Another thread must call [`Producer::poll`] concurrently.
    pub fn abort_transaction(&self) -> Result<(), TransactionError> {
        // SAFETY: the handle is live.
        Ok(unsafe { take_error(sys::rd_kafka_abort_transaction(self.client.handle(), ATTEMPT_TIMEOUT_MILLIS)) }?)
    }
}
