/* Shares the iterations of a kernel's parallel loop among a pool's threads. */
#include "netbake_internal.h"

#ifdef NETBAKE_HAS_ATOMICS
typedef struct loop {
  netbake_task *task;
  void *closure;
  int32_t count, next, status;
  netbake_float_mode mode; /* the kernel's, which every thread takes on */
} loop;

/* Threads take iterations as they come free. Each iteration has its own outputs, so the order cannot show. */
static void take_iterations(void *argument, size_t thread) {
  loop *shared = (loop *)argument;
  netbake_float_mode threads_mode = netbake_swap_float_mode(shared->mode);
  for (int32_t index; (index = netbake_add(&shared->next, 1)) < shared->count;) {
    int32_t status = shared->task(shared->closure, (size_t)index, thread);
    if (status != NETBAKE_OK) netbake_store(&shared->status, status);
  }
  netbake_swap_float_mode(threads_mode);
}

static size_t least(size_t a, size_t b) { return a < b ? a : b; }
#endif

int32_t netbake_parallel(const netbake_frame *frame, size_t count, netbake_task *task, void *closure) {
#ifdef NETBAKE_HAS_ATOMICS
  const netbake_pool *pool = frame->context->pool;
  size_t threads = pool && pool->parallel_for ? least(least(pool->threads, frame->threads), count) : 1;
  if (threads > 1 && count <= INT32_MAX / 2) { /* each thread counts once past the end */
    loop shared = {task, closure, (int32_t)count, 0, NETBAKE_OK, netbake_get_float_mode()};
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
