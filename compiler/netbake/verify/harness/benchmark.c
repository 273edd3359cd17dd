/* Prints the model's latency. It follows context.c. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define MAX_SAMPLES 200
#define FEWEST_SAMPLES 5
#define TOTAL_SECONDS 1
#define SAMPLES_A_SECOND 1000 /* at most, so that reading the clock costs next to nothing */

static double samples[MAX_SAMPLES];

static double now(void) {
#if defined(CLOCK_MONOTONIC) && (defined(__unix__) || defined(__APPLE__))
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec / 1000000000;
#else
  return (double)clock() / CLOCKS_PER_SEC;
#endif
}

static double seconds_for(unsigned long runs) {
  const double start = now();
  while (runs--) {
    const netbake_status status = netbake_run(&MODEL, &context, cases, outputs);
    if (status == NETBAKE_OK) continue;
    printf("%s: %s\n", MODEL.name, netbake_status_text(status));
    exit(1);
  }
  return now() - start;
}

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
  unsigned long batch = 1, count = 0;
  open_context(argc, argv);
  if (now() < 0) {
    printf("%s: there is no clock to time it by\n", MODEL.name);
    return 1;
  }

  seconds_for(1); /* faults the pages in */
  while (seconds_for(batch) * SAMPLES_A_SECOND < 1) batch *= 2;
  for (const double end = now() + TOTAL_SECONDS; count < MAX_SAMPLES && (count < FEWEST_SAMPLES || now() < end);)
    samples[count++] = seconds_for(batch) / (double)batch;
  close_context();

  qsort(samples, count, sizeof *samples, ascending);
  const bool is_short = samples[count / 2] * 1000 < 1;
  const double scale = is_short ? 1000000 : 1000;
  const char *unit = is_short ? "us" : "ms";
  printf("%s: median %.3f %s, best %.3f %s, over %lu runs\n", MODEL.name, samples[count / 2] * scale, unit,
         samples[0] * scale, unit, count * batch);
  return 0;
}
