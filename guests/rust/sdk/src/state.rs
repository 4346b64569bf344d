//! The state that a processor's functions receive.

/// The state of one key. Changes to `value` and `timer` are stored if the function succeeds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State<'a, T = crate::Json> {
    pub key: &'a str,
    /// The record's event time, or the time of the timer that has fired, in milliseconds since the Unix epoch.
    pub time: i64,
    /// Stored as JSON. A value that serializes as `null` becomes `None`.
    pub value: Option<T>,
    /// The event time at which the timer function will be called.
    pub timer: Option<i64>,
}

impl<T> State<'_, T> {
    /// Replaces the key's timer. `millis` is an event time, like `time`.
    pub fn set_timer(&mut self, millis: i64) {
        self.timer = Some(millis);
    }

    pub fn clear_timer(&mut self) {
        self.timer = None;
    }

    /// Removes the value and the timer.
    pub fn clear(&mut self) {
        (self.value, self.timer) = (None, None);
    }
}
