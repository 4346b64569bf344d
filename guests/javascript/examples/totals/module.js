import { defineProcessor } from "./sdk/processor.js";
import { emit } from "./sdk/wasmweir.js";

const reads = ["value.amount", "value.order_id"];

export const { setup, migration, processor } = defineProcessor(
  { reads },
  ({ value: order }, state) => {
    const total = (state.value ?? 0) + order.amount;
    state.value = total;
    return emit({ order_id: order.order_id, total });
  },
);
