//! A seeded stream of payments with disorder, late records, key skew, repeats and an empty partition.
//!
//! In a live run, an idle partition's watermark rises to that of the others, and then follows the wall clock. Lateness
//! is deterministic nevertheless: an on-time record is at most 90 minutes behind any record of its own or an earlier
//! chunk, which leaves 30 minutes of `GRACE`, and a late record is about 12 hours behind the previous
//! record of its partition.

use super::*;

/// The last one is empty.
pub const PARTITION_COUNT: i32 = 4;
pub const GRACE: i64 = 2 * HOUR;
/// Each chunk must be acknowledged before the next is sent.
pub const CHUNK_LENGTH: usize = 50;

const PAYMENT_COUNT: usize = 1500;
const MAX_DISORDER_MINUTES: i64 = 30;
const MAX_REPEAT_DISTANCE: usize = 10;

pub const CREATE_TABLE_SQL: &str = "CREATE TABLE input (
    sequence_number serial, source_partition int, id int, account text, merchant text, event_time bigint,
    amount numeric, card int)";

#[derive(Clone, Copy)]
pub struct Payment {
    id: usize,
    /// The record key.
    account: u32,
    merchant: u32,
    time: i64,
    cents: Option<i32>,
    card: u32,
    is_late: bool,
}

impl Payment {
    /// With skewed accounts, partitions 0, 1 and 2 have about 80%, 17% and 3% of the records.
    fn get_partition(&self) -> i32 {
        match self.account {
            0..10 => 0,
            10..18 => 1,
            _ => 2,
        }
    }

    fn format_amount(&self) -> String {
        self.cents.map_or("null".to_owned(), |cents| format!("{:.2}", f64::from(cents) / 100.0))
    }

    pub fn to_record(self) -> Record {
        let Payment { id, account, merchant, time, card, is_late, .. } = self;
        // Half of the null amounts are missing fields.
        let is_missing = self.cents.is_none() && id.is_multiple_of(2);
        let amount = if is_missing { String::new() } else { format!(r#","amount":{}"#, self.format_amount()) };
        let value = format!(
            r#"{{"id":{id},"merchant":"m{merchant}","time":{time},"card":{card},"is_late":{is_late}{amount}}}"#
        );
        (self.get_partition(), Some(format!("a{account}")), value)
    }

    pub fn to_sql_row(self) -> String {
        let Payment { id, account, merchant, time, card, .. } = self;
        let (partition, amount) = (self.get_partition(), self.format_amount());
        format!("(DEFAULT, {partition}, {id}, 'a{account}', 'm{merchant}', {time}, {amount}, {card})")
    }
}

/// Returns a number below 20. Over a third are 0.
fn generate_skewed_key(rng: &mut fastrand::Rng) -> u32 {
    (rng.f64().powi(3) * 20.0) as u32
}

/// Times are whole minutes, so that many are equal, on a window's boundary, or exactly one session gap apart.
pub fn generate_payments(seed: u64) -> Vec<Payment> {
    let (mut rng, mut payments) = (fastrand::Rng::with_seed(seed), Vec::<Payment>::new());
    let mut originals = Vec::new();
    for id in 0..PAYMENT_COUNT {
        let payment = Payment {
            id,
            account: generate_skewed_key(&mut rng),
            merchant: generate_skewed_key(&mut rng),
            time: START_TIME + 60 * (id as i64 - rng.i64(0..=MAX_DISORDER_MINUTES)),
            cents: Some(rng.i32(-5000..100_000)).filter(|_| rng.u8(..8) > 0),
            card: rng.u32(..60),
            is_late: false,
        };
        originals.push(payment);
        payments.push(payment);
        let original = originals[id.saturating_sub(rng.usize(..MAX_REPEAT_DISTANCE))];
        payments.extend(match rng.u8(..20) {
            0 | 1 => Some(original),
            2 | 3 => Some(Payment { account: generate_skewed_key(&mut rng), ..original }),
            4 => Some(Payment { id: PAYMENT_COUNT + id, time: payment.time - 12 * HOUR, is_late: true, ..payment }),
            _ => None,
        });
    }
    payments
}

/// Returns a payment for each non-empty partition, which closes every window of `generate_payments`.
pub fn create_final_payments() -> [Payment; 3] {
    let (id, time) = (2 * PAYMENT_COUNT, START_TIME + 240 * HOUR);
    [0, 10, 18].map(|account| Payment { id, account, merchant: 0, time, cents: None, card: 0, is_late: false })
}
