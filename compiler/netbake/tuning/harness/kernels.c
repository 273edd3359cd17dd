/* Runs two kernels on one block of memory. The command line is

     time|check BLOCK_BYTES WEIGHTS_START  (WEIGHT_BYTES OFFSET... SIZE...) for each kernel

   `time` prints the least seconds of each. `check` reads the block, runs the challenger, and writes the block back.
   CHAMPION and CHALLENGER are defined as lists such as "AT(0),AT(1),DIM(2)", with an entry for each pointer and each
   ranged dimension that it takes. */
#include "common.h"

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#define SAMPLE_SECONDS 0.00005 /* so that reading the clock costs next to nothing */
#define TURN_SECONDS 0.002
#define TOTAL_SECONDS 0.03
#define LONG_SECONDS 0.05
#define FEWEST_SAMPLES 3
#define FEWEST_TURNS 2
#define HOPELESS 2

#define AT(n) void *
#define DIM(n) const int64_t *
int32_t tuning_champion(const netbake_frame *, CHAMPION), tuning_challenger(const netbake_frame *, CHALLENGER);
#undef AT
#undef DIM

typedef struct contender {
  size_t weight_bytes, *offsets;
  int64_t *dims; /* both go by argument */
  unsigned long batch;
  double least;
} contender;

static contender champion, challenger;
static netbake_context context;
static netbake_frame frame;
static unsigned char *block;
static size_t block_bytes, weights_start, shift;

/* Each call finds its weights further on, so they come from as far away as they would in the model. */
static void call(const contender *kernel) {
  if (weights_start + shift + kernel->weight_bytes > block_bytes) shift = 0;
#define AT(n) block + kernel->offsets[n] + (kernel->offsets[n] < weights_start ? 0 : shift)
#define DIM(n) &kernel->dims[n]
  require(kernel == &champion ? tuning_champion(&frame, CHAMPION) : tuning_challenger(&frame, CHALLENGER));
#undef AT
#undef DIM
  shift += kernel->weight_bytes;
}

/* One short sample proves nothing: the system may have run something else in the middle of it. */
static void take_turn(contender *kernel) {
  const double end = now() + TURN_SECONDS;
  int samples = 0;
  double finish;
  do {
    const double start = now();
    for (unsigned long n = 0; n < kernel->batch; n++) call(kernel);
    finish = now();
    const double seconds = (finish - start) / (double)kernel->batch;
    if (finish - start < SAMPLE_SECONDS) {
      kernel->batch *= 2;
    } else {
      samples++;
      if (seconds < kernel->least) kernel->least = seconds;
    }
  } while (finish < end || samples < (kernel->least < LONG_SECONDS ? FEWEST_SAMPLES : 1));
}

static void time_both(void) {
  const double end = now() + TOTAL_SECONDS;
  for (int turn = 1; turn <= FEWEST_TURNS || now() < end; turn++) {
    take_turn(&champion);
    take_turn(&challenger);
    if (challenger.least > champion.least * HOPELESS) break;
  }
  printf("seconds %.6e %.6e\n", champion.least, challenger.least);
}

static void run_once(void) {
#ifdef _WIN32
  _setmode(_fileno(stdin), _O_BINARY), _setmode(_fileno(stdout), _O_BINARY); /* or line ends would be translated */
#endif
  if (fread(block, 1, block_bytes, stdin) != block_bytes) fail("the runner did not pass on the standard input");
  call(&challenger);
  fwrite(block, 1, block_bytes, stdout);
}

static void read_contender(contender *kernel, size_t count, char ***words) {
  kernel->batch = 1, kernel->least = DBL_MAX, kernel->weight_bytes = next_number(words);
  kernel->offsets = (size_t *)zeros(count * sizeof(size_t)), kernel->dims = (int64_t *)zeros(count * sizeof(int64_t));
  for (size_t n = 0; n < count; n++) kernel->dims[n] = (int64_t)(kernel->offsets[n] = next_number(words));
}

int main(int argc, char **argv) {
#define AT(n) 0
#define DIM(n) 0
  const size_t counts[] = {sizeof((char[]){CHAMPION}), sizeof((char[]){CHALLENGER})};
  if ((size_t)argc != 6 + counts[0] + counts[1]) fail("the runner did not pass on the arguments");
  char **words = argv + 2;
  block_bytes = next_number(&words), weights_start = next_number(&words);
  read_contender(&champion, counts[0], &words);
  read_contender(&challenger, counts[1], &words);

  block = zeros(block_bytes);
  context.pool = open_pool(), frame.context = &context, frame.threads = THREADS;
  netbake_set_float_mode(NETBAKE_FLUSH_MODE);
  strcmp(argv[1], "check") ? time_both() : run_once();
  return 0;
}
