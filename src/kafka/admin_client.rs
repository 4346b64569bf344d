//! Metadata and admin requests to a cluster. Each call blocks for a few seconds at most.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::ptr;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use rdkafka::bindings as sys;
use rdkafka::types::RDKafkaType;

use super::client::{
    Client, Event, PartitionOffset, Queue, build_partition_list, check_code, copy_c_string, read_partition_list,
    take_error,
};
use super::security::{AuthenticationError, ConnectionError};
use super::{ErrorCode, Offsets, Partition, Properties};
use crate::task::TransientError;

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);
/// Interval between checks for an authentication error while waiting for the first connection.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Interval between requests for a new topic that a broker does not know yet, and their maximum count.
const PROPAGATION_INTERVAL: Duration = Duration::from_millis(20);
const MAX_PROPAGATION_ATTEMPTS: usize = 50;

/// Uses a dedicated client, so that no request is queued behind a fetch.
pub struct AdminClient(pub(super) Client);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OffsetSpec {
    Earliest,
    /// Under `read_committed`, the start of the first open transaction.
    Latest,
    At(jiff::Timestamp),
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewTopic {
    pub partitions: i32,
    pub config: Vec<(String, String)>,
}

impl AdminClient {
    pub fn new(properties: &Properties) -> anyhow::Result<AdminClient> {
        // By default a producer creates the topics whose metadata it requests.
        let properties = properties.clone().with("allow.auto.create.topics", false).without("transactional.id");
        let mut client = Client::new(&properties.with("enable.idempotence", false), RDKafkaType::RD_KAFKA_PRODUCER)?;
        client.returns_auth_errors = true;
        Ok(AdminClient(client))
    }

    pub fn properties(&self) -> &Properties {
        &self.0.properties
    }

    fn poll_last_error(&self) -> Option<ConnectionError> {
        while self.0.next_event().is_some() {}
        self.0.last_error.lock().clone()
    }

    /// Returns an [`AuthenticationError`] or a transient error.
    fn classify_error(&self, error: impl std::fmt::Display) -> anyhow::Error {
        let reason = match self.poll_last_error() {
            Some(ConnectionError::Authentication(reason)) => return AuthenticationError(reason).into(),
            Some(ConnectionError::Transient(reason) | ConnectionError::Disconnected(reason)) => reason,
            None => error.to_string(),
        };
        TransientError(format!("no response from Kafka at {}: {reason}", self.0.properties.get_servers())).into()
    }

    /// Waits for the first connection if necessary, and fails immediately on an [`AuthenticationError`].
    pub fn get_cluster_id(&self) -> anyhow::Result<String> {
        let started = Instant::now();
        loop {
            if let Some(id) = self.poll_cluster_id() {
                return Ok(id);
            }
            match self.poll_last_error() {
                Some(ConnectionError::Authentication(reason)) => bail!(AuthenticationError(reason)),
                _ if started.elapsed() < REQUEST_TIMEOUT => {}
                Some(ConnectionError::Disconnected(_)) => {
                    let mismatch = super::wire::find_protocol_mismatch(&self.0.properties);
                    return Err(mismatch.map_or_else(|| self.classify_error("timed out"), anyhow::Error::from));
                }
                _ => return Err(self.classify_error("timed out")),
            }
        }
    }

    /// Waits for up to [`POLL_INTERVAL`]. The rdkafka crate's `fetch_cluster_id` leaks the string.
    fn poll_cluster_id(&self) -> Option<String> {
        // SAFETY: the handle is live, and the caller of `rd_kafka_clusterid` owns the string.
        unsafe {
            let c_id = ptr::NonNull::new(sys::rd_kafka_clusterid(self.0.handle(), POLL_INTERVAL.as_millis() as i32))?;
            let id = copy_c_string(c_id.as_ptr());
            sys::rd_kafka_mem_free(self.0.handle(), c_id.as_ptr().cast());
            Some(id)
        }
    }

    /// Returns the partition count of each existing topic, or only of `topic_name` if it is given.
    pub fn fetch_partition_counts(&self, topic_name: Option<&str>) -> anyhow::Result<BTreeMap<String, i32>> {
        self.get_cluster_id()?;
        let metadata =
            self.0.inner.fetch_metadata(topic_name, REQUEST_TIMEOUT).map_err(|error| self.classify_error(error))?;
        while self.0.next_event().is_some() {}
        self.0.last_error.lock().take();
        let mut topics = BTreeMap::new();
        for topic in metadata.topics() {
            match topic.error().map(ErrorCode::from) {
                Some(ErrorCode::UnknownTopicOrPartition) => {}
                Some(error) if topic_name.is_some() => {
                    bail!(TransientError(format!("topic {} is unavailable: {error}", topic.name())))
                }
                _ => _ = topics.insert(topic.name().to_owned(), topic.partitions().len() as i32),
            }
        }
        Ok(topics)
    }

    /// Returns the offset of each partition's first record at or after `spec`, or its end offset if there is none.
    pub fn list_offsets<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a Partition>,
        spec: OffsetSpec,
    ) -> anyhow::Result<Offsets> {
        let partitions: Vec<_> = partitions.into_iter().collect();
        if partitions.is_empty() {
            return Ok(Offsets::new());
        }
        // Read the end offsets first, so that a record appended between the two requests is not skipped.
        let (time, end_offsets) = match spec {
            OffsetSpec::Earliest => (i64::from(sys::RD_KAFKA_OFFSET_BEGINNING), Offsets::new()),
            OffsetSpec::Latest => (i64::from(sys::RD_KAFKA_OFFSET_END), Offsets::new()),
            OffsetSpec::At(time) => {
                (time.as_millisecond().max(0), self.list_offsets(partitions.clone(), OffsetSpec::Latest)?)
            }
        };
        let list = build_partition_list(partitions.iter().map(|&partition| (partition, time)));
        // SAFETY: the handle and the list are live.
        let entries = unsafe {
            check_code(sys::rd_kafka_offsets_for_times(
                self.0.handle(),
                list.ptr(),
                REQUEST_TIMEOUT.as_millis() as i32,
            ))
            .map_err(|error| self.classify_error(error))?;
            read_partition_list(list.ptr())
        };
        let mut offsets = end_offsets;
        offsets.extend(collect_valid_offsets(entries)?);
        match partitions.iter().find(|partition| !offsets.contains_key(partition)) {
            Some(partition) => bail!(TransientError(format!("Kafka returned no offset for {partition}"))),
            None => Ok(offsets),
        }
    }

    /// Also succeeds if the topic already exists.
    pub fn create_topic(&self, name: &str, settings: &NewTopic) -> anyhow::Result<()> {
        self.send_create_request(name, settings, false)
    }

    /// Fails as [`AdminClient::create_topic`] would, but creates nothing.
    pub fn validate_new_topic(&self, name: &str, settings: &NewTopic) -> anyhow::Result<()> {
        self.send_create_request(name, settings, true)
    }

    fn send_create_request(&self, name: &str, settings: &NewTopic, is_validate_only: bool) -> anyhow::Result<()> {
        let (handle, c_name) = (self.0.handle(), CString::new(name)?);
        let config = settings.config.iter().map(|(name, value)| Ok((CString::new(&**name)?, CString::new(&**value)?)));
        let config = config.collect::<anyhow::Result<Vec<_>>>()?;
        // SAFETY: the handle and the strings are live. The request copies the topic, and the reply has the same type.
        let errors = unsafe {
            let mut topic = sys::rd_kafka_NewTopic_new(c_name.as_ptr(), settings.partitions, -1, ptr::null_mut(), 0);
            ensure!(!topic.is_null(), "cannot create topic {name} with {} partitions", settings.partitions);
            for (name, value) in &config {
                sys::rd_kafka_NewTopic_set_config(topic, name.as_ptr(), value.as_ptr());
            }
            let errors = self.send_admin_request(
                sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_CREATETOPICS,
                |options, replies| {
                    let flag = i32::from(is_validate_only);
                    sys::rd_kafka_AdminOptions_set_validate_only(options.cast_mut(), flag, ptr::null_mut(), 0);
                    sys::rd_kafka_CreateTopics(handle, &mut topic, 1, options, replies);
                },
                |reply, count| {
                    sys::rd_kafka_CreateTopics_result_topics(sys::rd_kafka_event_CreateTopics_result(reply), count)
                },
            );
            sys::rd_kafka_NewTopic_destroy(topic);
            errors?
        };
        match errors.into_iter().find(|&error| error != ErrorCode::TopicAlreadyExists) {
            Some(error) => bail!("cannot create topic {name}: {error}"),
            None => Ok(()),
        }
    }

    /// Ignores topics that do not exist.
    pub fn delete_topics(&self, names: &[String]) -> anyhow::Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let names = names.iter().map(|name| CString::new(&**name)).collect::<Result<Vec<_>, _>>()?;
        // SAFETY: the handle and the names are live. The request copies the topics, and the reply has the same type.
        let errors = unsafe {
            let mut topics: Vec<_> = names.iter().map(|name| sys::rd_kafka_DeleteTopic_new(name.as_ptr())).collect();
            let (handle, length, topics) = (self.0.handle(), topics.len(), topics.as_mut_ptr());
            let errors = self.send_admin_request(
                sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DELETETOPICS,
                |options, replies| sys::rd_kafka_DeleteTopics(handle, topics, length, options, replies),
                |reply, count| {
                    sys::rd_kafka_DeleteTopics_result_topics(sys::rd_kafka_event_DeleteTopics_result(reply), count)
                },
            );
            sys::rd_kafka_DeleteTopic_destroy_array(topics, length);
            errors?
        };
        match errors.into_iter().find(|&error| error != ErrorCode::UnknownTopicOrPartition) {
            Some(error) => bail!("cannot delete topics: {error}"),
            None => Ok(()),
        }
    }

    /// Deletes each partition's records before its offset.
    pub fn delete_records(&self, offsets: &Offsets) -> anyhow::Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let list = build_partition_list(offsets.iter().map(|(partition, &offset)| (partition, offset)));
        // SAFETY: the handle and the list are live, and the request copies the list. The result lives as long as `reply`.
        let entries = unsafe {
            let mut request = sys::rd_kafka_DeleteRecords_new(list.ptr());
            let replies = self.start_admin_request(
                sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DELETERECORDS,
                None,
                |options, replies| sys::rd_kafka_DeleteRecords(self.0.handle(), &raw mut request, 1, options, replies),
            );
            sys::rd_kafka_DeleteRecords_destroy(request);
            let reply = self.wait_for_reply(&replies)?;
            read_partition_list(sys::rd_kafka_DeleteRecords_result_offsets(sys::rd_kafka_event_DeleteRecords_result(
                reply.ptr(),
            )))
        };
        match entries.iter().find(|entry| entry.2 != ErrorCode::NoError) {
            Some((partition, _, error)) => bail!("cannot delete records of {partition}: {error}"),
            None => Ok(()),
        }
    }

    /// Returns the ID of an existing topic, which changes when it is recreated, and its `max.message.bytes`. The limit
    /// has its own result, because reading it needs the `DescribeConfigs` ACL.
    pub fn describe_topic(&self, name: &str) -> anyhow::Result<([i64; 2], anyhow::Result<usize>)> {
        // By default admin requests wait for the controller, and librdkafka's mock cluster has none.
        let metadata =
            self.0.inner.fetch_metadata(Some(name), REQUEST_TIMEOUT).map_err(|error| self.classify_error(error))?;
        let broker_id = fastrand::choice(metadata.brokers()).context("the cluster has no brokers")?.id();
        for _ in 0..MAX_PROPAGATION_ATTEMPTS {
            if let Some(id) = self.fetch_topic_id(name, broker_id)? {
                let values = self.fetch_config_values(&[name.to_owned()], "max.message.bytes", Some(broker_id));
                let max_bytes = values.and_then(|values| {
                    values.first().and_then(|(_, value)| value.parse().ok()).context("the broker returned no value")
                });
                return Ok((id, max_bytes));
            }
            std::thread::sleep(PROPAGATION_INTERVAL);
        }
        bail!("broker {broker_id} has no metadata for topic {name}")
    }

    /// Returns `None` if the broker does not know the topic.
    fn fetch_topic_id(&self, name: &str, broker_id: i32) -> anyhow::Result<Option<[i64; 2]>> {
        self.read_topic_description(name, Some(broker_id), false, |description| {
            // SAFETY: the description and its ID are live.
            unsafe {
                let id = sys::rd_kafka_TopicDescription_topic_id(description);
                [sys::rd_kafka_Uuid_most_significant_bits(id), sys::rd_kafka_Uuid_least_significant_bits(id)]
            }
        })
    }

    /// The description is live during the call of `read`. Returns `None` if the broker does not know the topic.
    pub(super) fn read_topic_description<T>(
        &self,
        name: &str,
        broker_id: Option<i32>,
        includes_operations: bool,
        read: impl FnOnce(*const sys::rd_kafka_TopicDescription_t) -> T,
    ) -> anyhow::Result<Option<T>> {
        let c_name = CString::new(name)?;
        // SAFETY: the handle and the name are live, and the request copies the collection. The description and its
        // fields live as long as `reply`.
        unsafe {
            let topics = sys::rd_kafka_TopicCollection_of_topic_names([c_name.as_ptr()].as_mut_ptr(), 1);
            let replies = self.start_admin_request(
                sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
                broker_id,
                |options, replies| {
                    let (options, flag) = (options.cast_mut(), i32::from(includes_operations));
                    take_error(sys::rd_kafka_AdminOptions_set_include_authorized_operations(options, flag))
                        .expect("this request has the option");
                    sys::rd_kafka_DescribeTopics(self.0.handle(), topics, options.cast_const(), replies);
                },
            );
            sys::rd_kafka_TopicCollection_destroy(topics);
            let (reply, mut count) = (self.wait_for_reply(&replies)?, 0);
            let descriptions = sys::rd_kafka_DescribeTopics_result_topics(
                sys::rd_kafka_event_DescribeTopics_result(reply.ptr()),
                &raw mut count,
            );
            ensure!(count == 1, "Kafka returned {count} descriptions of topic {name}");
            match check_code(sys::rd_kafka_error_code(sys::rd_kafka_TopicDescription_error(*descriptions))) {
                Ok(()) => Ok(Some(read(*descriptions))),
                Err(ErrorCode::UnknownTopicOrPartition) => Ok(None),
                Err(error) => bail!("cannot describe topic {name}: {error}"),
            }
        }
    }

    /// Those of `names` whose `cleanup.policy` includes `compact`.
    pub fn find_compacted_topics(&self, names: &[String]) -> anyhow::Result<Vec<String>> {
        let policies = self.fetch_config_values(names, "cleanup.policy", None)?;
        Ok(policies.into_iter().filter(|(_, policy)| policy.contains("compact")).map(|(name, _)| name).collect())
    }

    /// Returns the name of each topic in `names` that has the config `key`, with its value.
    pub fn fetch_config_values(
        &self,
        names: &[String],
        key: &str,
        broker_id: Option<i32>,
    ) -> anyhow::Result<Vec<(String, String)>> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let names = names.iter().map(|name| CString::new(&**name)).collect::<Result<Vec<_>, _>>()?;
        let kind = sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
        // SAFETY: the handle and the names are live, and the request copies the resources. The results and their
        // entries live as long as `reply`.
        unsafe {
            let mut resources: Vec<_> =
                names.iter().map(|name| sys::rd_kafka_ConfigResource_new(kind, name.as_ptr())).collect();
            let (handle, length, resources) = (self.0.handle(), resources.len(), resources.as_mut_ptr());
            let replies = self.start_admin_request(
                sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS,
                broker_id,
                |options, replies| sys::rd_kafka_DescribeConfigs(handle, resources, length, options, replies),
            );
            sys::rd_kafka_ConfigResource_destroy_array(resources, length);
            let (reply, mut count, mut values) = (self.wait_for_reply(&replies)?, 0, Vec::new());
            let results = sys::rd_kafka_DescribeConfigs_result_resources(
                sys::rd_kafka_event_DescribeConfigs_result(reply.ptr()),
                &raw mut count,
            );
            for resource in (0..count).map(|index| *results.add(index)) {
                let (name, mut entry_count) = (copy_c_string(sys::rd_kafka_ConfigResource_name(resource)), 0);
                if let Err(error) = check_code(sys::rd_kafka_ConfigResource_error(resource)) {
                    bail!("cannot read the {key} of topic {name}: {error}");
                }
                let entries = sys::rd_kafka_ConfigResource_configs(resource, &raw mut entry_count);
                let entry = (0..entry_count)
                    .map(|index| *entries.add(index))
                    .find(|&entry| copy_c_string(sys::rd_kafka_ConfigEntry_name(entry)) == key);
                values.extend(entry.map(|entry| (name, copy_c_string(sys::rd_kafka_ConfigEntry_value(entry)))));
            }
            Ok(values)
        }
    }

    /// Returns the queue that gets the reply. Without `broker_id`, the request goes to the controller.
    ///
    /// # Safety
    /// `request` sends one request of this `kind`.
    pub(super) unsafe fn start_admin_request(
        &self,
        kind: sys::rd_kafka_admin_op_t,
        broker_id: Option<i32>,
        request: impl FnOnce(*const sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
    ) -> Queue {
        let (handle, millis) = (self.0.handle(), REQUEST_TIMEOUT.as_millis() as i32);
        // SAFETY: the handle is live, and the request copies the options.
        unsafe {
            let options = sys::rd_kafka_AdminOptions_new(handle, kind);
            sys::rd_kafka_AdminOptions_set_request_timeout(options, 2 * millis, ptr::null_mut(), 0);
            sys::rd_kafka_AdminOptions_set_operation_timeout(options, millis, ptr::null_mut(), 0);
            if let Some(broker_id) = broker_id {
                sys::rd_kafka_AdminOptions_set_broker(options, broker_id, ptr::null_mut(), 0);
            }
            let replies = Queue::new(sys::rd_kafka_queue_new(handle));
            request(options.cast_const(), replies.ptr());
            sys::rd_kafka_AdminOptions_destroy(options);
            replies
        }
    }

    pub(super) fn wait_for_reply(&self, replies: &Queue) -> anyhow::Result<Event> {
        let reply = replies.poll(REQUEST_TIMEOUT * 3).ok_or_else(|| self.classify_error("timed out"))?;
        if reply.error() == ErrorCode::NoError { Ok(reply) } else { Err(self.classify_error(reply.error())) }
    }

    /// Sends a topic admin request and returns the error codes of the topics for which it failed.
    ///
    /// # Safety
    /// `request` sends one request of type `kind`, and `results` returns the reply's result array and its length.
    unsafe fn send_admin_request(
        &self,
        kind: sys::rd_kafka_admin_op_t,
        request: impl FnOnce(*const sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
        results: impl FnOnce(*mut sys::rd_kafka_event_t, *mut usize) -> *mut *const sys::rd_kafka_topic_result_t,
    ) -> anyhow::Result<Vec<ErrorCode>> {
        // SAFETY: the caller guarantees the kind of the request.
        let replies = unsafe { self.start_admin_request(kind, None, request) };
        let reply = self.wait_for_reply(&replies)?;
        let mut count = 0;
        let results = results(reply.ptr(), &raw mut count);
        // SAFETY: the queue receives only this reply, whose `count` results live as long as the reply.
        let errors = (0..count).map(|index| unsafe { sys::rd_kafka_topic_result_error(*results.add(index)) });
        Ok(errors.map(ErrorCode::from).filter(|&error| error != ErrorCode::NoError).collect())
    }
}

/// Returns the non-negative offsets in `entries`. Fails if any entry has an error.
pub(super) fn collect_valid_offsets(entries: Vec<PartitionOffset>) -> anyhow::Result<Offsets> {
    if let Some((partition, _, error)) = entries.iter().find(|entry| entry.2 != ErrorCode::NoError) {
        bail!(TransientError(format!("cannot look up the offset of {partition}: {error}")));
    }
    Ok(entries.into_iter().filter(|entry| entry.1 >= 0).map(|(partition, offset, _)| (partition, offset)).collect())
}
