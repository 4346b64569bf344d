"""Keeps the records whose amount is above the step's `config.min`."""

import wasmweir


# The record contains only the paths in `reads`. Omit `reads` to get all fields, which is slower.
@wasmweir.filter(reads=["value.amount"], config={"min": float})
def keep(record: wasmweir.Record, config: wasmweir.Config) -> bool:
    amount: float = record.value["amount"]
    minimum: float = config["min"]
    return amount > minimum
