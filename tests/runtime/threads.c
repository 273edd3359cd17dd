/* Runs the model "net" on threads in each way that the runtime allows. The argument names the way. */
#define _POSIX_C_SOURCE 200809L

#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "check.h"
#include "net.netbake.h"

#define CALLERS 8

/* The linker sends the runtime's and the model's calls of these here. */
static size_t allocations;
#define COUNTED(type, name, params, args)                  \
  type __real_##name params;                               \
  type __wrap_##name params {                              \
    __atomic_add_fetch(&allocations, 1, __ATOMIC_RELAXED); \
    return __real_##name args;                             \
  }
COUNTED(void *, malloc, (size_t size), (size))
COUNTED(void *, calloc, (size_t count, size_t size), (count, size))
COUNTED(void *, realloc, (void *old, size_t size), (old, size))
COUNTED(int, pthread_create, (pthread_t * id, const pthread_attr_t *how, void *(*start)(void *), void *argument),
        (id, how, start, argument))

/* Each buffer is a block of its exact size, so that AddressSanitizer sees a step past any end. */
typedef struct caller {
  netbake_context context;
  float *x, *y, *expected;
} caller;

static void run(const caller *self, float *y) {
  net_inputs inputs = {.x = self->x};
  net_outputs outputs = {.y = y};
  memset(self->context.arena, 0xFF, NET_ARENA_BYTES);
  memset(y, 0xFF, NET_OUTPUT_Y_SIZE * sizeof *y);
  CHECK(net_run(&self->context, &inputs, &outputs) == NETBAKE_OK);
}

/* Callers have different inputs, and expect what one thread with no pool gives. */
static caller prepare(size_t number, netbake_pool *pool) {
  caller self = {.context = {.arena = malloc(NET_ARENA_BYTES), .arena_bytes = NET_ARENA_BYTES}};
  self.x = malloc(NET_INPUT_X_SIZE * sizeof(float));
  self.y = malloc(NET_OUTPUT_Y_SIZE * sizeof(float));
  self.expected = malloc(NET_OUTPUT_Y_SIZE * sizeof(float));
  for (size_t i = 0; i < NET_INPUT_X_SIZE; i++) self.x[i] = (float)((i * 7 + number) % 23) / 8 - 1;
  run(&self, self.expected);
  self.context.pool = pool;
  return self;
}

static void *verify(void *argument) {
  caller *self = argument;
  for (int turn = 0; turn < 3; turn++) {
    run(self, self->y);
    CHECK(memcmp(self->y, self->expected, NET_OUTPUT_Y_SIZE * sizeof(float)) == 0);
  }
  return NULL;
}

static void release(caller *self) {
  free(self->context.arena);
  free(self->x);
  free(self->y);
  free(self->expected);
}

static void overlap(netbake_pool *pool) {
  caller callers[CALLERS];
  pthread_t threads[CALLERS];
  for (size_t i = 0; i < CALLERS; i++) callers[i] = prepare(i, pool);
  for (size_t i = 0; i < CALLERS; i++) CHECK(pthread_create(&threads[i], NULL, verify, &callers[i]) == 0);
  for (size_t i = 0; i < CALLERS; i++) pthread_join(threads[i], NULL);
  for (size_t i = 0; i < CALLERS; i++) release(&callers[i]);
}

typedef struct job {
  void (*work)(void *, size_t);
  void *argument;
  size_t i;
} job;

static void *do_job(void *argument) {
  job *self = argument;
  self->work(self->argument, self->i);
  return NULL;
}

static void on_new_threads(void *calls, size_t count, void (*work)(void *, size_t), void *argument) {
  job jobs[CALLERS];
  pthread_t threads[CALLERS];
  CHECK(count > 1 && count <= net_model.threads);
  for (size_t i = 0; i < count; i++) {
    jobs[i] = (job){work, argument, i};
    CHECK(pthread_create(&threads[i], NULL, do_job, &jobs[i]) == 0);
  }
  for (size_t i = 0; i < count; i++) pthread_join(threads[i], NULL);
  ++*(size_t *)calls;
}

static void backwards(void *calls, size_t count, void (*work)(void *, size_t), void *argument) {
  while (count--) work(argument, count);
  ++*(size_t *)calls;
}

/* Waits for a while in which the whole process uses next to no processor. Spinning threads would never allow one. */
static void await_rest(void) {
  for (int attempt = 0;; attempt++) {
    clock_t before = clock();
    nanosleep(&(struct timespec){0, 50000000}, NULL);
    if (clock() - before < CLOCKS_PER_SEC / 2000) return;
    CHECK(attempt < 200);
  }
}

int main(int count, char **words) {
  const char *way = words[count - 1];
  netbake_pool *pool = netbake_pool_create(3);
  CHECK(pool && !netbake_pool_create(0) && !netbake_pool_create(SIZE_MAX));
  caller one = prepare(0, pool);

  if (strcmp(way, "print") == 0) {
    for (size_t i = 0; i < NET_OUTPUT_Y_SIZE; i++) printf("%.9g\n", (double)one.expected[i]);
  } else if (strcmp(way, "own_contexts") == 0) {
    overlap(NULL);
  } else if (strcmp(way, "shared_pool") == 0) {
    overlap(pool);
  } else if (strcmp(way, "pool_sizes") == 0) {
    for (size_t size = 1; size <= 6; size++) {
      CHECK((one.context.pool = netbake_pool_create(size)));
      verify(&one);
      netbake_pool_destroy(one.context.pool);
    }
  } else if (strcmp(way, "own_parallel_for") == 0) {
    size_t calls[2] = {0, 0};
    netbake_pool pools[] = {{on_new_threads, &calls[0], 64}, {backwards, &calls[1], 3}, {NULL, NULL, 2}};
    for (size_t i = 0; i < 3; i++) {
      one.context.pool = &pools[i];
      verify(&one);
    }
    CHECK(calls[0] && calls[1]);
  } else if (strcmp(way, "no_allocation") == 0) {
    size_t before = allocations;
    verify(&one);
    CHECK(before && allocations == before);
  } else if (strcmp(way, "idle") == 0) {
    verify(&one);
    await_rest();
    verify(&one);
    await_rest();
  } else {
    CHECK(strcmp(way, "fork") == 0);
    await_rest();
    int status;
    if (fork() != 0) {
      CHECK(wait(&status) > 0 && status == 0);
    } else {
      alarm(60);
    }
    verify(&one);
  }
  release(&one);
  netbake_pool_destroy(pool);
  netbake_pool_destroy(NULL);
  return 0;
}
