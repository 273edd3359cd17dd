/* The context that the model runs in. Above this stand MODEL, its sizes and the tables. */
#include <stdio.h>
#include <stdlib.h>

static unsigned char arena[ARENA_BYTES], state[STATE_BYTES + 1];
static netbake_context context;

#ifdef PARAMS_FILE
static unsigned char *params_memory;

static void load_params(const char *path) {
  FILE *file = fopen(path, "rb");
  params_memory = (unsigned char *)malloc(MODEL.params_bytes + 64);
  if (!file || !params_memory) {
    printf("cannot load %s: give the path of the parameters as the argument\n", path);
    exit(1);
  }
  unsigned char *aligned = params_memory + (0 - (uintptr_t)params_memory) % 64;
  context.params = aligned, context.params_bytes = fread(aligned, 1, MODEL.params_bytes, file);
  fclose(file);
}
#endif

static void open_context(int argc, char **argv) {
  context.arena = arena, context.arena_bytes = ARENA_BYTES;
  context.state = state, context.state_bytes = STATE_BYTES;
#if THREADS > 1
  context.pool = netbake_pool_create(THREADS);
#endif
#ifdef PARAMS_FILE
  load_params(argc > 1 ? argv[1] : PARAMS_FILE);
#else
  (void)argc, (void)argv;
#endif
}

static void close_context(void) {
#if THREADS > 1
  netbake_pool_destroy(context.pool);
#endif
#ifdef PARAMS_FILE
  free(params_memory);
#endif
}
