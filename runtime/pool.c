/* The runtime's own pool of threads. No other file starts threads or uses the heap. */
#include "netbake_internal.h"

/* ---- What each system supplies ---- */

#if defined(_WIN32)
#define HAS_THREADS
#include <process.h>
#include <windows.h>

typedef HANDLE worker_thread;
#define WORKER_RESULT unsigned __stdcall
static WORKER_RESULT serve(void *argument);

static bool start_worker(worker_thread *worker, void *argument) {
  *worker = (HANDLE)_beginthreadex(NULL, 0, serve, argument, 0, NULL);
  return *worker != NULL;
}

static void join_worker(worker_thread worker) {
  WaitForSingleObject(worker, INFINITE);
  CloseHandle(worker);
}

static void yield_core(void) { SwitchToThread(); }
static void pause_core(void) { YieldProcessor(); }
static int64_t this_process(void) { return GetCurrentProcessId(); }

typedef struct monitor {
  SRWLOCK lock;
  CONDITION_VARIABLE wake;
} monitor;

static void monitor_init(monitor *self) { InitializeSRWLock(&self->lock), InitializeConditionVariable(&self->wake); }
static void monitor_destroy(monitor *self) { (void)self; }
static void monitor_lock(monitor *self) { AcquireSRWLockExclusive(&self->lock); }
static void monitor_unlock(monitor *self) { ReleaseSRWLockExclusive(&self->lock); }
static void monitor_wait(monitor *self) { SleepConditionVariableSRW(&self->wake, &self->lock, INFINITE, 0); }
static void monitor_wake_all(monitor *self) { WakeAllConditionVariable(&self->wake); }

#elif defined(NETBAKE_HAS_ATOMICS) && (defined(__unix__) || defined(__APPLE__)) && \
    (!defined(__EMSCRIPTEN__) || defined(__EMSCRIPTEN_PTHREADS__))
#define HAS_THREADS
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

typedef pthread_t worker_thread;
#define WORKER_RESULT void *
static WORKER_RESULT serve(void *argument);

static bool start_worker(worker_thread *worker, void *argument) {
  return pthread_create(worker, NULL, serve, argument) == 0;
}

static void join_worker(worker_thread worker) { pthread_join(worker, NULL); }
static void yield_core(void) { sched_yield(); }

static void pause_core(void) {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static int64_t this_process(void) { return getpid(); }

typedef struct monitor {
  pthread_mutex_t lock;
  pthread_cond_t wake;
} monitor;

static void monitor_init(monitor *self) { pthread_mutex_init(&self->lock, NULL), pthread_cond_init(&self->wake, NULL); }
static void monitor_destroy(monitor *self) { pthread_cond_destroy(&self->wake), pthread_mutex_destroy(&self->lock); }
static void monitor_lock(monitor *self) { pthread_mutex_lock(&self->lock); }
static void monitor_unlock(monitor *self) { pthread_mutex_unlock(&self->lock); }
static void monitor_wait(monitor *self) { pthread_cond_wait(&self->wake, &self->lock); }
static void monitor_wake_all(monitor *self) { pthread_cond_broadcast(&self->wake); }
#endif

/* ---- The pool ---- */

static void work_alone(void *user, size_t count, void (*work)(void *, size_t), void *argument) {
  (void)user;
  for (size_t i = 0; i < count; i++) work(argument, i);
}

#ifdef HAS_THREADS
#include <stdlib.h>

/* Long enough to bridge the serial kernels between two parallel ones; waking a sleeper costs about as much. */
#define SPIN_NANOSECONDS 200000

typedef struct thread_pool {
  netbake_pool pool;
  void (*work)(void *, size_t);
  void *argument;
  int32_t unclaimed, unfinished; /* calls of `work` in the current job */
  int32_t sleepers, is_busy, is_stopping;
  int64_t process; /* a child of fork has the pool, but none of its workers */
  monitor idle;
  worker_thread *workers; /* they follow this struct */
  size_t started;
} thread_pool;

static void relax(unsigned spins) {
  if (spins % 1024 == 0) yield_core(); /* the thread that we wait for may need this core */
  pause_core();
}

/* Any thread may take any call, so a job never waits for a worker to wake. */
static void help(thread_pool *self) {
  for (int32_t left; (left = netbake_load(&self->unclaimed)) != 0;) {
    if (!netbake_change(&self->unclaimed, left, left - 1)) continue;
    self->work(self->argument, (size_t)left - 1);
    netbake_add(&self->unfinished, -1);
  }
}

static bool is_called(thread_pool *self) { return netbake_load(&self->unclaimed) || netbake_load(&self->is_stopping); }

static void await_call(thread_pool *self) {
  const uint64_t start = netbake_clock();
  for (unsigned spins = 1; spins % 64 || netbake_clock() - start < SPIN_NANOSECONDS; spins++) {
    if (is_called(self)) return;
    relax(spins);
  }
  monitor_lock(&self->idle);
  netbake_add(&self->sleepers, 1);
  while (!is_called(self)) monitor_wait(&self->idle);
  netbake_add(&self->sleepers, -1);
  monitor_unlock(&self->idle);
}

static void wake_sleepers(thread_pool *self) {
  if (!netbake_load(&self->sleepers) || self->process != this_process()) return;
  monitor_lock(&self->idle);
  monitor_wake_all(&self->idle);
  monitor_unlock(&self->idle);
}

static WORKER_RESULT serve(void *argument) {
  thread_pool *self = (thread_pool *)argument;
  for (; !netbake_load(&self->is_stopping); await_call(self)) help(self);
  return 0;
}

static void work_together(void *user, size_t count, void (*work)(void *, size_t), void *argument) {
  thread_pool *self = (thread_pool *)user;
  if (count > INT32_MAX || !netbake_change(&self->is_busy, 0, 1)) { /* another run may have the workers */
    work_alone(user, count, work, argument);
    return;
  }
  self->work = work;
  self->argument = argument;
  netbake_store(&self->unfinished, (int32_t)count);
  netbake_store(&self->unclaimed, (int32_t)count);
  wake_sleepers(self);
  help(self);
  for (unsigned spins = 1; netbake_load(&self->unfinished); spins++) relax(spins);
  netbake_store(&self->is_busy, 0);
}

netbake_pool *netbake_pool_create(size_t threads) {
  if (threads == 0 || threads > (SIZE_MAX - sizeof(thread_pool)) / sizeof(worker_thread)) return NULL;
  thread_pool *self = (thread_pool *)calloc(1, sizeof(thread_pool) + threads * sizeof(worker_thread));
  if (!self) return NULL;
  self->pool.parallel_for = work_together;
  self->pool.user = self;
  self->pool.threads = threads;
  self->process = this_process();
  self->workers = (worker_thread *)(self + 1);
  monitor_init(&self->idle);
  for (; self->started + 1 < threads; self->started++) {
    if (!start_worker(&self->workers[self->started], self)) {
      netbake_pool_destroy(&self->pool);
      return NULL;
    }
  }
  return &self->pool;
}

void netbake_pool_destroy(netbake_pool *pool) {
  if (!pool) return;
  thread_pool *self = (thread_pool *)pool->user;
  if (self->process == this_process()) {
    netbake_store(&self->is_stopping, 1);
    wake_sleepers(self);
    for (size_t i = 0; i < self->started; i++) join_worker(self->workers[i]);
    monitor_destroy(&self->idle);
  }
  free(self);
}

#else
netbake_pool *netbake_pool_create(size_t threads) {
  static netbake_pool alone = {work_alone, NULL, 1};
  return threads ? &alone : NULL;
}

void netbake_pool_destroy(netbake_pool *pool) { (void)pool; }
#endif
