/* The netbake runtime: what every compiled model shares.
 *
 * A run allocates nothing, never aborts, and touches no byte outside the buffers that it is given.
 */
#ifndef NETBAKE_H
#define NETBAKE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A model's header checks this, since its archive has the layout of the structs below built in. */
#define NETBAKE_ABI 1

#ifdef __cplusplus
#define NETBAKE_ZERO_ = {}
extern "C" {
#else
#define NETBAKE_ZERO_
#endif

typedef enum netbake_status {
  NETBAKE_OK = 0,
  NETBAKE_ERROR_NULL = 1,           /* the model, the context or a tensor is a null pointer */
  NETBAKE_ERROR_ARENA = 2,          /* the arena is null or too small */
  NETBAKE_ERROR_STATE = 3,          /* the state is null or too small */
  NETBAKE_ERROR_PARAMS = 4,         /* the external parameters are missing, or do not fit the model */
  NETBAKE_ERROR_INDEX = 5,          /* an index that came from data lies outside its tensor */
  NETBAKE_ERROR_CPU = 6,            /* none of the model's targets runs on this processor */
  NETBAKE_ERROR_FUNC = 7,           /* a registered function failed, or an action returned a value that does not fit */
  NETBAKE_ERROR_NO_FUNC = 8,        /* the registry has no such function */
  NETBAKE_ERROR_TAKEN = 9,          /* the registry already has that entry */
  NETBAKE_ERROR_FULL = 10,          /* the registry, or a run's list of actions, is full */
  NETBAKE_ERROR_ARGUMENT = 11,      /* an argument has the wrong type or form */
  NETBAKE_ERROR_NOT_LINKED = 12,    /* the parameter exists, but is in the external file */
  NETBAKE_ERROR_UNKNOWN_PARAM = 13, /* the model has no parameter of that name or id */
  NETBAKE_ERROR_CHECKSUM = 14,      /* the file of parameters is damaged */
  NETBAKE_ERROR_SIZE = 15           /* a size is missing, outside its range, or one that the model cannot take */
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

/* Starts threads - 1 threads, since the caller works too. They sleep when idle. Null if that fails. On a system without
 * threads, the pool's `threads` is 1 and the caller does all the work. */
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
  const void *params NETBAKE_ZERO_; /* NAME.netbake.params, aligned to 64 bytes; a linked model ignores it */
  size_t params_bytes NETBAKE_ZERO_;
  const void *const *params_table_ NETBAKE_ZERO_; /* set by netbake_bind_params */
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

/* Sizes that vary are given at their upper ends. */
typedef struct netbake_tensor {
  const char *name; /* as the spec has it, in UTF-8 */
  netbake_dtype dtype;
  size_t rank;
  const size_t *shape;
  size_t size; /* in elements */
  size_t bytes;
} netbake_tensor;

/* A dimension that each call chooses, with both ends included. */
typedef struct netbake_dim {
  const char *name;
  size_t min, max;
} netbake_dim;

struct netbake_frame;
struct netbake_sizing;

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
  size_t param_count;
  bool params_external;

  /* The rest is for the runtime alone. */
  int32_t (*body_)(const struct netbake_frame *frame, unsigned char *arena, const void *params,
                   const void *const *inputs, void *const *outputs);
  const void *params_; /* if they are external, the header that their file must have */
  const struct netbake_param *param_table_;
  size_t state_in_, state_out_; /* offsets in the arena */
  /* Only if `body_` is null. The descriptors in older archives end before it. */
  const struct netbake_sizing *sizing_;
} netbake_model;

/* Runs any model, with tensors in the model's order. If an argument is at fault, nothing is written.
 * After NETBAKE_ERROR_INDEX the outputs mean nothing, and the state is as it was. */
netbake_status netbake_run(const netbake_model *model, const netbake_context *context, const void *const *inputs,
                           void *const *outputs);

/* The same for any model, with the sizes of this call in the order of netbake_model_dims. Tensors are dense at those
 * sizes. `output_shapes` is null, or has for each output null or room for its shape. After NETBAKE_ERROR_SIZE the state
 * is as it was. */
netbake_status netbake_run_sized(const netbake_model *model, const netbake_context *context, const size_t *dims,
                                 const void *const *inputs, void *const *outputs, size_t *const *output_shapes);

/* The dimensions that a caller chooses, and their number in *count. */
const netbake_dim *netbake_model_dims(const netbake_model *model, size_t *count);

/* Clears the context's state. */
netbake_status netbake_reset(const netbake_model *model, const netbake_context *context);

/* ---- Parameters ---- */

/* Adds indices[axis] / unit % extent * stride to the position of an element. */
typedef struct netbake_digit {
  size_t axis, unit, extent, stride;
} netbake_digit;

typedef struct netbake_param {
  const char *name; /* that of its largest weight, with "#2", "#3", ... if another parameter has that */
  size_t id;        /* below the model's param_count */
  const void *data; /* null unless it is linked */
  netbake_dtype dtype;
  bool derived; /* computed from weights at build time, as when a batch norm is folded in */
  size_t rank;
  const size_t *shape;
  size_t size;                 /* in elements */
  size_t bytes;                /* as stored, with any zeros that fill out a panel */
  size_t offset;               /* in bytes, from the start of the linked parameters or of their file */
  const netbake_digit *digits; /* the stored layout */
  size_t digit_count;
} netbake_param;

/* Both fill in *param if they return NETBAKE_OK or NETBAKE_ERROR_NOT_LINKED, and else leave it alone. */
netbake_status netbake_find_param(const netbake_model *model, const char *name, netbake_param *param);
netbake_status netbake_param_by_id(const netbake_model *model, size_t id, netbake_param *param);

/* How many elements past the parameter's start the element with these `rank` indices lies. */
size_t netbake_param_position(const netbake_param *param, const size_t *indices);

/* Reads all of a file of external parameters, and gives NETBAKE_ERROR_PARAMS if a run would, or NETBAKE_ERROR_CHECKSUM
 * if it is damaged. It may lie at any alignment. A linked model has no file, and passes. */
netbake_status netbake_verify_params(const netbake_model *model, const void *params, size_t params_bytes);

/* Where the program keeps the `bytes` of a parameter, in their stored layout and aligned for their type; or null. */
typedef const void *netbake_param_lookup(void *user, const netbake_param *param);

/* In place of a file: asks `lookup` for each external parameter once, and points the context at the answers. They go in
 * `table`, which has NAME_PARAMS_TABLE_SIZE elements and must outlive the runs. After a failure the context has no
 * parameters. A linked model asks for nothing. */
netbake_status netbake_bind_params(const netbake_model *model, netbake_context *context, const void **table,
                                   size_t table_size, netbake_param_lookup *lookup, void *user);

/* ---- The registry of functions, which is where traces find their actions. Any thread may use it. ---- */

enum { NETBAKE_NONE = 256, NETBAKE_STRING, NETBAKE_POINTER };

typedef struct netbake_value {
  uint32_t type; /* one of the three above, or NETBAKE_INT32, NETBAKE_INT64, NETBAKE_FLOAT32 or NETBAKE_FLOAT64 */
  union {
    int64_t int64;
    int32_t int32;
    float float32;
    double float64;
    const char *string;
    void *pointer;
  } as;
} netbake_value;

/* The type of `result` starts as NETBAKE_NONE. */
typedef netbake_status netbake_callback(void *user, const netbake_value *args, size_t count, netbake_value *result);

typedef struct netbake_func {
  netbake_callback *callback;
  void *user;
} netbake_func;

/* Adds the entry for a target key, or with a null key the default. `name` and `key` must outlive the entry. */
netbake_status netbake_register_func(const char *name, const char *key, netbake_callback *callback, void *user,
                                     bool allow_override);

/* A run that has already found the function goes on calling it. */
netbake_status netbake_remove_func(const char *name, const char *key);

/* The entry of the first of `keys` ("avx2,x86", or null) that has one, and else the default. */
netbake_status netbake_find_func(const char *name, const char *keys, netbake_func *func);

/* Finds a function and calls it. `result` may be null. */
netbake_status netbake_call_func(const char *name, const char *keys, const netbake_value *args, size_t count,
                                 netbake_value *result);

/* For a function that a trace calls, the target of its kernel; for one that Python calls, Target.current(). The first
 * gives the target's text, and the second its keys, as the two above take them. Null if there is none. Both hold on
 * this thread, until the function returns. */
const char *netbake_current_target(void);
const char *netbake_current_keys(void);

/* Not part of the runtime: Python's netbake.load_extension calls it in the sources that it is given. */
netbake_status netbake_extension_init(void);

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

/* ---- For generated code alone. A size goes by its number: 1 for the first of `sizes`, and 0 if it is fixed. ---- */

/* State that is updated where it lies. After each run it starts further on, and its first `kept_steps` matter. */
typedef struct netbake_window {
  size_t offset, step_bytes, steps, kept_steps;
  size_t advance, ranged_advance; /* in steps, or else the number of that size */
} netbake_window;

typedef struct netbake_sizing {
  /* netbake_run_sized, which only a model that needs it then links */
  netbake_status (*run)(const netbake_model *, const netbake_context *, const size_t *, const void *const *,
                        void *const *, size_t *const *);
  int32_t (*body)(const struct netbake_frame *, unsigned char *, const void *, const void *const *, void *const *);
  const netbake_dim *dims;
  size_t dim_count;
  const size_t *sizes; /* where in the arena each is an int64_t; the dimensions come first */
  const size_t *axes;  /* the number of the size of each axis, of the inputs and then of the outputs */
  const netbake_window *windows;
  size_t window_count;
  size_t addresses;    /* where in the arena the kernels find those of the windows */
  size_t copied_bytes; /* of the state, which are not in windows */
  bool has_ranged_state;
} netbake_sizing;

#ifdef __cplusplus
}
#endif

#endif
