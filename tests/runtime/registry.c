/* The registry's rules, with no model and no Python. */
#include <pthread.h>
#include <string.h>

#include "check.h"
#include "netbake.h"

static netbake_status give_user(void *user, const netbake_value *args, size_t count, netbake_value *result) {
  (void)args, (void)count;
  *result = (netbake_value){NETBAKE_STRING, {.string = user}};
  return NETBAKE_OK;
}

static netbake_status give_last(void *user, const netbake_value *args, size_t count, netbake_value *result) {
  CHECK(!user && result->type == NETBAKE_NONE);
  if (!count) return NETBAKE_ERROR_ARGUMENT;
  *result = args[count - 1];
  return NETBAKE_OK;
}

static bool answers(const char *name, const char *keys, const char *expected) {
  netbake_value result;
  return netbake_call_func(name, keys, NULL, 0, &result) == NETBAKE_OK && strcmp(result.as.string, expected) == 0;
}

static void check_keys(void) {
  CHECK(netbake_register_func("unit", "avx2", give_user, "avx2", false) == NETBAKE_OK);
  CHECK(netbake_call_func("unit", "neon", NULL, 0, NULL) == NETBAKE_ERROR_NO_FUNC);
  CHECK(netbake_register_func("unit", NULL, give_user, "default", false) == NETBAKE_OK);
  CHECK(netbake_register_func("unit", "x86", give_user, "x86", false) == NETBAKE_OK);
  CHECK(answers("unit", "avx512,avx2,x86", "avx2") && answers("unit", "x86,avx2", "x86"));
  CHECK(answers("unit", "avx,avx22,,x8", "default") && answers("unit", "", "default"));
  CHECK(answers("unit", NULL, "default"));

  CHECK(netbake_register_func("unit", "x86", give_user, "new", false) == NETBAKE_ERROR_TAKEN);
  CHECK(netbake_register_func("unit", NULL, give_user, "new", false) == NETBAKE_ERROR_TAKEN);
  CHECK(answers("unit", "x86", "x86"));
  CHECK(netbake_register_func("unit", "x86", give_user, "new", true) == NETBAKE_OK && answers("unit", "x86", "new"));

  CHECK(netbake_remove_func("unit", "x86") == NETBAKE_OK && answers("unit", "x86", "default"));
  CHECK(netbake_remove_func("unit", "x86") == NETBAKE_ERROR_NO_FUNC);
  CHECK(netbake_remove_func("unit", "avx2") == NETBAKE_OK && netbake_remove_func("unit", NULL) == NETBAKE_OK);
}

static void check_arguments(void) {
  netbake_value args[] = {{NETBAKE_INT32, {.int32 = 1}}, {NETBAKE_FLOAT64, {.float64 = 0.1}}}, result;
  CHECK(netbake_register_func("last", NULL, give_last, NULL, false) == NETBAKE_OK);
  CHECK(netbake_call_func("last", NULL, args, 2, &result) == NETBAKE_OK);
  CHECK(result.type == NETBAKE_FLOAT64 && result.as.float64 == 0.1);
  CHECK(netbake_call_func("last", NULL, args, 0, &result) == NETBAKE_ERROR_ARGUMENT);
  CHECK(netbake_call_func("last", NULL, NULL, 1, &result) == NETBAKE_ERROR_NULL);
  CHECK(netbake_call_func(NULL, NULL, args, 1, &result) == NETBAKE_ERROR_NULL);
  CHECK(netbake_find_func("last", NULL, NULL) == NETBAKE_ERROR_NULL);
  CHECK(netbake_remove_func(NULL, NULL) == NETBAKE_ERROR_NULL);
  CHECK(netbake_register_func("f", NULL, NULL, NULL, false) == NETBAKE_ERROR_NULL);
  CHECK(netbake_register_func("", NULL, give_last, NULL, false) == NETBAKE_ERROR_ARGUMENT);
  CHECK(netbake_register_func("f", "a,b", give_last, NULL, false) == NETBAKE_ERROR_ARGUMENT);
  CHECK(netbake_remove_func("last", NULL) == NETBAKE_OK);
}

static void check_capacity(void) {
  static char names[65][8];
  for (int i = 0; i < 65; i++) {
    snprintf(names[i], sizeof names[i], "f%c%c", 'a' + i / 26, 'a' + i % 26);
    netbake_status status = netbake_register_func(names[i], NULL, give_user, names[i], false);
    CHECK(status == (i < 64 ? NETBAKE_OK : NETBAKE_ERROR_FULL));
  }
  CHECK(netbake_register_func(names[0], NULL, give_user, names[0], true) == NETBAKE_OK);
  for (int i = 0; i < 64; i++)
    CHECK(answers(names[i], NULL, names[i]) && netbake_remove_func(names[i], NULL) == NETBAKE_OK);
}

static void *churn(void *key) {
  for (int turn = 0; turn < 200; turn++) {
    CHECK(netbake_register_func("shared", key, give_user, key, false) == NETBAKE_OK);
    CHECK(answers("shared", key, key) && netbake_remove_func("shared", key) == NETBAKE_OK);
  }
  return NULL;
}

int main(void) {
  check_keys();
  check_arguments();
  check_capacity();
  char *keys[] = {"a", "b", "c", "d"};
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) CHECK(pthread_create(&threads[i], NULL, churn, keys[i]) == 0);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
  return 0;
}
