//! A table's event time. Each upstream partition is a channel with its own watermark, and the table has their minimum.
//!
//! An idle channel is never ignored, since its reader may have crashed. Instead, each time that it reports having been
//! read to its end, it rises to what the others had reached at its previous report. Without reports, time stands still.

use serde::{Deserialize, Serialize};

/// A channel without records counts as idle after this long. Its producer may still have had some in its buffer.
pub const IDLE_TIMEOUT_MILLIS: i64 = 1000;

/// How many channels a clock has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Channels {
    Fixed(usize),
    /// One for each original partition that has appeared, in a file of stored records.
    Discovered,
    /// As `Discovered`, where a partition may start after the others have ended. So there is no watermark.
    Unordered,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Clock {
    channels: Vec<Channel>,
    watermark: i64,
    /// Windows and timers up to this time are due. It lags the watermark while an earlier step has timers to fire.
    pub closed_until: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Channel {
    id: u32,
    watermark: i64,
    hold: i64,
    /// Set if no record has arrived since it was last read to its end.
    #[serde(skip)]
    idle: Option<IdlePeriod>,
}

#[derive(Clone, Copy, Debug)]
struct IdlePeriod {
    /// The highest watermark of any channel at the start of the period.
    highest_watermark: i64,
    millis: i64,
    is_first: bool,
}

/// What the writer of a repartition topic sends to each of its partitions.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Marker {
    pub watermark: i64,
    /// The writer has a timer that may emit an event just after this time.
    pub hold: i64,
    /// Set if it has read its input to the end: for how long it has been doing so since its last marker.
    pub caught_up_millis: Option<i64>,
    /// It has had events in that time.
    pub is_active: bool,
    /// By the wall clock.
    pub sent_at: i64,
}

/// Compares what is stored.
impl PartialEq for Channel {
    fn eq(&self, other: &Channel) -> bool {
        (self.id, self.watermark, self.hold) == (other.id, other.watermark, other.hold)
    }
}

impl Channel {
    fn new(id: u32) -> Channel {
        Channel { id, watermark: i64::MIN, hold: i64::MAX, idle: None }
    }
}

impl Clock {
    pub fn new(channels: Channels) -> Clock {
        let ids = match channels {
            Channels::Fixed(count) => 0..count as u32,
            Channels::Discovered => 0..0,
            Channels::Unordered => u32::MAX - 1..u32::MAX,
        };
        Clock { channels: ids.map(Channel::new).collect(), watermark: i64::MIN, closed_until: i64::MIN }
    }

    /// `i64::MIN` until every channel has one.
    #[inline]
    pub fn get_watermark(&self) -> i64 {
        self.watermark
    }

    pub fn get_hold(&self) -> i64 {
        self.channels.iter().map(|channel| channel.hold).min().unwrap_or(i64::MAX)
    }

    pub fn count_channels(&self) -> usize {
        self.channels.len()
    }

    /// Returns the index of the channel `id`, and adds it if it is new.
    pub fn find_channel(&mut self, id: u32) -> usize {
        self.channels.iter().position(|channel| channel.id == id).unwrap_or_else(|| {
            self.channels.push(Channel::new(id));
            self.channels.len() - 1
        })
    }

    /// The watermark that decides whether a record of `channel` is late. It does not depend on the other channels, and
    /// therefore not on the order in which they are read.
    #[inline]
    pub fn get_channel_watermark(&self, channel: usize) -> i64 {
        self.channels[channel].watermark.max(self.closed_until)
    }

    /// Records that `channel` is not idle, and raises its watermark.
    #[inline]
    pub fn observe_watermark(&mut self, channel: usize, watermark: i64) {
        self.channels[channel].idle = None;
        self.raise_channel(channel, watermark);
    }

    #[inline]
    fn raise_channel(&mut self, channel: usize, watermark: i64) {
        let previous = self.channels[channel].watermark;
        if watermark > previous {
            self.channels[channel].watermark = watermark;
            if previous <= self.watermark {
                let lowest = self.channels.iter().map(|channel| channel.watermark).min();
                self.watermark = self.watermark.max(lowest.unwrap_or(i64::MIN));
            }
        }
    }

    /// Applies a marker, whose watermark is for this table if `is_receiver`, and otherwise for an earlier one.
    pub fn apply_marker(&mut self, channel: usize, marker: &Marker, is_receiver: bool) {
        self.channels[channel].hold = marker.hold;
        if is_receiver && marker.watermark > self.channels[channel].watermark {
            self.observe_watermark(channel, marker.watermark);
        }
    }

    /// Reports that `channel` has been read to its end for another `millis`. With `follows_wall_clock`, the watermark
    /// advances by as much while every channel is idle.
    pub fn report_caught_up(&mut self, channel: usize, millis: i64, follows_wall_clock: bool) {
        let mut is_first = true;
        if let Some(period) = &mut self.channels[channel].idle {
            period.millis += millis;
            let period = *period;
            if period.millis < IDLE_TIMEOUT_MILLIS {
                return;
            }
            let is_idle =
                |(index, other): (usize, &Channel)| index == channel || other.idle.is_some_and(|it| !it.is_first);
            let advances =
                follows_wall_clock && self.watermark > i64::MIN && self.channels.iter().enumerate().all(is_idle);
            let advanced = if advances { self.watermark.saturating_add(period.millis) } else { i64::MIN };
            self.raise_channel(channel, period.highest_watermark.max(advanced));
            is_first = false;
        }
        self.channels[channel].idle = Some(IdlePeriod { highest_watermark: self.find_highest(), millis: 0, is_first });
    }

    /// Raises every channel to `millis` after the highest, once all have been read to their ends.
    pub fn raise_to_highest(&mut self, millis: i64) {
        let highest = Some(self.find_highest()).filter(|&it| it > i64::MIN).map_or(i64::MIN, |it| it + millis);
        (0..self.channels.len()).for_each(|channel| self.raise_channel(channel, highest));
    }

    fn find_highest(&self) -> i64 {
        self.channels.iter().map(|channel| channel.watermark).max().unwrap_or(i64::MIN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_clock(watermarks: &[i64]) -> Clock {
        let mut clock = Clock::new(Channels::Fixed(watermarks.len()));
        watermarks.iter().enumerate().for_each(|(channel, &watermark)| clock.observe_watermark(channel, watermark));
        clock
    }

    #[test]
    fn idle_channel_rises_only_to_what_the_others_had_reached_at_its_previous_report() {
        let mut clock = create_clock(&[5000, i64::MIN]);
        clock.report_caught_up(1, 1000, true);
        clock.observe_watermark(0, 9_000_000);
        assert_eq!(clock.get_watermark(), i64::MIN);
        clock.report_caught_up(1, 1000, true);
        assert_eq!(clock.get_watermark(), 5000);
        // A record cancels the rise that the next report would cause.
        clock.observe_watermark(1, 6000);
        clock.report_caught_up(1, 1000, true);
        assert_eq!(clock.get_watermark(), 6000);
    }

    #[test]
    fn idle_input_advances_at_the_rate_of_the_wall_clock_until_a_channel_stops_reporting() {
        let mut clock = create_clock(&[0, 0, 0]);
        let mut report_for = |seconds: i64, channel_count: usize| {
            for index in 0..seconds as usize * 4 * channel_count {
                clock.report_caught_up(index % channel_count, 250, true);
            }
            clock.get_watermark()
        };
        let watermark = report_for(100, 3);
        assert!((97_000..=100_000).contains(&watermark), "{watermark}");
        assert!(report_for(1000, 2) <= watermark + 1000);
        assert!(report_for(2, 3) <= watermark + 3000);
    }
}
