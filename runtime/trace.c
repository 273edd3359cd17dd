/* Calls the actions of te.trace. */
#include <string.h>

#include "netbake_internal.h"

#define PRINT_ACTION "netbake.trace"

static netbake_status resolve(const char *name, const char *keys, netbake_func *func) {
  netbake_status status = netbake_find_func(name, keys, func);
  return status == NETBAKE_ERROR_NO_FUNC && strcmp(name, PRINT_ACTION) == 0 ? netbake_trace_printer(func) : status;
}

static const netbake_func *resolved(netbake_actions *actions, const char *name) {
  for (int32_t i = 0, count = netbake_load(&actions->count); i < count; i++)
    if (actions->known[i].name == name || strcmp(actions->known[i].name, name) == 0) return &actions->known[i].func;
  return NULL;
}

/* The first thread to need an action asks the registry, and the rest of the run keeps to that answer. */
static const netbake_func *action_named(netbake_actions *actions, const char *name, const char *keys) {
  const netbake_func *func = resolved(actions, name);
  if (func) return func;
  netbake_acquire(&actions->lock);
  func = resolved(actions, name);
  if (!func && netbake_load(&actions->status) == NETBAKE_OK) {
    int32_t next = actions->count;
    netbake_status status = NETBAKE_ERROR_FULL;
    if (next < NETBAKE_MOST_ACTIONS) status = resolve(name, keys, &actions->known[next].func);
    if (status == NETBAKE_OK) {
      actions->known[next].name = name;
      func = &actions->known[next].func;
      netbake_store(&actions->count, next + 1);
    } else {
      netbake_store(&actions->status, (int32_t)status);
    }
  }
  netbake_release(&actions->lock);
  return func;
}

/* Any number can replace a float. Only an integer that fits can replace an integer. */
static bool replace(netbake_value *value, netbake_value by) {
  if (by.type == NETBAKE_INT32) {
    const netbake_value widened = {NETBAKE_INT64, {by.as.int32}};
    by = widened;
  }
  if (by.type == value->type) {
    *value = by;
  } else if (by.type == NETBAKE_INT64 && value->type == NETBAKE_INT32) {
    if (by.as.int64 < INT32_MIN || by.as.int64 > INT32_MAX) return false;
    value->as.int32 = (int32_t)by.as.int64;
  } else if (value->type == NETBAKE_FLOAT32 && (by.type == NETBAKE_INT64 || by.type == NETBAKE_FLOAT64)) {
    value->as.float32 = by.type == NETBAKE_INT64 ? (float)by.as.int64 : (float)by.as.float64;
  } else if (value->type == NETBAKE_FLOAT64 && (by.type == NETBAKE_INT64 || by.type == NETBAKE_FLOAT32)) {
    value->as.float64 = by.type == NETBAKE_INT64 ? (double)by.as.int64 : (double)by.as.float32;
  } else {
    return false;
  }
  return true;
}

int32_t netbake_trace_for(const netbake_frame *frame, const char *action, const char *target, const char *keys,
                          netbake_value *args, size_t count) {
  netbake_actions *actions = (netbake_actions *)&frame->actions; /* no frame is really constant */
  /* After a failure the kernel runs on to its end, but calls nothing more. */
  if (netbake_load(&actions->status) != NETBAKE_OK) return netbake_load(&actions->status);
  netbake_float_mode runs_mode = netbake_swap_float_mode(NETBAKE_PLAIN_MODE);
  const netbake_func *func = action_named(actions, action, keys);
  if (func && func->callback) {
    netbake_value result = {NETBAKE_NONE, {0}};
    netbake_target swapped = {target, keys};
    netbake_swap_target(&swapped);
    bool is_done = func->callback(func->user, args, count, &result) == NETBAKE_OK;
    netbake_swap_target(&swapped);
    if (!is_done || (result.type != NETBAKE_NONE && !replace(&args[count - 1], result)))
      netbake_store(&actions->status, NETBAKE_ERROR_FUNC);
  }
  netbake_swap_float_mode(runs_mode);
  return netbake_load(&actions->status);
}

int32_t netbake_trace(const netbake_frame *frame, const char *action, const char *keys, netbake_value *args,
                      size_t count) {
  return netbake_trace_for(frame, action, NULL, keys, args, count);
}
