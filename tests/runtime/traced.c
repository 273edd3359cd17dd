/* Runs the model "net", which is traced and profiled, from a C program. The argument says what to do with it. */
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <string.h>

#include "check.h"
#include "net.netbake.h"

#define CALLERS 4

static void *run(void *expected) {
  float *x = malloc(NET_INPUT_X_SIZE * sizeof *x), *y = malloc(NET_OUTPUT_Y_SIZE * sizeof *y);
  for (size_t i = 0; i < NET_INPUT_X_SIZE; i++) x[i] = (float)i / 2 - 1;
  netbake_context context = {.arena = malloc(NET_ARENA_BYTES), .arena_bytes = NET_ARENA_BYTES};
  CHECK(net_run(&context, &(net_inputs){.x = x}, &(net_outputs){.y = y}) == *(netbake_status *)expected);
  free(context.arena);
  free(x);
  free(y);
  return NULL;
}

static void run_on_small_stacks(int callers, netbake_status expected) {
  pthread_t threads[CALLERS];
  pthread_attr_t small;
  pthread_attr_init(&small);
  /* Where a thread must have more, as on 64 KiB pages, it keeps the default. */
  pthread_attr_setstacksize(&small, 64 * 1024);
  for (int i = 0; i < callers; i++) CHECK(pthread_create(&threads[i], &small, run, &expected) == 0);
  for (int i = 0; i < callers; i++) pthread_join(threads[i], NULL);
}

static netbake_status count_calls(void *calls, const netbake_value *args, size_t count, netbake_value *result) {
  CHECK(count == 4 && args[0].type == NETBAKE_STRING && args[1].type == NETBAKE_INT64);
  CHECK(args[3].type == NETBAKE_FLOAT32 && result->type == NETBAKE_NONE);
  __atomic_add_fetch((size_t *)calls, 1, __ATOMIC_RELAXED);
  return NETBAKE_OK;
}

static netbake_status fail(void *calls, const netbake_value *args, size_t count, netbake_value *result) {
  count_calls(calls, args, count, result);
  return NETBAKE_ERROR_ARGUMENT;
}

/* Each reading is a microsecond after the last, so each call takes just that. */
static uint64_t ticking(void) {
  static uint64_t now;
  return now += 1000;
}

int main(int count, char **words) {
  const char *task = words[count - 1];
  size_t calls = 0;
  if (strcmp(task, "once") == 0) {
    run_on_small_stacks(1, NETBAKE_OK);
  } else if (strcmp(task, "overlap") == 0) {
    run_on_small_stacks(CALLERS, NETBAKE_OK);
    for (size_t i = 0; i < net_profile.call_count; i++) CHECK(netbake_profile_timing(&net_profile, i).runs == CALLERS);
  } else if (strcmp(task, "unwritable") == 0) {
    run_on_small_stacks(1, NETBAKE_ERROR_FUNC);
  } else if (strcmp(task, "count") == 0) {
    CHECK(netbake_register_func("netbake.trace", NULL, count_calls, &calls, false) == NETBAKE_OK);
    run_on_small_stacks(1, NETBAKE_OK);
    CHECK(calls == NET_INPUT_X_SIZE);
    CHECK(netbake_register_func("netbake.trace", "cpu", fail, &calls, false) == NETBAKE_OK);
    run_on_small_stacks(1, NETBAKE_ERROR_FUNC);
    CHECK(calls == NET_INPUT_X_SIZE + 1);
  } else {
    CHECK(strcmp(task, "report") == 0);
    run_on_small_stacks(1, NETBAKE_OK);
    netbake_profile_reset(&net_profile);
    netbake_profile_set_clock(ticking);
    run_on_small_stacks(1, NETBAKE_OK);
    run_on_small_stacks(1, NETBAKE_OK);
    CHECK(netbake_profile_write_table(&net_profile, NULL) && netbake_profile_write_trace(&net_profile, "trace.json"));
    CHECK(!netbake_profile_write_table(&net_profile, "no/such/folder") && !netbake_profile_write_trace(NULL, NULL));
    CHECK(netbake_profile_timing(&net_profile, net_profile.call_count).runs == 0);
  }
  return 0;
}
