//! Membership of a consumer group, and its committed offsets. It fetches no records.

use std::ptr::{self, NonNull};
use std::time::Duration;

use rdkafka::types::RDKafkaType;
use rdkafka::{TopicPartitionList, bindings as sys};

use super::admin_client::REQUEST_TIMEOUT;
use super::client::{
    Client, build_commit_list, build_partition_list, check_code, copy_c_string, read_commit_list, take_error,
};
use super::{ErrorCode, Partition, Properties};
use crate::record::Checkpoints;
use crate::task::{TransientError, Waker};

pub struct GroupMember {
    client: Client,
}

pub enum GroupEvent {
    /// The owner must call [`GroupMember::acknowledge_assignment`].
    Assign(Vec<Partition>),
    /// The owner must call [`GroupMember::acknowledge_revocation`].
    Revoke(Vec<Partition>),
    /// The result of [`GroupMember::commit_async`].
    Committed(Result<(), ErrorCode>),
}

impl GroupMember {
    /// Returns the `user` properties merged with wasmweir's defaults and overrides.
    pub fn build_properties(user: &Properties) -> Properties {
        let mut properties = user
            .clone()
            .without("transactional.id")
            .with_source_defaults()
            // The offline check of a source's properties needs a group.
            .with_default("group.id", "wasmweir-without-group")
            .with_default("allow.auto.create.topics", false)
            // librdkafka has no position of its own to commit or reset.
            .with("enable.auto.commit", false)
            .with("auto.offset.reset", "error");
        if user.get("group.protocol") != Some("consumer") {
            properties = properties.with_default("partition.assignment.strategy", "cooperative-sticky");
        }
        properties
    }

    pub fn new(user: &Properties, waker: Waker) -> anyhow::Result<GroupMember> {
        let mut client = Client::new(&GroupMember::build_properties(user), RDKafkaType::RD_KAFKA_CONSUMER)?;
        client.events.set_waker(waker);
        Ok(GroupMember { client })
    }

    /// Must be called frequently: polling keeps the member in its group.
    pub fn next_event(&self) -> Option<GroupEvent> {
        loop {
            let event = self.client.next_event()?;
            let entries = event.partitions();
            let partitions = || entries.iter().map(|entry| entry.0.clone()).collect();
            return Some(match (event.kind(), event.error()) {
                (sys::RD_KAFKA_EVENT_REBALANCE, ErrorCode::AssignPartitions) => GroupEvent::Assign(partitions()),
                (sys::RD_KAFKA_EVENT_REBALANCE, _) => GroupEvent::Revoke(partitions()),
                (sys::RD_KAFKA_EVENT_OFFSET_COMMIT, error) => {
                    let mut errors = entries.iter().map(|entry| entry.2).chain([error]);
                    GroupEvent::Committed(errors.find(|&error| error != ErrorCode::NoError).map_or(Ok(()), Err))
                }
                _ => continue,
            });
        }
    }

    pub fn subscribe(&self, topics: &[&str]) -> Result<(), ErrorCode> {
        let mut list = TopicPartitionList::new();
        topics.iter().for_each(|topic| _ = list.add_topic_unassigned(topic));
        // SAFETY: the handle and the list are live.
        check_code(unsafe {
            match topics {
                [] => sys::rd_kafka_unsubscribe(self.client.handle()),
                _ => sys::rd_kafka_subscribe(self.client.handle(), list.ptr()),
            }
        })
    }

    /// An eager group revokes and reassigns all partitions. A cooperative one is incremental.
    fn is_eager(&self) -> bool {
        // SAFETY: the handle is live, and the string is static.
        unsafe { copy_c_string(sys::rd_kafka_rebalance_protocol(self.client.handle())) == "EAGER" }
    }

    /// librdkafka is given no partitions, because it would fetch them. It tracks the group's assignment separately.
    pub fn acknowledge_assignment(&self) -> anyhow::Result<()> {
        let (handle, empty) = (self.client.handle(), TopicPartitionList::new());
        // SAFETY: the handle and the list are live.
        unsafe {
            if self.is_eager() {
                check_code(sys::rd_kafka_assign(handle, empty.ptr()))?;
            } else {
                take_error(sys::rd_kafka_incremental_assign(handle, empty.ptr()))?;
            }
        }
        Ok(())
    }

    pub fn acknowledge_revocation(&self) -> anyhow::Result<()> {
        let (handle, empty) = (self.client.handle(), TopicPartitionList::new());
        // SAFETY: the handle and the list are live.
        unsafe {
            if self.is_eager() {
                check_code(sys::rd_kafka_assign(handle, ptr::null()))?;
            } else {
                take_error(sys::rd_kafka_incremental_unassign(handle, empty.ptr()))?;
            }
        }
        Ok(())
    }

    /// Whether the group may already have reassigned this member's partitions.
    fn is_evicted(&self) -> bool {
        // SAFETY: the handle is live.
        unsafe { sys::rd_kafka_assignment_lost(self.client.handle()) != 0 }
    }

    /// Returns an empty string while the consumer is not a group member.
    pub fn get_member_id(&self) -> String {
        // SAFETY: the metadata is live.
        self.get_group_metadata().map_or_else(String::new, |metadata| unsafe {
            copy_c_string(sys::rd_kafka_consumer_group_metadata_member_id(metadata.ptr()))
        })
    }

    /// Starts a commit, whose result is a [`GroupEvent::Committed`].
    pub fn commit_async(&self, offsets: &Checkpoints) -> Result<(), ErrorCode> {
        let list = build_commit_list(offsets);
        // SAFETY: the handle, the list and the queue are live.
        check_code(unsafe {
            sys::rd_kafka_commit_queue(
                self.client.handle(),
                list.ptr(),
                self.client.events.ptr(),
                None,
                ptr::null_mut(),
            )
        })
    }

    /// Commits `offsets` and blocks until the broker responds.
    pub fn commit_sync(&self, offsets: &Checkpoints) -> Result<(), ErrorCode> {
        let list = build_commit_list(offsets);
        // SAFETY: the handle and the list are live.
        check_code(unsafe { sys::rd_kafka_commit(self.client.handle(), list.ptr(), 0) })
    }

    /// Returns the group's committed offset for each of `partitions` that has one. Blocks.
    pub fn fetch_committed_offsets<'a>(
        &self,
        partitions: impl IntoIterator<Item = &'a Partition>,
    ) -> anyhow::Result<Checkpoints> {
        let list = build_partition_list(partitions.into_iter().map(|partition| (partition, 0)));
        if list.count() == 0 {
            return Ok(Checkpoints::new());
        }
        // SAFETY: the handle and the list are live.
        unsafe {
            check_code(sys::rd_kafka_committed(self.client.handle(), list.ptr(), REQUEST_TIMEOUT.as_millis() as i32))
                .map_err(|error| TransientError(format!("cannot fetch the group's committed offsets: {error}")))?;
            read_commit_list(list.ptr())
        }
    }

    /// Returns the metadata that a transaction needs to commit this member's offsets. `None` while the consumer is not
    /// a member: a broker would accept such a commit without checking partition ownership.
    pub fn get_group_metadata(&self) -> Option<GroupMetadata> {
        // SAFETY: the handle is live, and `GroupMetadata` takes ownership of the returned pointer.
        let metadata =
            GroupMetadata(NonNull::new(unsafe { sys::rd_kafka_consumer_group_metadata(self.client.handle()) })?);
        // SAFETY: the metadata is live.
        let is_member = unsafe {
            sys::rd_kafka_consumer_group_metadata_generation_id(metadata.ptr()) >= 0
                && !copy_c_string(sys::rd_kafka_consumer_group_metadata_member_id(metadata.ptr())).is_empty()
        };
        (is_member && !self.is_evicted()).then_some(metadata)
    }

    pub fn get_fatal_error(&self) -> Option<String> {
        self.client.get_fatal_error()
    }

    pub fn report_error(&self, message: String) {
        self.client.report_error(message);
    }
}

/// Leaves the group, unless it is a static member. Has no timeout, and can block for long if the brokers are down.
impl Drop for GroupMember {
    fn drop(&mut self) {
        let handle = self.client.handle();
        // SAFETY: the handle and the queue are live. During close, librdkafka treats any assign call as an unassign.
        unsafe {
            if take_error(sys::rd_kafka_consumer_close_queue(handle, self.client.events.ptr())).is_err() {
                return;
            }
            sys::rd_kafka_assign(handle, ptr::null());
            while sys::rd_kafka_consumer_closed(handle) == 0 {
                match self.next_event() {
                    Some(GroupEvent::Assign(_) | GroupEvent::Revoke(_)) => {
                        sys::rd_kafka_assign(handle, ptr::null());
                    }
                    _ => std::thread::sleep(Duration::from_millis(2)),
                }
            }
        }
    }
}

pub struct GroupMetadata(NonNull<sys::rd_kafka_consumer_group_metadata_t>);

// SAFETY: the metadata is an owned copy with no other references.
unsafe impl Send for GroupMetadata {}

impl GroupMetadata {
    pub(super) fn ptr(&self) -> *mut sys::rd_kafka_consumer_group_metadata_t {
        self.0.as_ptr()
    }
}

impl Drop for GroupMetadata {
    fn drop(&mut self) {
        // SAFETY: this owns the metadata.
        unsafe { sys::rd_kafka_consumer_group_metadata_destroy(self.ptr()) }
    }
}
