use serde::Serialize;
use wasmweir_sdk::{Event, Json, Number, Record, Result, State};

#[derive(Serialize)]
struct Snapshot<'a> {
    key: &'a str,
    time: i64,
    state: &'a Option<Json>,
    timer: Option<i64>,
}

fn create_snapshot(state: &State) -> Event {
    Event::new(Snapshot { key: state.key, time: state.time, state: &state.value, timer: state.timer })
}

fn create_total(total: f64) -> Result<Json> {
    Ok(Json::Object([("total".to_owned(), Json::Number(Number::from_f64(total)?))].into()))
}

fn process_record(record: Record, state: &mut State) -> Result<Option<Event>> {
    let value = &record.value;
    match record.header("op").unwrap_or_default() {
        "get" => return Ok(Some(create_snapshot(state))),
        "add" => {
            let total = state.value.as_ref().and_then(|stored| stored["total"].as_f64()).unwrap_or(0.0);
            state.value = Some(create_total(total + value["n"].as_f64().ok_or("expected a number")?)?);
            return Ok(Some(Event::new(&state.value)));
        }
        "set" => state.value = Some(value["state"].clone()),
        "clear" => state.clear(),
        "timer" => match value["at"].as_f64() {
            Some(millis) => state.set_timer(millis as i64),
            None => state.clear_timer(),
        },
        "keep" => {
            state.value = Some(create_total(0.0)?);
            return Ok(Some(Event::unchanged()));
        }
        "fail" => {
            state.value = Some(create_total(-1.0)?);
            state.set_timer(1);
            return Err("requested failure".into());
        }
        _ => return Err("unknown op".into()),
    }
    Ok(None)
}

fn expire_state(state: &mut State) -> Event {
    let event = create_snapshot(state);
    state.clear();
    event
}

fn migrate_total(total: f64, version: u32) -> Result<Json> {
    if version == 1 { create_total(total) } else { Err(format!("unknown state version {version}").into()) }
}

wasmweir_sdk::processor!(process_record, on_timer = expire_state, state_version = 2, migrate = migrate_total);
