// The arena: a bump allocator that one reset frees completely.
#include "internal.h"

#include <stdio.h>
#include <stdlib.h>

// The tests set this to 0, which lets AddressSanitizer see each allocation's bounds.
#ifndef WW_CHUNK_SIZE
#define WW_CHUNK_SIZE 65536
#endif

typedef struct chunk {
  struct chunk *previous;
  _Alignas(8) char bytes[];
} chunk;

static struct {
  chunk *chunks;
  char *next;
  size_t available_bytes;
  /// A chunk of WW_CHUNK_SIZE bytes that every reset reuses. It is not in `chunks`.
  char *retained_chunk;
} arena;

// Traps instead of failing the record: the host then retries with a smaller batch, which may fit.
static _Noreturn void abort_out_of_memory(void) {
  fputs("out of memory\n", stderr);
  abort();
}

static char *add_chunk(size_t size) {
  chunk *new_chunk = size <= SIZE_MAX / 2 ? malloc(sizeof(chunk) + size) : NULL;
  if (!new_chunk)
    abort_out_of_memory();
  new_chunk->previous = arena.chunks;
  arena.chunks = new_chunk;
  return new_chunk->bytes;
}

void *ww_alloc(size_t size) {
  if (size >= arena.available_bytes) {
    // A large block gets its own chunk, so that the current chunk's free space is not wasted.
    if (size >= WW_CHUNK_SIZE / 4)
      return add_chunk(size);
    arena.next = add_chunk(WW_CHUNK_SIZE);
    arena.available_bytes = WW_CHUNK_SIZE;
  }
  char *block = arena.next;
  size = (size + 7) & ~(size_t)7;
  arena.next += size;
  arena.available_bytes -= size;
  return block;
}

void ww_buffer_grow(ww_buffer *buffer, size_t additional_size) {
  if (additional_size > SIZE_MAX / 2 - buffer->size)
    abort_out_of_memory();
  size_t required_size = buffer->size + additional_size;
  buffer->capacity = required_size > 2 * buffer->capacity ? required_size : 2 * buffer->capacity;
  char *bytes =
      buffer->is_persistent ? realloc(buffer->ptr, buffer->capacity) : ww_alloc(buffer->capacity);
  if (!bytes)
    abort_out_of_memory();
  if (!buffer->is_persistent)
    ww_copy(bytes, ww_slice(buffer->ptr, buffer->size));
  buffer->ptr = bytes;
}

void ww_arena_persist(void) {
  arena.retained_chunk = add_chunk(WW_CHUNK_SIZE);
  arena.chunks = NULL;
  ww_arena_reset();
}

void ww_arena_reset(void) {
  while (arena.chunks) {
    chunk *previous = arena.chunks->previous;
    free(arena.chunks);
    arena.chunks = previous;
  }
  arena.next = arena.retained_chunk;
  arena.available_bytes = arena.retained_chunk ? WW_CHUNK_SIZE : 0;
}
