/* What the runtime's files and generated code share. The files also compile as one, and as C++. */
#ifndef NETBAKE_INTERNAL_H
#define NETBAKE_INTERNAL_H

/* A file that needs POSIX includes this header before any other. */
#if (defined(__unix__) || defined(__wasi__)) && !defined(_POSIX_C_SOURCE)
#define _POSIX_C_SOURCE 200809L
#endif

#if defined(_WIN32) && !defined(WIN32_LEAN_AND_MEAN)
#define WIN32_LEAN_AND_MEAN
#endif

#ifdef _MSC_VER
#pragma warning(disable : 4204 4221 4996) /* C99's initialisers, and standard functions such as fopen */
#endif

/* clang-cl passes for GCC when it is to use MinGW's headers, which have an <intrin.h> of their own. */
#if defined(_MSC_VER) && !defined(__GNUC__)
#define NETBAKE_CL
#include <intrin.h>
#endif

/* Hidden symbols let two plugins in one process each have their own runtime. */
#if defined(__GNUC__) && !defined(_WIN32) && !defined(NETBAKE_EXPORT)
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#define NETBAKE_BEGIN_HIDDEN _Pragma("GCC visibility push(hidden)")
#define NETBAKE_END_HIDDEN _Pragma("GCC visibility pop")
#ifdef __cplusplus
#pragma GCC diagnostic ignored "-Wattributes" /* C++ hides types too, and then objects to structs that hold them */
#endif
#else
#define NETBAKE_BEGIN_HIDDEN
#define NETBAKE_END_HIDDEN
#endif

NETBAKE_BEGIN_HIDDEN

#include "netbake.h"

#ifdef __cplusplus
extern "C" {
#endif

#define NETBAKE_ALIGNMENT 64
#define NETBAKE_FILE_HEADER_BYTES 64

typedef int32_t netbake_lock; /* RISC-V has no atomic bytes */

#define NETBAKE_MOST_ACTIONS 16

/* The actions that a run's traces have found so far, and the first failure among them. It starts as zeros. */
typedef struct netbake_actions {
  struct {
    const char *name;
    netbake_func func;
  } known[NETBAKE_MOST_ACTIONS];
  int32_t count, status;
  netbake_lock lock;
} netbake_actions;

/* One call of a model, as its kernels see it. */
typedef struct netbake_frame {
  const netbake_context *context;
  size_t threads; /* the arena has scratch for this many */
  netbake_actions actions;
} netbake_frame;

/* One iteration of a parallel loop. No two that run at once have the same `thread`. Returns a netbake_status. */
typedef int32_t netbake_task(void *closure, size_t index, size_t thread);

int32_t netbake_parallel(const netbake_frame *frame, size_t count, netbake_task *task, void *closure);

static inline bool lacks_state(const netbake_model *model, const netbake_context *context) {
  return model->state_bytes && (!context->state || context->state_bytes < model->state_bytes);
}

static inline unsigned char *aligned_arena(const netbake_context *context) {
  return (unsigned char *)context->arena + (0 - (uintptr_t)context->arena) % NETBAKE_ALIGNMENT;
}

/* The two halves of a run. The second copies this many bytes of the state to the arena and back. */
netbake_status netbake_check_context(const netbake_model *model, const netbake_context *context);
netbake_status netbake_run_body(const netbake_model *model, const netbake_context *context, size_t state_bytes,
                                const void *const *inputs, void *const *outputs);

/* Only for a model that draws random numbers: its state starts with the seed and the count of runs. */
netbake_status netbake_seed(const netbake_model *model, const netbake_context *context, uint64_t seed);

/* An entry calls it before a kernel that needs the other mode. netbake_run starts out flushing. */
void netbake_flush_subnormals(int32_t flushes);

/* 1 to 4, for x86-64 to x86-64-v4. */
int32_t netbake_x86_level(void);

/* Whether the processor has that level, and VNNI with it: AVX-VNNI for 3, and AVX-512 VNNI for 4. */
int32_t netbake_x86_has_vnni(int32_t level);

/* Calls the action of a trace, and leaves the traced value in the last of `args`. Returns a netbake_status. */
int32_t netbake_trace_for(const netbake_frame *frame, const char *action, const char *target, const char *keys,
                          netbake_value *args, size_t count);

/* What archives from an earlier netbake call. They know their keys, but not their target. */
int32_t netbake_trace(const netbake_frame *frame, const char *action, const char *keys, netbake_value *args,
                      size_t count);

typedef struct netbake_target {
  const char *text, *keys;
} netbake_target;

/* Exchanges *target with this thread's current one. */
void netbake_swap_target(netbake_target *target);

/* The default action. Its callback is null if NETBAKE_TRACE turns it off. */
netbake_status netbake_trace_printer(netbake_func *func);

/* Where the registry keeps its entries. Python puts its generic functions in place of the table; null restores that. */
typedef struct netbake_registry {
  netbake_status (*add)(const char *name, const char *key, const netbake_func *func, bool allow_override);
  netbake_status (*remove)(const char *name, const char *key);
  netbake_status (*find)(const char *name, const char *keys, netbake_func *func);
} netbake_registry;

void netbake_use_registry(const netbake_registry *other);

/* Nanoseconds since some moment, or UINT64_MAX if the system has no clock. */
uint64_t netbake_clock(void);

/* A profiled entry calls the first once, and the second after each kernel. Both return the next kernel's `start`. */
uint64_t netbake_profile_begin(const netbake_profile *profile);
uint64_t netbake_profile_record(const netbake_profile *profile, size_t call, uint64_t start);

#ifdef __cplusplus
}
#endif

NETBAKE_END_HIDDEN

/* Atomics, all sequentially consistent. netbake_add returns the old value. A processor without them is taken to have
 * one thread. */
#if defined(NETBAKE_CL)
#define NETBAKE_HAS_ATOMICS
static inline int32_t netbake_load(const int32_t *place) {
  int32_t value = *(const volatile int32_t *)place;
#if defined(_M_ARM64) || defined(_M_ARM64EC)
  __dmb(_ARM64_BARRIER_ISH);
#else
  _ReadWriteBarrier();
#endif
  return value;
}
static inline void netbake_store(int32_t *place, int32_t value) { _InterlockedExchange((volatile long *)place, value); }
static inline int32_t netbake_add(int32_t *place, int32_t amount) {
  return _InterlockedExchangeAdd((volatile long *)place, amount);
}
static inline bool netbake_change(int32_t *place, int32_t from, int32_t to) {
  return _InterlockedCompareExchange((volatile long *)place, to, from) == from;
}
#elif defined(__GCC_ATOMIC_INT_LOCK_FREE) && __GCC_ATOMIC_INT_LOCK_FREE == 2
#define NETBAKE_HAS_ATOMICS
static inline int32_t netbake_load(const int32_t *place) { return __atomic_load_n(place, __ATOMIC_SEQ_CST); }
static inline void netbake_store(int32_t *place, int32_t value) { __atomic_store_n(place, value, __ATOMIC_SEQ_CST); }
static inline int32_t netbake_add(int32_t *place, int32_t amount) {
  return __atomic_fetch_add(place, amount, __ATOMIC_SEQ_CST);
}
static inline bool netbake_change(int32_t *place, int32_t from, int32_t to) {
  return __atomic_compare_exchange_n(place, &from, to, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}
#else
static inline int32_t netbake_load(const int32_t *place) { return *place; }
static inline void netbake_store(int32_t *place, int32_t value) { *place = value; }
#endif

/* Locks are held briefly, and never by a plain run. */
static inline void netbake_acquire(netbake_lock *lock) {
#ifdef NETBAKE_HAS_ATOMICS
  while (!netbake_change(lock, 0, 1)) continue;
#else
  *lock = 1;
#endif
}
static inline void netbake_release(netbake_lock *lock) { netbake_store(lock, 0); }

/* Subnormal numbers can make arithmetic a hundred times slower, so some kernels flush them to zero. Both modes round to
 * nearest and trap nothing. The plain one is what programs start with, and what actions expect. */
#if (defined(__GNUC__) && defined(__SSE2__)) || (defined(NETBAKE_CL) && defined(_M_X64))
typedef uint32_t netbake_float_mode;
#define NETBAKE_FLUSH_MODE 0x9FC0u
#define NETBAKE_PLAIN_MODE 0x1F80u
#ifdef NETBAKE_CL
static inline netbake_float_mode netbake_get_float_mode(void) { return _mm_getcsr(); }
static inline void netbake_set_float_mode(netbake_float_mode mode) { _mm_setcsr(mode); }
#else
static inline netbake_float_mode netbake_get_float_mode(void) {
  netbake_float_mode mode;
  __asm__ volatile("stmxcsr %0" : "=m"(mode) : : "memory");
  return mode;
}
static inline void netbake_set_float_mode(netbake_float_mode mode) {
  __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory");
}
#endif
#elif (defined(__GNUC__) && defined(__aarch64__)) || (defined(NETBAKE_CL) && defined(_M_ARM64))
typedef uint64_t netbake_float_mode;
#define NETBAKE_FLUSH_MODE 0x1000000u
#define NETBAKE_PLAIN_MODE 0u
#ifdef NETBAKE_CL
#define NETBAKE_FPCR 0x5A20 /* ARM64_FPCR, for which one would need <windows.h> */
static inline netbake_float_mode netbake_get_float_mode(void) { return (uint64_t)_ReadStatusReg(NETBAKE_FPCR); }
static inline void netbake_set_float_mode(netbake_float_mode mode) { _WriteStatusReg(NETBAKE_FPCR, (int64_t)mode); }
#else
static inline netbake_float_mode netbake_get_float_mode(void) {
  netbake_float_mode mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode) : : "memory");
  return mode;
}
static inline void netbake_set_float_mode(netbake_float_mode mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#endif
#else
typedef int netbake_float_mode;
#define NETBAKE_FLUSH_MODE 1
#define NETBAKE_PLAIN_MODE 0
static inline netbake_float_mode netbake_get_float_mode(void) { return NETBAKE_PLAIN_MODE; }
static inline void netbake_set_float_mode(netbake_float_mode mode) { (void)mode; }
#endif

static inline netbake_float_mode netbake_swap_float_mode(netbake_float_mode mode) {
  netbake_float_mode before = netbake_get_float_mode();
  netbake_set_float_mode(mode);
  return before;
}

#endif
