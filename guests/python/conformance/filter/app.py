"""The filter that every language's SDK must run with the same results."""

import wasmweir


@wasmweir.filter(reads=["value.amount", "headers.mode"], config={"min": float})
def keep(record: wasmweir.Record, config: wasmweir.Config) -> bool:
    if record.headers.get("mode") == "fail":
        raise wasmweir.Failure("asked to fail")
    if record.value is None:
        return True
    amount = record.value["amount"]
    if isinstance(amount, bool) or not isinstance(amount, int | float):
        raise wasmweir.Failure("amount is not a number")
    minimum: float = config["min"]
    return amount > minimum
