/* Shares the iterations of a kernel's parallel loop among a pool's threads. */
#include "netbake_internal.h"

#ifdef NETBAKE_HAS_ATOMICS
#define MAX_RANGES 8 /* more threads share them */

typedef struct range {
  int32_t next, end;
  char rest_of_cache_line[56];
} range;

typedef struct loop {
  netbake_task *task;
  void *closure;
  size_t range_count;
  int32_t status;
  netbake_float_mode mode; /* the kernel's, which every thread takes on */
  range ranges[MAX_RANGES];
} loop;

/* A thread starts on its own range, whose rows it probably wrote in the layer before: on Zen 3 that gains 1% to 4%.
 * Then it helps with the others. Each iteration has its own outputs, so the order cannot show. */
static void take_iterations(void *argument, size_t thread) {
  loop *shared = (loop *)argument;
  netbake_float_mode threads_mode = netbake_swap_float_mode(shared->mode);
  for (size_t turn = 0; turn < shared->range_count; turn++) {
    range *part = &shared->ranges[(thread + turn) % shared->range_count];
    for (int32_t index; (index = netbake_add(&part->next, 1)) < part->end;) {
      int32_t status = shared->task(shared->closure, (size_t)index, thread);
      if (status != NETBAKE_OK) netbake_store(&shared->status, status);
    }
  }
  netbake_swap_float_mode(threads_mode);
}

static size_t least(size_t a, size_t b) { return a < b ? a : b; }

static void divide(loop *shared, size_t count, size_t range_count) {
  shared->range_count = range_count;
  for (size_t n = 0, start = 0; n < range_count; n++) {
    shared->ranges[n].next = (int32_t)start;
    start += (count - start) / (range_count - n);
    shared->ranges[n].end = (int32_t)start;
  }
}
#endif

int32_t netbake_parallel(const netbake_frame *frame, size_t count, netbake_task *task, void *closure) {
#ifdef NETBAKE_HAS_ATOMICS
  const netbake_pool *pool = frame->context->pool;
  size_t threads = pool && pool->parallel_for ? least(least(pool->threads, frame->threads), count) : 1;
  if (threads > 1 && count <= INT32_MAX / 2) { /* each thread counts once past the end */
    loop shared;
    shared.task = task;
    shared.closure = closure;
    shared.status = NETBAKE_OK;
    shared.mode = netbake_get_float_mode();
    divide(&shared, count, least(threads, MAX_RANGES));
    pool->parallel_for(pool->user, threads, take_iterations, &shared);
    return shared.status;
  }
#else
  (void)frame;
#endif
  int32_t status = NETBAKE_OK;
  for (size_t index = 0; index < count && status == NETBAKE_OK; index++) status = task(closure, index, 0);
  return status;
}
