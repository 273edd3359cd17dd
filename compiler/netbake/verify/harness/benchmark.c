/* Prints the model's latency. It follows context.c. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SAMPLES 200
#define FEWEST_SAMPLES 5
#define TOTAL_SECONDS 1
#define SAMPLES_A_SECOND 1000 /* at most, so that reading the clock costs next to nothing */

static double samples[MAX_SAMPLES];

uint64_t netbake_clock(void); /* the runtime's own, which netbake.h leaves out */

static double now(void) { return (double)netbake_clock() / 1000000000; }

static void require(netbake_status status) {
  if (status == NETBAKE_OK) return;
  printf("%s: %s\n", MODEL.name, netbake_status_text(status));
  exit(1);
}

#ifdef SERIES
/* Calls from a fresh state, whose dimensions lie `stride` apart. Unless they fill the state, the last is repeated. */
typedef struct series {
  const char *label;
  const size_t *dims;
  size_t stride, length;
  bool fills;
} series;

static const series all_series[] = {SERIES}, *current;
static size_t step;

static void start_again(void) {
  memset(state, 0, sizeof state);
  step = 0;
}

static double seconds_for(unsigned long runs) {
  double start = now();
  while (runs--) {
    if (step == current->length && current->fills) {
      const double paused = now();
      start_again();
      start += now() - paused;
    }
    if (step < current->length) step++;
    const size_t *dims = current->dims + (step - 1) * current->stride;
    require(netbake_run_sized(&MODEL, &context, dims, (const void *const *)inputs, outputs, NULL));
  }
  return now() - start;
}

static void fill_inputs(void) {
  for (size_t i = 0; i < MODEL.input_count; i++) {
    const netbake_tensor *tensor = &MODEL.inputs[i];
    for (size_t at = 0; at < tensor->bytes; at++)
      ((unsigned char *)inputs[i])[at] =
          ((const unsigned char *)cases[i])[at % (tensor->bytes / tensor->size * PATTERN)];
  }
}
#else
static double seconds_for(unsigned long runs) {
  const double start = now();
  while (runs--) require(netbake_run(&MODEL, &context, cases, outputs));
  return now() - start;
}
#endif

static int ascending(const void *a, const void *b) {
  return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Each sample has a multiple of `period` runs, since their times differ as a state fills. */
static void measure(const char *label, unsigned long period) {
  unsigned long batch = period, count = 1;
  seconds_for(1); /* faults the pages in */
  const double end = now() + TOTAL_SECONDS;
  while ((samples[0] = seconds_for(batch)) * SAMPLES_A_SECOND < 1) batch *= 2;
  samples[0] /= (double)batch;
  while (count < MAX_SAMPLES && (count * period < FEWEST_SAMPLES || now() < end))
    samples[count++] = seconds_for(batch) / (double)batch;

  qsort(samples, count, sizeof *samples, ascending);
  const bool is_short = samples[count / 2] * 1000 < 1;
  const double scale = is_short ? 1000000 : 1000;
  const char *unit = is_short ? "us" : "ms";
  printf("%s%s%s: median %.3f %s, best %.3f %s, over %lu runs\n", MODEL.name, *label ? " at " : "", label,
         samples[count / 2] * scale, unit, samples[0] * scale, unit, count * batch);
}

int main(int argc, char **argv) {
  open_context(argc, argv);
  if (netbake_clock() == UINT64_MAX) {
    printf("%s: there is no clock to time it by\n", MODEL.name);
    return 1;
  }
#ifdef SERIES
  fill_inputs();
  for (current = all_series; current < all_series + sizeof all_series / sizeof *all_series; current++) {
    start_again();
    measure(current->label, current->fills ? (unsigned long)current->length : 1);
  }
#else
  measure("", 1);
#endif
  close_context();
  return 0;
}
