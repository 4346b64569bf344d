// Writes events and edits as operations. Only mappers and processors link this file.
#include "../internal.h"

ww_event_list ww_events;

static ww_event *add_event(void) {
  if (!ww_events.can_emit)
    ww_fail("events can only be emitted in ww_map, ww_process and ww_on_timer");
  ww_event *event = ww_alloc(sizeof(ww_event));
  *event = (ww_event){.offset = ww_output.size};
  *(ww_events.latest_event ? &ww_events.latest_event->next : &ww_events.first_event) = event;
  return ww_events.latest_event = event;
}

static ww_buffer *get_edit_buffer(ww_event *event) {
  if (!event->next)
    return &ww_output;
  ww_events.has_deferred_edits = true;
  return &event->deferred_edits;
}

ww_event *ww_emit_(const ww_json *json, const char *site) {
  return ww_edit_(add_event(), 'J', ww_get_text_(json, site));
}

ww_event *ww_emit_bytes_(ww_str bytes) {
  return ww_edit_(add_event(), 'B', bytes);
}

static ww_event *add_code(ww_event *event, char code) {
  ww_write_code(get_edit_buffer(event), code);
  return event;
}

ww_event *ww_emit_unchanged(void) {
  return add_code(add_event(), 'U');
}

ww_event *ww_emit_tombstone(void) {
  return add_code(add_event(), 'T');
}

ww_event *ww_remove_key(ww_event *event) {
  return add_code(event, 'k');
}

ww_event *ww_edit_(ww_event *event, char code, ww_str operand) {
  ww_write_operation(get_edit_buffer(event), code, operand);
  return event;
}

ww_event *ww_edit_named_(ww_event *event, char code, ww_str name, ww_str operand) {
  return ww_edit_(ww_edit_(event, 'N', name), code, operand);
}

ww_event *ww_set_timestamp(ww_event *event, int64_t unix_milliseconds) {
  return ww_edit_(event, 'S', ww_int(unix_milliseconds)->text);
}

static void append_output(const char *bytes, size_t size) {
  ww_copy(ww_buffer_extend(&ww_output, size), ww_slice(bytes, size));
}

void ww_insert_deferred_edits(void) {
  size_t start = ww_events.first_event->offset, end = ww_output.size;
  const char *operations = ww_cstr(ww_slice(ww_output.ptr + start, end - start));
  ww_output.size = start;
  for (const ww_event *event = ww_events.first_event; event; event = event->next) {
    size_t event_end = event->next ? event->next->offset : end;
    append_output(operations + (event->offset - start), event_end - event->offset);
    append_output(event->deferred_edits.ptr, event->deferred_edits.size);
  }
}
