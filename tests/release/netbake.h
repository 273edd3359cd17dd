#ifndef NETBAKE_H
#define NETBAKE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NETBAKE_ABI 1

#ifdef __cplusplus
#define NETBAKE_ZERO_ = {}
extern "C" {
#else
#define NETBAKE_ZERO_
#endif

typedef enum netbake_status {
  NETBAKE_OK = 0,
  NETBAKE_ERROR_NULL = 1,
  NETBAKE_ERROR_ARENA = 2,
  NETBAKE_ERROR_STATE = 3,
  NETBAKE_ERROR_PARAMS = 4,
  NETBAKE_ERROR_INDEX = 5,
  NETBAKE_ERROR_CPU = 6,
  NETBAKE_ERROR_FUNC = 7,
  NETBAKE_ERROR_NO_FUNC = 8,
  NETBAKE_ERROR_TAKEN = 9,
  NETBAKE_ERROR_FULL = 10,
  NETBAKE_ERROR_ARGUMENT = 11,
  NETBAKE_ERROR_NOT_LINKED = 12,
  NETBAKE_ERROR_UNKNOWN_PARAM = 13
} netbake_status;

const char *netbake_status_text(netbake_status status);

typedef struct netbake_pool netbake_pool;

typedef void netbake_parallel_for(void *user, size_t count, void (*work)(void *argument, size_t i), void *argument);

struct netbake_pool {
  netbake_parallel_for *parallel_for;
  void *user;
  size_t threads;
};

netbake_pool *netbake_pool_create(size_t threads);

void netbake_pool_destroy(netbake_pool *pool);

typedef struct netbake_context {
  void *arena NETBAKE_ZERO_;
  size_t arena_bytes NETBAKE_ZERO_;
  netbake_pool *pool NETBAKE_ZERO_;
  void *state NETBAKE_ZERO_;
  size_t state_bytes NETBAKE_ZERO_;
  const void *params NETBAKE_ZERO_;
  size_t params_bytes NETBAKE_ZERO_;
} netbake_context;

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
  const char *name;
  netbake_dtype dtype;
  size_t rank;
  const size_t *shape;
  size_t size;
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
  size_t threads;
  size_t param_count;
  bool params_external;

  int32_t (*body_)(const struct netbake_frame *frame, unsigned char *arena, const void *params,
                   const void *const *inputs, void *const *outputs);
  const void *params_;
  const struct netbake_param *param_table_;
  size_t state_in_, state_out_;
} netbake_model;

netbake_status netbake_run(const netbake_model *model, const netbake_context *context, const void *const *inputs,
                           void *const *outputs);

netbake_status netbake_reset(const netbake_model *model, const netbake_context *context);

typedef struct netbake_digit {
  size_t axis, unit, extent, stride;
} netbake_digit;

typedef struct netbake_param {
  const char *name;
  size_t id;
  const void *data;
  netbake_dtype dtype;
  bool derived;
  size_t rank;
  const size_t *shape;
  size_t size;
  size_t bytes;
  size_t offset;
  const netbake_digit *digits;
  size_t digit_count;
} netbake_param;

netbake_status netbake_find_param(const netbake_model *model, const char *name, netbake_param *param);
netbake_status netbake_param_by_id(const netbake_model *model, size_t id, netbake_param *param);

size_t netbake_param_position(const netbake_param *param, const size_t *indices);

enum { NETBAKE_NONE = 256, NETBAKE_STRING, NETBAKE_POINTER };

typedef struct netbake_value {
  uint32_t type;
  union {
    int64_t int64;
    int32_t int32;
    float float32;
    double float64;
    const char *string;
    void *pointer;
  } as;
} netbake_value;

typedef netbake_status netbake_callback(void *user, const netbake_value *args, size_t count, netbake_value *result);

typedef struct netbake_func {
  netbake_callback *callback;
  void *user;
} netbake_func;

netbake_status netbake_register_func(const char *name, const char *key, netbake_callback *callback, void *user,
                                     bool allow_override);

netbake_status netbake_remove_func(const char *name, const char *key);

netbake_status netbake_find_func(const char *name, const char *keys, netbake_func *func);

netbake_status netbake_call_func(const char *name, const char *keys, const netbake_value *args, size_t count,
                                 netbake_value *result);

netbake_status netbake_extension_init(void);

typedef struct netbake_call {
  const char *layers;
  const char *kernel;
} netbake_call;

typedef struct netbake_profile {
  const char *name;
  const netbake_call *calls;
  size_t call_count;
  struct netbake_profile_state *state_;
} netbake_profile;

typedef struct netbake_timing {
  uint64_t runs, total_ns, least_ns, latest_ns, latest_start_ns;
} netbake_timing;

netbake_timing netbake_profile_timing(const netbake_profile *profile, size_t call);
void netbake_profile_reset(const netbake_profile *profile);

bool netbake_profile_write_table(const netbake_profile *profile, const char *path);
bool netbake_profile_write_trace(const netbake_profile *profile, const char *path);

void netbake_profile_set_clock(uint64_t (*nanoseconds)(void));

#ifdef __cplusplus
}
#endif

#undef NETBAKE_ZERO_

#endif
