/* What the runtime's files and generated code share. */
#ifndef NETBAKE_INTERNAL_H
#define NETBAKE_INTERNAL_H

/* Hidden symbols let two plugins in one process each have their own runtime. */
#if defined(__GNUC__) && !defined(_WIN32) && !defined(NETBAKE_EXPORT)
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#define NETBAKE_BEGIN_HIDDEN _Pragma("GCC visibility push(hidden)")
#define NETBAKE_END_HIDDEN _Pragma("GCC visibility pop")
#else
#define NETBAKE_BEGIN_HIDDEN
#define NETBAKE_END_HIDDEN
#endif

NETBAKE_BEGIN_HIDDEN

#include "netbake.h"

#define NETBAKE_ALIGNMENT 64

/* One call of a model, as its kernels see it. */
typedef struct netbake_frame {
  const netbake_context *context;
  size_t threads; /* the arena has scratch for this many */
} netbake_frame;

/* One iteration of a parallel loop. No two that run at once have the same `thread`. Returns a netbake_status. */
typedef int32_t netbake_task(void *closure, size_t index, size_t thread);

int32_t netbake_parallel(const netbake_frame *frame, size_t count, netbake_task *task, void *closure);

/* 1 to 4, for x86-64 to x86-64-v4. */
int32_t netbake_x86_level(void);

/* A profiled entry calls the first once, and the second after each kernel. Both return the next kernel's `start`. */
uint64_t netbake_profile_begin(const netbake_profile *profile);
uint64_t netbake_profile_record(const netbake_profile *profile, size_t call, uint64_t start);

NETBAKE_END_HIDDEN

/* Held for a few instructions, and never by a plain run. A processor without atomics is taken to have one thread. */
typedef bool netbake_lock;
#if defined(__GCC_ATOMIC_BOOL_LOCK_FREE) && __GCC_ATOMIC_BOOL_LOCK_FREE == 2
static inline void netbake_acquire(netbake_lock *lock) {
  while (__atomic_test_and_set(lock, __ATOMIC_ACQUIRE)) continue;
}
static inline void netbake_release(netbake_lock *lock) { __atomic_clear(lock, __ATOMIC_RELEASE); }
#else
static inline void netbake_acquire(netbake_lock *lock) { *lock = true; }
static inline void netbake_release(netbake_lock *lock) { *lock = false; }
#endif

/* Subnormal numbers can make arithmetic a hundred times slower, so runs flush them to zero. */
#if defined(__GNUC__) && defined(__SSE2__)
typedef uint32_t netbake_float_mode;
#define NETBAKE_RUN_MODE 0x9FC0u /* also: round to nearest, trap nothing */
static inline netbake_float_mode netbake_swap_float_mode(netbake_float_mode mode) {
  netbake_float_mode before;
  __asm__ volatile("stmxcsr %0" : "=m"(before) : : "memory");
  __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory");
  return before;
}
#elif defined(__GNUC__) && defined(__aarch64__)
typedef uint64_t netbake_float_mode;
#define NETBAKE_RUN_MODE 0x1000000u
static inline netbake_float_mode netbake_swap_float_mode(netbake_float_mode mode) {
  netbake_float_mode before;
  __asm__ volatile("mrs %0, fpcr" : "=r"(before) : : "memory");
  __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
  return before;
}
#else
typedef int netbake_float_mode;
#define NETBAKE_RUN_MODE 0
static inline netbake_float_mode netbake_swap_float_mode(netbake_float_mode mode) { return mode; }
#endif

#endif
