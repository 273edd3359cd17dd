/* Lets tests use the registry from C, in the process of Python. */
#include <string.h>

#include "netbake.h"

/* forward(name, keys or None, args...) calls another function. */
static netbake_status forward(void *user, const netbake_value *args, size_t count, netbake_value *result) {
  (void)user;
  const char *keys = args[1].type == NETBAKE_STRING ? args[1].as.string : NULL;
  return netbake_call_func(args[0].as.string, keys, args + 2, count - 2, result);
}

static netbake_status twice(void *user, const netbake_value *args, size_t count, netbake_value *result) {
  (void)user;
  if (!count) return NETBAKE_ERROR_ARGUMENT;
  *result = args[count - 1];
  if (result->type == NETBAKE_INT64) result->as.int64 *= 2;
  if (result->type == NETBAKE_FLOAT32) result->as.float32 *= 2;
  return NETBAKE_OK;
}

/* offer(name, key or None, allow_override) registers `twice`, and gives the status. */
static netbake_status offer(void *user, const netbake_value *args, size_t count, netbake_value *result) {
  (void)user, (void)count;
  const char *key = args[1].type == NETBAKE_STRING ? args[1].as.string : NULL;
  result->type = NETBAKE_INT32;
  result->as.int32 = netbake_register_func(args[0].as.string, key, twice, NULL, args[2].as.int64);
  return NETBAKE_OK;
}

static netbake_status withdraw(void *user, const netbake_value *args, size_t count, netbake_value *result) {
  (void)user, (void)count, (void)result;
  return netbake_remove_func(args[0].as.string, NULL);
}

/* target(value) gives the current target's text, or with a float the number of characters in it and in its keys. */
static netbake_status target(void *user, const netbake_value *args, size_t count, netbake_value *result) {
  (void)user;
  const char *text = netbake_current_target();
  if (count && args[count - 1].type == NETBAKE_FLOAT32)
    *result = (netbake_value){NETBAKE_INT64, {.int64 = (int64_t)(strlen(text) + strlen(netbake_current_keys()))}};
  else if (text)
    *result = (netbake_value){NETBAKE_STRING, {.string = text}};
  return NETBAKE_OK;
}

/* dispatch(name) calls another function twice, with the current keys. */
static netbake_status dispatch(void *user, const netbake_value *args, size_t count, netbake_value *result) {
  (void)user, (void)count;
  netbake_status status = netbake_call_func(args[0].as.string, netbake_current_keys(), NULL, 0, result);
  return status ? status : netbake_call_func(args[0].as.string, netbake_current_keys(), NULL, 0, result);
}

netbake_status netbake_extension_init(void) {
  netbake_status status = netbake_register_func("c.forward", NULL, forward, NULL, false);
  if (!status) status = netbake_register_func("c.twice", NULL, twice, NULL, false);
  if (!status) status = netbake_register_func("c.offer", NULL, offer, NULL, false);
  if (!status) status = netbake_register_func("c.withdraw", NULL, withdraw, NULL, false);
  if (!status) status = netbake_register_func("c.target", NULL, target, NULL, false);
  if (!status) status = netbake_register_func("c.dispatch", NULL, dispatch, NULL, false);
  return status;
}
