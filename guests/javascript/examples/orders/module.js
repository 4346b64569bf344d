import { defineMapper, emit } from "./sdk/wasmweir.js";

const reads = [
  "value.order_id",
  "value.amount",
  "value.currency",
  "value.customer.id",
  "value.customer.country",
];

export const { setup, mapper } = defineMapper({ reads }, ({ value: order }) => {
  if (order.amount <= 1000) return null;
  return emit({
    order_id: order.order_id,
    customer_id: order.customer.id,
    country: order.customer.country,
    amount: order.amount,
    currency: order.currency,
  });
});
