/* The system's clock, for profiles, benchmarks and the pool. */
#include "netbake_internal.h"

#define NANOSECONDS_A_SECOND 1000000000u

#if defined(_WIN32)
#include <windows.h>

uint64_t netbake_clock(void) {
  LARGE_INTEGER counter, frequency;
  QueryPerformanceCounter(&counter);
  QueryPerformanceFrequency(&frequency);
  const uint64_t ticks = (uint64_t)counter.QuadPart, rate = (uint64_t)frequency.QuadPart;
  return ticks / rate * NANOSECONDS_A_SECOND + ticks % rate * NANOSECONDS_A_SECOND / rate; /* so as not to overflow */
}

#elif defined(__unix__) || defined(__APPLE__) || defined(__wasi__)
#include <time.h>

uint64_t netbake_clock(void) {
  struct timespec moment;
  if (clock_gettime(CLOCK_MONOTONIC, &moment) != 0) return UINT64_MAX;
  return (uint64_t)moment.tv_sec * NANOSECONDS_A_SECOND + (uint64_t)moment.tv_nsec;
}

#else
#include <time.h>

uint64_t netbake_clock(void) {
  const clock_t ticks = clock();
  return ticks == (clock_t)-1 ? UINT64_MAX : (uint64_t)ticks * (NANOSECONDS_A_SECOND / CLOCKS_PER_SEC);
}
#endif
