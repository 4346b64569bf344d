"""Reports each account whose payments exceed `config.limit` within an hour of its first one."""

import wasmweir

HOUR_MS = 60 * 60 * 1000


# The record contains only the paths in `reads`. `state` belongs to the step's `key`.
@wasmweir.processor(reads=["value.amount"], config={"limit": float})
def detect(
    record: wasmweir.Record, state: wasmweir.State, config: wasmweir.Config
) -> wasmweir.Event | None:
    if state.value is None:
        state.value = 0
        state.set_timer(state.time + HOUR_MS)
    state.value += record.value["amount"]
    if state.value > config["limit"]:
        return wasmweir.emit({"account": state.key, "total": state.value})
    return None


@detect.on_timer
def expire(state: wasmweir.State, config: wasmweir.Config) -> None:
    state.clear()
