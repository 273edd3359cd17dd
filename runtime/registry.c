/* Named functions with tagged arguments, in a table of fixed size. */
#include <string.h>

#include "netbake_internal.h"

#ifndef NETBAKE_MOST_FUNCS
#define NETBAKE_MOST_FUNCS 64
#endif

typedef struct entry {
  const char *name; /* null if the place is free */
  const char *key;  /* null for the default */
  netbake_func func;
} entry;

static entry entries[NETBAKE_MOST_FUNCS];
static netbake_lock entries_lock;

static bool has_key(const entry *candidate, const char *key, size_t length) {
  if (!key || !candidate->key) return key == candidate->key;
  return strncmp(candidate->key, key, length) == 0 && candidate->key[length] == '\0';
}

static entry *entry_for(const char *name, const char *key, size_t length) {
  for (entry *at = entries; at < entries + NETBAKE_MOST_FUNCS; at++)
    if (at->name && strcmp(at->name, name) == 0 && has_key(at, key, length)) return at;
  return NULL;
}

static entry *free_place(void) {
  for (entry *at = entries; at < entries + NETBAKE_MOST_FUNCS; at++)
    if (!at->name) return at;
  return NULL;
}

static netbake_status table_add(const char *name, const char *key, const netbake_func *func, bool allow_override) {
  netbake_acquire(&entries_lock);
  entry *taken = entry_for(name, key, key ? strlen(key) : 0);
  entry *place = taken ? taken : free_place();
  netbake_status status = taken && !allow_override ? NETBAKE_ERROR_TAKEN : place ? NETBAKE_OK : NETBAKE_ERROR_FULL;
  const entry added = {name, key, *func};
  if (status == NETBAKE_OK) *place = added;
  netbake_release(&entries_lock);
  return status;
}

static netbake_status table_remove(const char *name, const char *key) {
  netbake_acquire(&entries_lock);
  entry *found = entry_for(name, key, key ? strlen(key) : 0);
  if (found) found->name = NULL;
  netbake_release(&entries_lock);
  return found ? NETBAKE_OK : NETBAKE_ERROR_NO_FUNC;
}

static netbake_status table_find(const char *name, const char *keys, netbake_func *func) {
  netbake_acquire(&entries_lock);
  const entry *found = NULL;
  for (const char *key = keys; key && *key && !found;) {
    size_t length = strcspn(key, ",");
    found = entry_for(name, key, length);
    key += length + (key[length] == ',');
  }
  if (!found) found = entry_for(name, NULL, 0);
  if (found) *func = found->func;
  netbake_release(&entries_lock);
  return found ? NETBAKE_OK : NETBAKE_ERROR_NO_FUNC;
}

static const netbake_registry table_registry = {table_add, table_remove, table_find};
static const netbake_registry *registry = &table_registry;

void netbake_use_registry(const netbake_registry *other) { registry = other ? other : &table_registry; }

netbake_status netbake_register_func(const char *name, const char *key, netbake_callback *callback, void *user,
                                     bool allow_override) {
  if (!name || !callback) return NETBAKE_ERROR_NULL;
  if (!*name || (key && (!*key || strpbrk(key, ", \t\n*")))) return NETBAKE_ERROR_ARGUMENT;
  netbake_func func = {callback, user};
  return registry->add(name, key, &func, allow_override);
}

netbake_status netbake_remove_func(const char *name, const char *key) {
  return name ? registry->remove(name, key) : NETBAKE_ERROR_NULL;
}

netbake_status netbake_find_func(const char *name, const char *keys, netbake_func *func) {
  return name && func ? registry->find(name, keys, func) : NETBAKE_ERROR_NULL;
}

netbake_status netbake_call_func(const char *name, const char *keys, const netbake_value *args, size_t count,
                                 netbake_value *result) {
  if (count && !args) return NETBAKE_ERROR_NULL;
  netbake_func func;
  netbake_value returned = {NETBAKE_NONE, {0}};
  netbake_status status = netbake_find_func(name, keys, &func);
  if (status == NETBAKE_OK) status = func.callback(func.user, args, count, &returned);
  if (status == NETBAKE_OK && result) *result = returned;
  return status;
}
