/* What the tuner's programs share. They are compiled with THREADS defined. */
#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "netbake_internal.h"

static double now(void) { return (double)netbake_clock() / 1000000000; }

static void fail(const char *cause) {
  fprintf(stderr, "%s\n", cause);
  exit(1);
}

static void require(int32_t status) {
  if (status != NETBAKE_OK) fail(netbake_status_text((netbake_status)status));
}

/* Zeros are valid as indices too. They are really written, or every page would be the system's one page of zeros. */
static unsigned char *zeros(size_t size) {
  void *(*volatile fill)(void *, int, size_t) = memset;
  unsigned char *memory = (unsigned char *)malloc(size + NETBAKE_ALIGNMENT);
  if (!memory) fail("out of memory");
  return (unsigned char *)fill(memory + (0 - (uintptr_t)memory) % NETBAKE_ALIGNMENT, 0, size);
}

static size_t next_number(char ***words) { return (size_t)strtoull(*(*words)++, NULL, 10); }

static netbake_pool *open_pool(void) {
#if THREADS > 1
  return netbake_pool_create(THREADS);
#else
  return NULL;
#endif
}
