// The mock host's side of the flat interface: encodes slots, and appends operations to the
// transcript.
#include "host.h"

/// A node of the tree, in preorder.
typedef struct {
  const char *name;
  uint32_t descendant_count;
} tree_node;

/// Sets the tree for later batches. The default is a root without members.
void set_tree(const tree_node *nodes);

/// Runs the filter or mapper on a JSON array of envelopes. Outside its leaves, the array must have
/// no whitespace, duplicate names or escaped names. Each operation is appended to the transcript as
/// its code, followed by any operand in parentheses.
void run_batch(const char *envelopes);

/// `value` is empty if the key has none.
typedef struct {
  const char *key, *value;
  int64_t timer;
} key_state;

#define KEYS(...) ((const key_state[]){__VA_ARGS__, {0}})

/// As run_batch, for a processor. `key_indexes` has one digit per record, whose time is 1000 plus
/// its index. If `envelopes` is a null pointer, the records are timers.
void run_processor(const key_state *keys, const char *key_indexes, const char *envelopes);

/// Appends the migrated value or the error to the transcript.
void run_migration(int32_t version, const char *value);

int32_t EXPORT(migration_get_state_version)(void);
int32_t EXPORT(migration_can_migrate)(void);
