//! Reports an account whose payments within a sliding period are too many, or too large in total.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};
use wasmweir_sdk::{Event, Number, Result, State, Value};

#[derive(Deserialize)]
struct Payment {
    amount: f64,
}

#[derive(Deserialize)]
struct Config {
    max_payments: usize,
    max_amount: f64,
    period_seconds: NonZeroU32,
}

#[derive(Default, Deserialize, Serialize)]
struct Account {
    /// The time and the amount of each payment within the last period.
    payments: Vec<(i64, f64)>,
    last_alert_time: Option<i64>,
}

#[derive(Serialize)]
struct Alert<'a> {
    account: &'a str,
    reason: &'a str,
    payments: usize,
    total: Number,
}

fn check_payment(Value(payment): Value<Payment>, state: &mut State<Account>, config: &Config) -> Result<Option<Event>> {
    let period_millis = i64::from(config.period_seconds.get()) * 1000;
    let account = state.value.get_or_insert_default();
    // Payments may be out of order, so the period ends at the latest one.
    let period_end = account.payments.iter().map(|&(time, _)| time).fold(state.time, i64::max);
    let is_in_period = |time: i64| time > period_end - period_millis;
    account.payments.push((state.time, payment.amount));
    account.payments.retain(|&(time, _)| is_in_period(time));
    state.timer = Some(period_end + period_millis);

    let (payment_count, total) = (account.payments.len(), account.payments.iter().map(|(_, amount)| amount).sum());
    let reason = if account.last_alert_time.is_some_and(is_in_period) {
        return Ok(None);
    } else if payment_count > config.max_payments {
        "velocity"
    } else if total > config.max_amount {
        "amount"
    } else {
        return Ok(None);
    };
    account.last_alert_time = Some(period_end);
    Ok(Some(Event::new(Alert { account: state.key, reason, payments: payment_count, total: Number::from_f64(total)? })))
}

fn clear_account(state: &mut State<Account>) {
    state.clear();
}

wasmweir_sdk::processor!(check_payment, on_timer = clear_account);
