//! Code shared by consumers and producers: the client handle, its event queues, and partition lists.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{self, NonNull};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use parking_lot::Mutex;
use rdkafka::client::DefaultClientContext;
use rdkafka::error::KafkaError;
use rdkafka::types::{RDKafkaRespErr, RDKafkaType};
use rdkafka::{Offset, TopicPartitionList, bindings as sys};

use super::admin_client::{REQUEST_TIMEOUT, collect_valid_offsets};
use super::security::{ConnectionError, TokenSource, TokenSubscription, TpmGuard, redact_secrets};
use super::{ErrorCode, Partition, Properties};
use crate::observe::{Throttle, escape_control_chars};
use crate::record::{Checkpoint, Checkpoints};
use crate::task::Waker;

/// Every client reports an authentication error on every attempt, so it is logged only once per interval.
const AUTH_ERROR_LOG_INTERVAL: Duration = Duration::from_secs(300);

pub(super) struct Client {
    // The token subscription and the queues must be dropped before the handle.
    _token_subscription: Option<TokenSubscription>,
    pub events: Queue,
    pub inner: TpmGuard<rdkafka::client::Client>,
    pub properties: Properties,
    /// The most recent connection error, which is more specific than the timeout that follows it.
    pub last_error: Mutex<Option<ConnectionError>>,
    /// The owner returns authentication errors to its caller, so they are not also logged.
    pub returns_auth_errors: bool,
    created_at: Instant,
    throttle: Mutex<Throttle>,
}

impl Client {
    pub fn new(properties: &Properties, kind: RDKafkaType) -> anyhow::Result<Client> {
        let config = properties.to_client_config();
        let token_source =
            TokenSource::from_properties(properties).map_err(|error| anyhow!("the Kafka client {error}"))?;
        // The rdkafka crate's message for a rejected property would include its value.
        let redact_config_error = |error| match error {
            KafkaError::ClientConfig(_, _, name, _) => anyhow!("the Kafka client rejected the property `{name}`"),
            KafkaError::ClientCreation(reason) => anyhow!("the Kafka client rejected its properties: {reason}"),
            other => anyhow!(other),
        };
        let native = config.create_native_config().map_err(redact_config_error)?;
        let event_mask = sys::RD_KAFKA_EVENT_DR | sys::RD_KAFKA_EVENT_ERROR | sys::RD_KAFKA_EVENT_REBALANCE;
        // SAFETY: the configuration is live and not yet in use.
        unsafe {
            sys::rd_kafka_conf_set_events(native.ptr(), event_mask);
            // Log lines arrive as events. With the default callback, those still queued at shutdown would go to stderr.
            sys::rd_kafka_conf_set_log_cb(native.ptr(), None);
            #[cfg(target_os = "linux")]
            if kind == RDKafkaType::RD_KAFKA_PRODUCER && properties.get("enable.idempotence") != Some("false") {
                match properties.get_duration("message.timeout.ms") > Some(Duration::ZERO) {
                    true => super::suspend_guard::install_suspend_guard(native.ptr()),
                    false => {
                        sys::rd_kafka_conf_set_socket_cb(native.ptr(), Some(super::socket::open_with_reset));
                        sys::rd_kafka_conf_set_closesocket_cb(native.ptr(), Some(super::socket::close_socket));
                    }
                }
            }
        }
        let inner =
            TpmGuard::new(properties, || rdkafka::client::Client::new(&config, native, kind, DefaultClientContext))
                .map_err(redact_config_error)?;
        let handle = inner.native_ptr();
        // SAFETY: the handle is live. The first call fails, harmlessly, for a client that is in no group.
        let events = Queue::new(unsafe {
            match sys::rd_kafka_poll_set_consumer(handle) {
                RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR => sys::rd_kafka_queue_get_consumer(handle),
                _ => sys::rd_kafka_queue_get_main(handle),
            }
        });
        let throttle = Throttle::new(3, Duration::from_secs(10)).into();
        // SAFETY: the handle is live, and is dropped after the subscription.
        let _token_subscription =
            token_source.map(|token_source| unsafe { TokenSubscription::new(token_source, handle) });
        let (properties, last_error) = (properties.clone(), Mutex::default());
        Ok(Client {
            _token_subscription,
            events,
            inner,
            properties,
            last_error,
            returns_auth_errors: false,
            created_at: Instant::now(),
            throttle,
        })
    }

    pub fn handle(&self) -> *mut sys::rd_kafka_t {
        self.inner.native_ptr()
    }

    /// Returns the next event that is not a log line or a client error.
    pub fn next_event(&self) -> Option<Event> {
        loop {
            let event = self.events.poll(Duration::ZERO)?;
            match event.kind() {
                sys::RD_KAFKA_EVENT_LOG => self.handle_log_event(&event),
                // The token provider pushes tokens without a request.
                sys::RD_KAFKA_EVENT_OAUTHBEARER_TOKEN_REFRESH => {}
                sys::RD_KAFKA_EVENT_ERROR if event.error() == ErrorCode::AllBrokersDown => {}
                sys::RD_KAFKA_EVENT_ERROR => {
                    // SAFETY: the string lives as long as the event.
                    let message = unsafe { copy_c_string(sys::rd_kafka_event_error_string(event.ptr())) };
                    self.handle_error(ConnectionError::from_event(
                        event.error(),
                        escape_control_chars(&message).into_owned(),
                        &self.properties,
                    ));
                }
                _ => return Some(event),
            }
        }
    }

    pub fn report_error(&self, message: String) {
        self.handle_error(ConnectionError::Transient(message));
    }

    fn handle_error(&self, error: ConnectionError) {
        match &error {
            ConnectionError::Authentication(_) | ConnectionError::Disconnected(_) if self.returns_auth_errors => {}
            // At startup an `AdminClient` gets the same error and ends the run with it. A persistent error recurs.
            ConnectionError::Authentication(_) if self.created_at.elapsed() < REQUEST_TIMEOUT => {}
            ConnectionError::Authentication(reason) => log_auth_error(self.properties.get_servers(), reason),
            ConnectionError::Transient(message) | ConnectionError::Disconnected(message) => {
                if let Some(dropped) = self.throttle.lock().admit_line() {
                    tracing::warn!("Kafka: {}{dropped}", escape_control_chars(message));
                }
            }
        }
        self.store_last_error(error);
    }

    fn store_last_error(&self, error: ConnectionError) {
        let mut latest = self.last_error.lock();
        // A broker also disconnects a client that fails authentication; keep the more specific error.
        if !matches!((&*latest, &error), (Some(ConnectionError::Authentication(_)), ConnectionError::Disconnected(_))) {
            *latest = Some(error);
        }
    }

    /// librdkafka also reports nearly every relevant failure as an error event, so its log is only for debugging.
    fn handle_log_event(&self, event: &Event) {
        let (mut facility, mut line, mut level) = (ptr::null(), ptr::null(), 0);
        // SAFETY: it is a log event, whose strings live as long as it does.
        let (facility, line) = unsafe {
            sys::rd_kafka_event_log(event.ptr(), &mut facility, &mut line, &mut level);
            (copy_c_string(facility), copy_c_string(line))
        };
        let line = escape_control_chars(redact_secrets(&line));
        // Level 7 lines are emitted only if the `debug` property is set.
        if level == 7 || facility == "SESSTMOUT" {
            tracing::info!("Kafka: {facility}: {line}");
        } else {
            tracing::debug!("Kafka: {facility}: {line}");
        }
        if level < 7 && facility == "FAIL" && line.contains("Disconnected") {
            self.store_last_error(ConnectionError::Disconnected(line.into_owned()));
        }
    }

    /// Returns the error that made this client permanently unusable, if any.
    pub fn get_fatal_error(&self) -> Option<String> {
        self.inner.fatal_error().map(|(code, reason)| format!("{reason} ({code:?})"))
    }
}

fn log_auth_error(servers: &str, reason: &str) {
    static LOGGED: Mutex<Vec<(String, Instant)>> = Mutex::new(Vec::new());
    let mut logged = LOGGED.lock();
    logged.retain(|(_, logged_at)| logged_at.elapsed() < AUTH_ERROR_LOG_INTERVAL);
    if logged.iter().all(|(logged_servers, _)| logged_servers != servers) {
        logged.push((servers.to_owned(), Instant::now()));
        tracing::warn!("{reason}");
    }
}

pub(super) struct Queue {
    raw: NonNull<sys::rd_kafka_queue_t>,
    waker: Option<Box<Waker>>,
}

// SAFETY: librdkafka's queues are internally synchronized.
unsafe impl Send for Queue {}
// SAFETY: as above.
unsafe impl Sync for Queue {}

impl Queue {
    pub fn new(raw: *mut sys::rd_kafka_queue_t) -> Queue {
        Queue { raw: NonNull::new(raw).expect("librdkafka returned a null queue"), waker: None }
    }

    pub fn ptr(&self) -> *mut sys::rd_kafka_queue_t {
        self.raw.as_ptr()
    }

    pub fn poll(&self, timeout: Duration) -> Option<Event> {
        // SAFETY: the queue is live, and `Event` takes ownership of the returned pointer.
        NonNull::new(unsafe { sys::rd_kafka_queue_poll(self.ptr(), timeout.as_millis() as i32) }).map(Event)
    }

    /// `waker` is called when the queue becomes non-empty.
    pub fn set_waker(&mut self, waker: Waker) {
        unsafe extern "C" fn wake(_: *mut sys::rd_kafka_t, waker: *mut c_void) {
            // SAFETY: the queue owns the box until it has unregistered the callback.
            unsafe { (*waker.cast::<Waker>())() }
        }
        let mut waker = Box::new(waker);
        // SAFETY: the queue is live, and the box does not move.
        unsafe { sys::rd_kafka_queue_cb_event_enable(self.ptr(), Some(wake), (&raw mut *waker).cast()) };
        self.waker = Some(waker);
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: this owns one reference to the queue. The callback runs under the lock that the first call takes.
        unsafe {
            if self.waker.is_some() {
                sys::rd_kafka_queue_cb_event_enable(self.ptr(), None, ptr::null_mut());
            }
            sys::rd_kafka_queue_destroy(self.ptr());
        }
    }
}

pub(super) struct Event(NonNull<sys::rd_kafka_event_t>);

impl Event {
    pub fn ptr(&self) -> *mut sys::rd_kafka_event_t {
        self.0.as_ptr()
    }

    pub fn kind(&self) -> i32 {
        // SAFETY: the event is live.
        unsafe { sys::rd_kafka_event_type(self.ptr()) }
    }

    pub fn error(&self) -> ErrorCode {
        // SAFETY: the event is live.
        unsafe { sys::rd_kafka_event_error(self.ptr()) }.into()
    }

    /// The partitions of a rebalance or commit event.
    pub fn partitions(&self) -> Vec<PartitionOffset> {
        // SAFETY: the list, if there is one, lives as long as the event.
        unsafe { read_partition_list(sys::rd_kafka_event_topic_partition_list(self.ptr())) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this owns the event.
        unsafe { sys::rd_kafka_event_destroy(self.ptr()) }
    }
}

/// A partition list entry: partition, offset and error code.
pub(super) type PartitionOffset = (Partition, i64, ErrorCode);

pub(super) fn build_partition_list<'a>(offsets: impl IntoIterator<Item = (&'a Partition, i64)>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        let mut entry = list.add_partition(&partition.topic, partition.index);
        entry.set_offset(Offset::from_raw(offset)).expect("offset must be non-negative or a logical offset");
    }
    list
}

/// Each entry's metadata is its checkpoint as JSON.
pub(super) fn build_commit_list(checkpoints: &Checkpoints) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    for (partition, checkpoint) in checkpoints {
        let mut entry = list.add_partition(&partition.topic, partition.index);
        entry.set_offset(Offset::Offset(checkpoint.offset)).expect("a committed offset must be non-negative");
        entry.set_metadata(serde_json::to_string(checkpoint).expect("a checkpoint is serializable"));
    }
    list
}

/// Returns the entries that have an offset. Metadata that another tool wrote, or that is for another offset, is ignored.
///
/// # Safety
/// `list` is a live list.
pub(super) unsafe fn read_commit_list(
    list: *const sys::rd_kafka_topic_partition_list_t,
) -> anyhow::Result<Checkpoints> {
    // SAFETY: the list is live, and each entry's metadata is null or has `metadata_size` bytes.
    unsafe {
        let entries = read_partition_list(list);
        let offsets = collect_valid_offsets(entries.clone())?;
        let checkpoints = entries.into_iter().enumerate().filter_map(|(index, (partition, ..))| {
            let (entry, offset) = (&*(*list).elems.add(index), *offsets.get(&partition)?);
            let metadata = (!entry.metadata.is_null())
                .then(|| std::slice::from_raw_parts(entry.metadata.cast::<u8>(), entry.metadata_size));
            let checkpoint = metadata.and_then(|json| serde_json::from_slice::<Checkpoint>(json).ok());
            Some((partition, checkpoint.filter(|checkpoint| checkpoint.offset == offset).unwrap_or(offset.into())))
        });
        Ok(checkpoints.collect())
    }
}

/// # Safety
/// `list` is null or a live list.
pub(super) unsafe fn read_partition_list(list: *const sys::rd_kafka_topic_partition_list_t) -> Vec<PartitionOffset> {
    // SAFETY: a live list has `cnt` entries, each with a topic.
    unsafe {
        let Some(list) = list.as_ref() else { return Vec::new() };
        let entries = (0..list.cnt as usize).map(|index| &*list.elems.add(index));
        entries
            .map(|entry| {
                (
                    Partition { topic: copy_c_string(entry.topic).into(), index: entry.partition },
                    entry.offset,
                    entry.err.into(),
                )
            })
            .collect()
    }
}

/// # Safety
/// `string` is null or NUL-terminated.
pub(super) unsafe fn copy_c_string(string: *const c_char) -> String {
    // SAFETY: guaranteed by the caller.
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned() }
}

pub(super) fn check_code(code: RDKafkaRespErr) -> Result<(), ErrorCode> {
    if code == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR { Ok(()) } else { Err(code.into()) }
}

/// The contents of an `rd_kafka_error_t`, which librdkafka's newer functions return.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct NativeError {
    pub code: ErrorCode,
    pub message: String,
    pub retriable: bool,
    pub needs_abort: bool,
}

/// # Safety
/// `error` is null or owned by the caller.
#[inline]
pub(super) unsafe fn take_error(error: *mut sys::rd_kafka_error_t) -> Result<(), NativeError> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the error is live until it is destroyed here.
    unsafe {
        let native_error = NativeError {
            code: sys::rd_kafka_error_code(error).into(),
            message: copy_c_string(sys::rd_kafka_error_string(error)),
            retriable: sys::rd_kafka_error_is_retriable(error) != 0,
            needs_abort: sys::rd_kafka_error_txn_requires_abort(error) != 0,
        };
        sys::rd_kafka_error_destroy(error);
        Err(native_error)
    }
}
