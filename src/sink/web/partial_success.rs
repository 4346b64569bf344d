//! OTLP's partial success.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use prost::Message;

use super::scheduler::ScheduledEvent;
use crate::record::Events;

/// The fields that the export responses of all three signals share.
#[derive(Message)]
struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected: i64,
}

/// Returns the number of rejected items in `response`. Some receivers acknowledge with a non-standard body.
pub fn count_rejected_items(response: &[u8]) -> i64 {
    // Some receivers respond to a Protobuf request in OTLP's JSON encoding.
    if let Ok(json) = serde_json::from_slice::<serde_json::Value>(response) {
        let mut members = json["partialSuccess"].as_object().into_iter().flatten();
        let count = members.find(|(name, _)| name.starts_with("rejected")).map(|(_, count)| count);
        return count.and_then(|count| count.as_i64().or_else(|| count.as_str()?.parse().ok())).unwrap_or(0);
    }
    ExportResponse::decode(response).unwrap_or_default().partial_success.map_or(0, |partial| partial.rejected)
}

/// The events of partially accepted requests, with the rejection reason. OTLP forbids resending them, and does not
/// identify the rejected items, so each event is rejected locally when the runtime retries it.
#[derive(Default)]
pub struct PartialRejections(HashMap<(usize, usize), (Weak<Events>, Arc<str>)>);

impl PartialRejections {
    /// The `Weak` in the map's value prevents reuse of the address.
    fn get_event_id(event: &ScheduledEvent) -> (usize, usize) {
        (Arc::as_ptr(&event.events).addr(), event.index)
    }

    pub fn insert(&mut self, events: &[ScheduledEvent], reason: &str) {
        let reason = Arc::<str>::from(reason);
        self.0.retain(|_, (events, _)| events.strong_count() > 0);
        self.0.extend(
            events.iter().map(|event| (Self::get_event_id(event), (Arc::downgrade(&event.events), reason.clone()))),
        );
    }

    pub fn get_reason(&self, event: &ScheduledEvent) -> Option<String> {
        self.0.get(&Self::get_event_id(event)).map(|(_, reason)| reason.to_string())
    }
}
