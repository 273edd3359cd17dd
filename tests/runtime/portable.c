/* Uses all that the runtime asks of a system, around the profiled model "net", and prints what it finds. */
#include "netbake_internal.h"

/* After the runtime's header, which asks for POSIX. */
#include <string.h>

#include "check.h"
#include "net.netbake.h"

#if defined(_WIN32)
#include <windows.h>
static size_t this_thread(void) { return GetCurrentThreadId(); }
#elif defined(__wasi__)
static size_t this_thread(void) { return 1; }
#else
#include <pthread.h>
static size_t this_thread(void) { return (size_t)pthread_self(); }
#endif

#define MILLISECOND 1000000ull

static void wait_for(uint64_t nanoseconds) {
  for (const uint64_t start = netbake_clock(); netbake_clock() - start < nanoseconds;) continue;
}

/* Stands between the model and the real pool. Each call waits for the other, so one thread cannot make both. */
typedef struct meeting {
  void (*work)(void *, size_t);
  void *argument;
  int32_t arrived;
  size_t threads[2];
  const char *targets[2];
} meeting;

static meeting latest;
static const char *const names[] = {"first", "second"};

static void meet(void *argument, size_t i) {
  meeting *self = (meeting *)argument;
  netbake_target target = {names[i], NULL};
  netbake_swap_target(&target);
  netbake_add(&self->arrived, 1);
  for (const uint64_t start = netbake_clock(); netbake_load(&self->arrived) < 2;)
    CHECK(netbake_clock() - start < 60000 * MILLISECOND);
  self->threads[i] = this_thread();
  self->targets[i] = netbake_current_target();
  netbake_swap_target(&target);
  self->work(self->argument, i);
}

static void meet_in(void *user, size_t count, void (*work)(void *, size_t), void *argument) {
  const netbake_pool *pool = (const netbake_pool *)user;
  CHECK(count == 2);
  latest.work = work, latest.argument = argument, latest.arrived = 0;
  pool->parallel_for(pool->user, count, meet, &latest);
  CHECK(latest.targets[0] == names[0] && latest.targets[1] == names[1]);
}

static bool flushes(void) {
  volatile float tiny = 1e-37f, quotient = tiny / 1024;
  uint32_t bits;
  const float value = quotient;
  memcpy(&bits, &value, sizeof bits);
  return bits == 0;
}

static unsigned char arena[NET_ARENA_BYTES];
static float x[NET_INPUT_X_SIZE], alone[NET_OUTPUT_Y_SIZE], shared[NET_OUTPUT_Y_SIZE];

static void run(netbake_pool *pool, float *y) {
  netbake_context context = {.arena = arena, .arena_bytes = sizeof arena, .pool = pool};
  net_inputs inputs = {x};
  net_outputs outputs = {y};
  memset(y, 0xFF, sizeof alone);
  CHECK(net_run(&context, &inputs, &outputs) == NETBAKE_OK);
  CHECK(memcmp(y, alone, sizeof alone) == 0);
}

int main(void) {
  for (size_t i = 0; i < NET_INPUT_X_SIZE; i++) x[i] = (float)(i * 7 % 23) / 8 - 1;
  run(NULL, alone);
  for (size_t i = 0; i < NET_OUTPUT_Y_SIZE; i++) printf("y %.9g\n", (double)alone[i]);

  netbake_pool *pool = netbake_pool_create(2);
  CHECK(pool && !netbake_pool_create(0));
  netbake_pool watched = {meet_in, pool, pool->threads};
  for (int turn = 0; turn < 3; turn++) {
    run(pool, shared);
    wait_for(5 * MILLISECOND); /* the worker falls asleep */
    run(&watched, shared);
  }
  netbake_pool_destroy(pool);
  printf("threads %d\n", latest.threads[0] != latest.threads[1] ? 2 : 1);

  CHECK(!flushes());
  netbake_flush_subnormals(1);
  const bool has_flushed = flushes();
  netbake_flush_subnormals(0);
  CHECK(!flushes());
  printf("flushes %d\nlevel %d\n", has_flushed, (int)netbake_x86_level());

  const netbake_timing timing = netbake_profile_timing(&net_profile, 0);
  CHECK(timing.runs == 7);
  printf("seconds %.9f\n", (double)timing.total_ns / 1e9);
  wait_for(500 * MILLISECOND);
  return 0;
}
