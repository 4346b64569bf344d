"""Emits each order's id with the running total of its key."""

import wasmweir


@wasmweir.processor(reads=["value.amount", "value.order_id"])
def add_order(
    record: wasmweir.Record, state: wasmweir.State, config: wasmweir.Config
) -> wasmweir.Event:
    order = record.value
    state.value = total = (state.value or 0) + order["amount"]
    return wasmweir.emit({"order_id": order["order_id"], "total": total})
