/* The runtime's own pool of POSIX threads. No other file uses threads or the heap. */
#ifndef _POSIX_C_SOURCE
#define _POSIX_C_SOURCE 200809L
#endif

#if defined(__GNUC__) && (defined(__unix__) || defined(__APPLE__))
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "netbake_internal.h"

/* Long enough to bridge the serial kernels between two parallel ones; waking a sleeper costs about as much. */
#define SPIN_NANOSECONDS 200000

#define LOAD(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(place, value, __ATOMIC_SEQ_CST)
#define ADD(place, value) __atomic_add_fetch(place, value, __ATOMIC_SEQ_CST)

typedef struct thread_pool {
  netbake_pool pool;
  void (*work)(void *, size_t);
  void *argument;
  size_t unclaimed, unfinished; /* calls of `work` in the current job */
  size_t sleepers, started;
  int is_busy, is_stopping; /* RISC-V has no atomic bytes */
  pid_t process;            /* a child of fork has the pool, but none of its workers */
  pthread_mutex_t lock;
  pthread_cond_t wake;
  pthread_t workers[];
} thread_pool;

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

static void relax(unsigned spins) {
  if (spins % 1024 == 0) sched_yield(); /* the thread that we wait for may need this core */
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

/* Any thread may take any call, so a job never waits for a worker to wake. */
static void help(thread_pool *self) {
  for (size_t left = LOAD(&self->unclaimed); left;) {
    if (!__atomic_compare_exchange_n(&self->unclaimed, &left, left - 1, true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
      continue;
    self->work(self->argument, left - 1);
    ADD(&self->unfinished, (size_t)-1);
    left = LOAD(&self->unclaimed);
  }
}

static bool is_called(thread_pool *self) { return LOAD(&self->unclaimed) || LOAD(&self->is_stopping); }

static void await_call(thread_pool *self) {
  int64_t deadline = now() + SPIN_NANOSECONDS;
  for (unsigned spins = 1; spins % 64 || now() < deadline; spins++) {
    if (is_called(self)) return;
    relax(spins);
  }
  pthread_mutex_lock(&self->lock);
  ADD(&self->sleepers, 1);
  while (!is_called(self)) pthread_cond_wait(&self->wake, &self->lock);
  ADD(&self->sleepers, (size_t)-1);
  pthread_mutex_unlock(&self->lock);
}

static void wake_sleepers(thread_pool *self) {
  if (!LOAD(&self->sleepers) || self->process != getpid()) return;
  pthread_mutex_lock(&self->lock);
  pthread_cond_broadcast(&self->wake);
  pthread_mutex_unlock(&self->lock);
}

static void *serve(void *argument) {
  thread_pool *self = (thread_pool *)argument;
  for (; !LOAD(&self->is_stopping); await_call(self)) help(self);
  return NULL;
}

static void parallel_for(void *user, size_t count, void (*work)(void *, size_t), void *argument) {
  thread_pool *self = (thread_pool *)user;
  if (__atomic_exchange_n(&self->is_busy, true, __ATOMIC_SEQ_CST)) {
    for (size_t i = 0; i < count; i++) work(argument, i); /* another run has the workers */
    return;
  }
  self->work = work;
  self->argument = argument;
  STORE(&self->unfinished, count);
  STORE(&self->unclaimed, count);
  wake_sleepers(self);
  help(self);
  for (unsigned spins = 1; LOAD(&self->unfinished); spins++) relax(spins);
  STORE(&self->is_busy, false);
}

netbake_pool *netbake_pool_create(size_t threads) {
  if (threads == 0 || threads > (SIZE_MAX - sizeof(thread_pool)) / sizeof(pthread_t)) return NULL;
  thread_pool *self = (thread_pool *)calloc(1, sizeof(thread_pool) + threads * sizeof(pthread_t));
  if (!self) return NULL;
  self->pool.parallel_for = parallel_for;
  self->pool.user = self;
  self->pool.threads = threads;
  self->process = getpid();
  pthread_mutex_init(&self->lock, NULL);
  pthread_cond_init(&self->wake, NULL);
  for (; self->started + 1 < threads; self->started++) {
    if (pthread_create(&self->workers[self->started], NULL, serve, self) != 0) {
      netbake_pool_destroy(&self->pool);
      return NULL;
    }
  }
  return &self->pool;
}

void netbake_pool_destroy(netbake_pool *pool) {
  if (!pool) return;
  thread_pool *self = (thread_pool *)pool->user;
  if (self->process == getpid()) {
    STORE(&self->is_stopping, true);
    wake_sleepers(self);
    for (size_t i = 0; i < self->started; i++) pthread_join(self->workers[i], NULL);
    pthread_cond_destroy(&self->wake);
    pthread_mutex_destroy(&self->lock);
  }
  free(self);
}

#else
#include "netbake_internal.h"

/* With no pool, a run stays on the calling thread. */
netbake_pool *netbake_pool_create(size_t threads) {
  (void)threads;
  return NULL;
}

void netbake_pool_destroy(netbake_pool *pool) { (void)pool; }
#endif
