/* The netbake runtime: what every compiled model shares.
 *
 * A run allocates nothing, never aborts, and touches no byte outside the buffers that it is given.
 */
#ifndef NETBAKE_H
#define NETBAKE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define NETBAKE_ZERO_ = {}
extern "C" {
#else
#define NETBAKE_ZERO_
#endif

typedef enum netbake_status {
  NETBAKE_OK = 0,
  NETBAKE_ERROR_NULL = 1,   /* the model, the context or a tensor is a null pointer */
  NETBAKE_ERROR_ARENA = 2,  /* the arena is null or too small */
  NETBAKE_ERROR_STATE = 3,  /* the state is null or too small */
  NETBAKE_ERROR_PARAMS = 4, /* the external parameters are missing, or do not fit the model */
  NETBAKE_ERROR_INDEX = 5,  /* an index that came from data lies outside its tensor */
  NETBAKE_ERROR_CPU = 6     /* none of the model's targets runs on this processor */
} netbake_status;

/* A sentence for people. Never null. */
const char *netbake_status_text(netbake_status status);

/* ---- Threads ---- */

typedef struct netbake_pool netbake_pool;

/* Calls work(argument, i) once for each i below count, on any threads, and returns when all have returned. */
typedef void netbake_parallel_for(void *user, size_t count, void (*work)(void *argument, size_t i), void *argument);

/* To run models on the application's own threads, fill one in and point contexts at it. */
struct netbake_pool {
  netbake_parallel_for *parallel_for;
  void *user;
  size_t threads; /* the most calls of `work` that are worth making at once */
};

/* Starts threads - 1 threads, since the caller works too. They sleep when idle. Null if that fails. */
netbake_pool *netbake_pool_create(size_t threads);

/* Stops a pool from netbake_pool_create, which no run may be using. Accepts null. */
void netbake_pool_destroy(netbake_pool *pool);

/* ---- Running a model ---- */

/* The memory of one call. Calls may overlap if each has its own. Leave unused members zero. */
typedef struct netbake_context {
  void *arena NETBAKE_ZERO_; /* working memory, at any alignment; it keeps nothing between calls */
  size_t arena_bytes NETBAKE_ZERO_;
  netbake_pool *pool NETBAKE_ZERO_;
  void *state NETBAKE_ZERO_; /* what a stream keeps between calls, at any alignment; it may be copied */
  size_t state_bytes NETBAKE_ZERO_;
  const void *params NETBAKE_ZERO_; /* for models whose parameters are not linked */
  size_t params_bytes NETBAKE_ZERO_;
} netbake_context;

/* An element type. Its width is fixed, since that of an enum depends on compiler flags. */
typedef uint32_t netbake_dtype;
enum {
  NETBAKE_BOOL,
  NETBAKE_INT8,
  NETBAKE_INT16,
  NETBAKE_INT32,
  NETBAKE_INT64,
  NETBAKE_UINT8,
  NETBAKE_UINT16,
  NETBAKE_UINT32,
  NETBAKE_UINT64,
  NETBAKE_FLOAT16,
  NETBAKE_BFLOAT16,
  NETBAKE_FLOAT32,
  NETBAKE_FLOAT64
};

typedef struct netbake_tensor {
  const char *name; /* as the spec has it, in UTF-8 */
  netbake_dtype dtype;
  size_t rank;
  const size_t *shape;
  size_t size; /* in elements */
  size_t bytes;
} netbake_tensor;

struct netbake_frame;

typedef struct netbake_model {
  const char *name;
  const netbake_tensor *inputs;
  size_t input_count;
  const netbake_tensor *outputs;
  size_t output_count;
  size_t arena_bytes;
  size_t state_bytes;
  size_t params_bytes;
  size_t threads; /* the most that one call uses */

  /* The rest is for the runtime alone. */
  int32_t (*body_)(const struct netbake_frame *frame, unsigned char *arena, const void *params,
                   const void *const *inputs, void *const *outputs);
  const void *params_;
  size_t state_in_, state_out_; /* offsets in the arena */
} netbake_model;

/* Runs any model, with tensors in the model's order. If an argument is at fault, nothing is written.
 * After NETBAKE_ERROR_INDEX the outputs mean nothing, and the state is as it was. */
netbake_status netbake_run(const netbake_model *model, const netbake_context *context, const void *const *inputs,
                           void *const *outputs);

/* Clears the context's state. */
netbake_status netbake_reset(const netbake_model *model, const netbake_context *context);

/* ---- Profiling: a model that is built with profile=True has a NAME_profile ---- */

typedef struct netbake_call {
  const char *layers; /* those whose work the kernel does, with commas between */
  const char *kernel; /* its symbol, for the most demanding of the model's targets */
} netbake_call;

typedef struct netbake_profile {
  const char *name;
  const netbake_call *calls; /* in the order of running */
  size_t call_count;
  struct netbake_profile_state *state_; /* for the runtime alone */
} netbake_profile;

/* One call, over all the runs on all threads since the last reset. */
typedef struct netbake_timing {
  uint64_t runs, total_ns, least_ns, latest_ns, latest_start_ns;
} netbake_timing;

/* A profile that none of these four was given is reported at exit, as NETBAKE_PROFILE says. */
netbake_timing netbake_profile_timing(const netbake_profile *profile, size_t call);
void netbake_profile_reset(const netbake_profile *profile);

/* A table for people, and the latest run for Perfetto. A null path means stdout. False if writing failed. */
bool netbake_profile_write_table(const netbake_profile *profile, const char *path);
bool netbake_profile_write_trace(const netbake_profile *profile, const char *path);

/* Replaces the system's clock, as with a cycle counter. Null restores it. No run may be under way. */
void netbake_profile_set_clock(uint64_t (*nanoseconds)(void));

#ifdef __cplusplus
}
#endif

#undef NETBAKE_ZERO_

#endif
