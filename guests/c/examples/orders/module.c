// Keeps the orders above 1000, and reshapes each into five fields.
#include "sdk/wasmweir.h"

void ww_setup(const ww_json *config) {
  (void)config;
  ww_reads("value.order_id", "value.amount", "value.currency", "value.customer.id",
           "value.customer.country");
}

void ww_map(const ww_record *record) {
  const ww_json *order = record->value;
  const ww_json *amount = ww_get(order, "amount");
  if (ww_as_number(amount) <= 1000)
    return;

  const ww_json *customer = ww_get(order, "customer");
  ww_json *summary = ww_object();
  ww_put(summary, "order_id", ww_get(order, "order_id"));
  ww_put(summary, "customer_id", ww_get(customer, "id"));
  ww_put(summary, "country", ww_get(customer, "country"));
  ww_put(summary, "amount", amount);
  ww_put(summary, "currency", ww_get(order, "currency"));
  ww_emit(summary);
}
