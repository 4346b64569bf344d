//! Decides whether a denial is the event's fault or the service's.
//!
//! A 403 can mean that one tenant is blocked, or that the token for all has expired. The only proof is another event:
//! later ones are sent as probes, and the denied event is poison if it is denied again after a probe has succeeded.

use std::time::{Duration, Instant};

/// Probes go one event further at a time up to this distance, and then twice as far each time.
const LINEAR_PROBE_DISTANCE: usize = 8;
/// The last few events of a partition may have no later event to prove anything. If the sink has accepted events before,
/// at most `MAX_UNPROVEN_EVENTS` become poison without proof after this long.
const PROOF_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_UNPROVEN_EVENTS: usize = 16;

/// One partition's evidence about one sink.
#[derive(Default)]
pub struct Denials {
    consecutive_count: u32,
    has_accepted_event: bool,
    /// Denials of records up to this position need no further proof.
    proven_until: Option<i64>,
    /// The first denial since the last success that still lacks proof.
    unproven_since: Option<Instant>,
    /// The denial that the current round of probes is about, and the distance of its last probe.
    round: Option<(String, usize)>,
}

pub enum ProbeStep {
    /// Send the event that is this many pending events after the denied one.
    Send(usize),
    /// No probe succeeded: back off with this reason, and then retry the denied event.
    Stall(String),
}

impl Denials {
    /// Returns whether the event at `position` is poison. If it is not, a round of probes starts.
    pub fn record_denial(
        &mut self,
        position: i64,
        reason: &str,
        needs_proof: bool,
        limit: Option<u32>,
        now: Instant,
    ) -> bool {
        let is_over_limit = limit.is_some_and(|limit| self.consecutive_count >= limit);
        if !needs_proof && !is_over_limit || Some(position) <= self.proven_until {
            self.consecutive_count = self.consecutive_count.saturating_add(1);
            return true;
        }
        let help = if needs_proof { "" } else { " (see `max_consecutive_rejections`)" };
        self.round = Some((format!("{reason}; it accepts no later event either{help}"), 0));
        self.unproven_since.get_or_insert(now);
        false
    }

    pub fn record_success(&mut self) {
        *self = Denials { has_accepted_event: true, ..Denials::default() };
    }

    /// The probe of the record at `position` has succeeded.
    pub fn record_proof(&mut self, position: i64) {
        self.record_success();
        self.proven_until = Some(position);
    }

    /// Whether more events should be processed although the sink is stalled, since one of them may be the proof.
    pub fn needs_proof(&self) -> bool {
        self.unproven_since.is_some()
    }

    /// `pending_count` includes the denied event, and `last_position` is that of the last pending record.
    pub fn next_step(&mut self, pending_count: usize, last_position: i64, now: Instant) -> Option<ProbeStep> {
        let (reason, previous) = self.round.take()?;
        let distance = if previous < LINEAR_PROBE_DISTANCE { previous + 1 } else { previous * 2 };
        let distance = distance.min(pending_count.saturating_sub(1));
        if distance > previous {
            self.round = Some((reason, distance));
            return Some(ProbeStep::Send(distance));
        }
        let is_timed_out = self.unproven_since.is_some_and(|since| now >= since + PROOF_TIMEOUT);
        if is_timed_out && self.has_accepted_event && pending_count <= MAX_UNPROVEN_EVENTS {
            *self = Denials { proven_until: Some(last_position), ..Denials::default() };
        }
        Some(ProbeStep::Stall(reason))
    }
}
