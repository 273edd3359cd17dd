#ifndef NETWORK_NETBAKE_H
#define NETWORK_NETBAKE_H

#include "netbake.h"

#if NETBAKE_ABI != 1
#error "network was built by a netbake that does not go with this netbake.h"
#endif

#define NETWORK_ARENA_BYTES 351295
#define NETWORK_STATE_BYTES 0
#define NETWORK_PARAMS_BYTES 140256
#define NETWORK_PARAMS_EXTERNAL 0
#define NETWORK_THREADS 1

#define NETWORK_INPUT_IMAGE_SIZE 9408
#define NETWORK_INPUT_IMAGE_DIM0 1
#define NETWORK_INPUT_IMAGE_DIM1 3
#define NETWORK_INPUT_IMAGE_DIM2 56
#define NETWORK_INPUT_IMAGE_DIM3 56
#define NETWORK_INPUT_TOKENS_SIZE 2560
#define NETWORK_INPUT_TOKENS_DIM0 1
#define NETWORK_INPUT_TOKENS_DIM1 40
#define NETWORK_INPUT_TOKENS_DIM2 64

typedef struct network_inputs {
  const float *image;
  const float *tokens;
} network_inputs;

#define NETWORK_OUTPUT_MAP_SIZE 18816
#define NETWORK_OUTPUT_MAP_DIM0 1
#define NETWORK_OUTPUT_MAP_DIM1 24
#define NETWORK_OUTPUT_MAP_DIM2 28
#define NETWORK_OUTPUT_MAP_DIM3 28
#define NETWORK_OUTPUT_MIXED_SIZE 2560
#define NETWORK_OUTPUT_MIXED_DIM0 1
#define NETWORK_OUTPUT_MIXED_DIM1 40
#define NETWORK_OUTPUT_MIXED_DIM2 64

typedef struct network_outputs {
  float *map;
  float *mixed;
} network_outputs;

#ifdef __cplusplus
extern "C" {
#endif

extern const netbake_model network_model;

extern const netbake_profile network_profile;

netbake_status network_run(const netbake_context *context, const network_inputs *inputs, const network_outputs *outputs);

netbake_status network_reset(const netbake_context *context);

#ifdef __cplusplus
}
#endif

#endif
