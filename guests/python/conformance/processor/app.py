"""The processor that every language's SDK must run with the same results."""

import wasmweir
from wasmweir import Config, Event, Record, State


def emit_state(state: State) -> Event:
    return wasmweir.emit(
        {"key": state.key, "time": state.time, "state": state.value, "timer": state.timer}
    )


@wasmweir.processor(state_version=2)
def process(record: Record, state: State, config: Config) -> Event | None:
    value = record.value
    match record.headers.get("op"):
        case "get":
            return emit_state(state)
        case "add":
            if state.value is None:
                state.value = {"total": 0}
            state.value["total"] += value["n"]
            return wasmweir.emit(state.value)
        case "set":
            state.value = value["state"]
        case "clear":
            state.clear()
        case "timer" if "at" in value:
            state.set_timer(value["at"])
        case "timer":
            state.clear_timer()
        case "keep":
            state.value = {"total": 0}
            return wasmweir.unchanged()
        case "fail":
            state.value = {"total": -1}
            state.set_timer(1)
            raise wasmweir.Failure("requested failure")
        case _:
            raise wasmweir.Failure("unknown op")
    return None


@process.on_timer
def expire(state: State, config: Config) -> Event:
    event = emit_state(state)
    state.clear()
    return event


@process.migrate
def migrate(value: object, version: int) -> object:
    if version != 1:
        raise wasmweir.Failure(f"unknown state version {version}")
    return {"total": value}
