//! Requests that find out who uses a group and what the credentials may do. None of them changes anything. Each blocks.

use std::ffi::CString;
use std::sync::Arc;

use anyhow::{bail, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{EndTxnRequest, ProducerId, TransactionalId};
use rdkafka::bindings::{self as sys, rd_kafka_AclOperation_t as NativeOperation};
use rdkafka::types::RDKafkaRespErr;

use super::admin_client::REQUEST_TIMEOUT;
use super::client::check_code;
use super::wire::{Address, Connection, Connector, LazyConnection};
use super::{AdminClient, Properties};
use crate::net;
use crate::task::TransientError;

/// What an ACL allows on a topic. `Debug` gives Kafka's name for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TopicOperation {
    Describe,
    DescribeConfigs,
    Read,
    Write,
    Delete,
}

impl TopicOperation {
    fn from_native(operation: NativeOperation) -> Option<TopicOperation> {
        Some(match operation {
            NativeOperation::RD_KAFKA_ACL_OPERATION_DESCRIBE => TopicOperation::Describe,
            NativeOperation::RD_KAFKA_ACL_OPERATION_DESCRIBE_CONFIGS => TopicOperation::DescribeConfigs,
            NativeOperation::RD_KAFKA_ACL_OPERATION_READ => TopicOperation::Read,
            NativeOperation::RD_KAFKA_ACL_OPERATION_WRITE => TopicOperation::Write,
            NativeOperation::RD_KAFKA_ACL_OPERATION_DELETE => TopicOperation::Delete,
            _ => return None,
        })
    }
}

impl AdminClient {
    /// What the credentials may do with an existing topic. `None` if the broker does not report it.
    pub fn fetch_authorized_operations(&self, topic: &str) -> anyhow::Result<Option<Vec<TopicOperation>>> {
        let read_operations = |description: *const sys::rd_kafka_TopicDescription_t| {
            let mut count = 0;
            // SAFETY: the description is live, and its array is null or has `count` elements.
            let operations = unsafe {
                let operations = sys::rd_kafka_TopicDescription_authorized_operations(description, &raw mut count);
                (!operations.is_null()).then(|| std::slice::from_raw_parts(operations, count))
            };
            operations.map(|operations| operations.iter().copied().filter_map(TopicOperation::from_native).collect())
        };
        Ok(self.read_topic_description(topic, None, true, read_operations)?.flatten())
    }

    /// A static member counts until its session has timed out.
    pub fn count_group_members(&self, group: &str) -> anyhow::Result<usize> {
        let c_group = CString::new(group)?;
        // SAFETY: the handle and the name are live, and the request copies the name. The description and its error
        // live as long as `reply`.
        unsafe {
            let replies = self.start_admin_request(
                sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS,
                None,
                |options, replies| {
                    let mut groups = [c_group.as_ptr()];
                    sys::rd_kafka_DescribeConsumerGroups(self.0.handle(), groups.as_mut_ptr(), 1, options, replies);
                },
            );
            let (reply, mut count) = (self.wait_for_reply(&replies)?, 0);
            let descriptions = sys::rd_kafka_DescribeConsumerGroups_result_groups(
                sys::rd_kafka_event_DescribeConsumerGroups_result(reply.ptr()),
                &raw mut count,
            );
            ensure!(count == 1, "Kafka returned {count} descriptions of group {group}");
            let code = sys::rd_kafka_error_code(sys::rd_kafka_ConsumerGroupDescription_error(*descriptions));
            match check_code(code) {
                Ok(()) => Ok(sys::rd_kafka_ConsumerGroupDescription_member_count(*descriptions)),
                Err(_) if code == RDKafkaRespErr::RD_KAFKA_RESP_ERR_GROUP_ID_NOT_FOUND => Ok(0),
                Err(error) => bail!("cannot describe group {group}: {error}"),
            }
        }
    }
}

/// Whether the credentials have the Write ACL on the transactional ID `id`.
///
/// Initializing a producer would fence the one that is running. This ends the transaction of a producer ID that cannot
/// exist instead: any broker checks the ACL first, and then rejects the request.
pub fn can_write_transactions(properties: &Properties, id: &str) -> anyhow::Result<bool> {
    let request = EndTxnRequest::default()
        .with_transactional_id(TransactionalId(id.to_owned().into()))
        .with_producer_id(ProducerId(-1))
        .with_producer_epoch(-1);
    let connector = Arc::new(Connector::new(properties)?);
    let mut last_error = "`bootstrap.servers` has no valid address".to_owned();
    for address in Address::parse_list(properties.get_servers()) {
        let mut connection = LazyConnection::new(connector.clone(), address);
        let response = connection.run_requests(REQUEST_TIMEOUT, async |connection: &mut Connection| {
            let version = connection.select_version::<EndTxnRequest>(0..=3)?;
            connection.send_request(&request, version).await
        });
        match net::get_runtime().block_on(response) {
            Ok(response) => return Ok(response.error_code != ResponseError::TransactionalIdAuthorizationFailed.code()),
            Err(error) => last_error = error,
        }
    }
    bail!(TransientError(last_error))
}
