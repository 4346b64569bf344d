use super::*;
use crate::{Json, Value};

const NO_TIMER: i64 = i64::MIN;

#[derive(Deserialize, Serialize)]
struct Payment {
    amount: f64,
}

#[derive(Deserialize)]
struct Config {
    limit: f64,
}

fn encode_words(words: impl IntoIterator<Item = usize>) -> Vec<u8> {
    words.into_iter().flat_map(|word| (word as u32).to_le_bytes()).collect()
}

/// Passes each envelope whole, with one of `values` as its value.
fn build_batch(values: &[&str]) -> Batch {
    let (mut input, mut text) = (encode_words([1, values.len(), 0, 0, 0]), String::new());
    for envelope in values.iter().map(|value| format!(r#"{{"value":{value}}}"#)) {
        input.extend(encode_words([20 + 16 * values.len() + text.len(), envelope.len() << 4 | 9, 0, 0]));
        text += &envelope;
    }
    Batch::new([input, text.into_bytes()].concat())
}

/// `keys` has each key, its value and its timer. The time of a record is 100 plus its index.
fn build_states(is_timer_batch: bool, keys: &[(&str, &str, i64)], key_indexes: &[usize]) -> Vec<u8> {
    let mut input = encode_words([keys.len(), key_indexes.len(), is_timer_batch.into(), 0]);
    let mut text = String::new();
    for (key, value, timer) in keys {
        let offset = 16 + 24 * keys.len() + 16 * key_indexes.len() + text.len();
        input.extend(encode_words([offset, key.len(), offset + key.len(), value.len()]));
        input.extend(timer.to_le_bytes());
        text.extend([*key, *value]);
    }
    for (&key_index, time) in key_indexes.iter().zip(100..) {
        input.extend(encode_words([key_index, 0, time, 0]));
    }
    [input, text.into_bytes()].concat()
}

/// Returns the operations of each record, separated by spaces.
fn run_processor<'a, F, T, S, I, C, D, A, B>(
    processor: Processor<F, T, S>,
    batch: &'a Batch,
    states: &[u8],
) -> Vec<String>
where
    F: RecordFunction<I, S, C, A>,
    T: TimerFunction<S, D, B>,
    S: Serialize + DeserializeOwned,
    I: Deserialize<'a>,
    C: DeserializeOwned + 'static,
    D: DeserializeOwned + 'static,
{
    processor.init_module(r#"{"limit":10}"#).unwrap();
    // The module's panic hook calls the host, which would abort a failing test.
    drop(std::panic::take_hook());
    let mut output = processor.process_batch(batch, states).into_iter();
    let (mut records, mut operations) = (Vec::new(), Vec::new());
    while let Some(code) = output.next() {
        match code {
            b'.' => records.push(std::mem::take(&mut operations).join(" ")),
            b'U' | b'w' => operations.push(char::from(code).to_string()),
            _ => {
                let length = u32::from_le_bytes(std::array::from_fn(|_| output.next().unwrap()));
                let operand = output.by_ref().take(length as usize);
                operations.push(String::from_utf8([code].into_iter().chain(operand).collect()).unwrap());
            }
        }
    }
    records
}

fn add_payment(Value(payment): Value<Payment>, state: &mut State<f64>) -> crate::Result<Event> {
    *state.value.get_or_insert(0.0) += payment.amount;
    if payment.amount < 0.0 {
        state.set_timer(1);
        return Err("negative amount".into());
    }
    Ok(Event::new((state.key, state.time, state.value, state.timer)))
}

#[test]
fn each_record_receives_the_state_that_the_previous_success_left() {
    let amounts = ["1", "2", "-5", "null", "3", "0"].map(|amount| format!(r#"{{"amount":{amount}}}"#));
    let batch = build_batch(&amounts.each_ref().map(String::as_str));
    let states = build_states(false, &[("a", "", NO_TIMER), ("é", "10", 7)], &[0, 1, 0, 1, 0, 1]);
    let expected = [
        r#"J["a",100,1.0,null] V1.0"#,
        r#"J["é",101,12.0,7] V12.0"#,
        "!negative amount",
        "!invalid type: null, expected f64",
        r#"J["a",104,4.0,null] V4.0"#,
        r#"J["é",105,12.0,7]"#,
    ];
    assert_eq!(run_processor(Processor::new(add_payment), &batch, &states), expected);
}

#[test]
fn writes_only_changes_and_keeps_exact_numbers() {
    fn store_value(Value(value): Value, state: &mut State) {
        if value.is_null() {
            return state.clear();
        }
        state.value = Some(value);
        state.set_timer(-5);
    }
    let batch = build_batch(&["null", "9007199254740993", "9007199254740993", "[]", "null"]);
    let states = build_states(false, &[("a", "", NO_TIMER)], &[0; 5]);
    assert_eq!(
        run_processor(Processor::new(store_value), &batch, &states),
        ["", "V9007199254740993 W-5", "", "V[]", "Vnull w"]
    );
}

#[test]
fn non_finite_value_fails_only_its_record() {
    let batch = build_batch(&[r#"{"amount":1e308}"#, r#"{"amount":-1}"#, r#"{"amount":0}"#]);
    let states = build_states(false, &[("a", "1e+308", NO_TIMER)], &[0; 3]);
    let records = run_processor(Processor::new(add_payment), &batch, &states);
    assert!(records[0].ends_with("] !cannot store the state: it contains a NaN or an infinity"), "{records:?}");
    assert_eq!(records[2], r#"J["a",102,1e+308,null]"#);
}

#[test]
fn stored_value_of_another_type_fails_without_its_data() {
    let states = build_states(false, &[("a", r#""secret""#, NO_TIMER)], &[0]);
    assert_eq!(
        run_processor(Processor::new(add_payment), &build_batch(&[r#"{"amount":1}"#]), &states),
        ["!the stored state does not match its type: invalid type: string, expected f64"]
    );
}

#[test]
fn rejects_a_projection_in_the_state() {
    fn store_payment(Value(payment): Value<Payment>, state: &mut State<Vec<Payment>>) -> crate::Result<()> {
        state.value.get_or_insert_default().push(payment);
        state.set_timer(1);
        Ok(())
    }
    let states = build_states(false, &[("a", "", NO_TIMER)], &[0]);
    let records = run_processor(Processor::new(store_payment), &build_batch(&[r#"{"amount":1}"#]), &states);
    assert!(records[0].starts_with("!cannot store the state: ") && records[0].contains("only its declared fields"));
}

#[test]
fn timer_batch_calls_the_timer_function_with_its_own_config() {
    fn expire_total(state: &mut State<f64>, config: &Config) -> Event {
        match state.value.take() {
            Some(total) => Event::new((state.key, state.time, total > config.limit)),
            None => Event::unchanged(),
        }
    }
    let (batch, states) =
        (Batch::new(Vec::new()), build_states(true, &[("a", "11", NO_TIMER), ("b", "", NO_TIMER)], &[0, 1]));
    assert_eq!(
        run_processor(Processor::new(add_payment).on_timer(expire_total), &batch, &states),
        [r#"J["a",100,true] Vnull"#, "!a timer has no record, so its function cannot return Event::unchanged()"]
    );
    assert!(run_processor(Processor::new(add_payment), &batch, &states)[0].contains("has no timer function"));
}

#[test]
fn migration_converts_clears_or_fails() {
    fn migrate_total(old: Json, version: u32) -> crate::Result<Option<f64>> {
        if version == 1 { Ok(old["total"].as_f64()) } else { Err("unknown version".into()) }
    }
    let processor = Processor::new(add_payment);
    assert_eq!((processor.get_state_version(), processor.can_migrate()), (1, false));
    assert!(processor.migrate_value(0, "1").unwrap_err().contains("has no migration"));

    let processor = processor.migrate(migrate_total).state_version(3);
    assert_eq!((processor.get_state_version(), processor.can_migrate()), (3, true));
    assert_eq!(processor.migrate_value(1, r#"{"total":1.5}"#).unwrap(), "1.5");
    assert_eq!(processor.migrate_value(1, "{}").unwrap(), "null");
    assert_eq!(processor.migrate_value(2, "{}").unwrap_err(), "unknown version");
}
