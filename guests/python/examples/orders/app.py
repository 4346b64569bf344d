"""Keeps the large orders and flattens each to five fields."""

import wasmweir


@wasmweir.mapper(
    reads=[
        "value.order_id",
        "value.amount",
        "value.currency",
        "value.customer.id",
        "value.customer.country",
    ]
)
def summarise(record: wasmweir.Record, config: wasmweir.Config) -> wasmweir.Event | None:
    order = record.value
    amount = order["amount"]
    if amount <= 1000:
        return None
    customer = order["customer"]
    return wasmweir.emit(
        {
            "order_id": order["order_id"],
            "customer_id": customer["id"],
            "country": customer["country"],
            "amount": amount,
            "currency": order["currency"],
        }
    )
