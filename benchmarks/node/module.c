/* What race.mjs calls in a WebAssembly module of the model "net". */
#include <stdlib.h>

#include "net.netbake.h"

#define EXPORT(name) __attribute__((export_name(#name))) name

static unsigned char arena[NET_ARENA_BYTES];
static void **inputs, **outputs;

static void **buffers(const netbake_tensor *tensors, size_t count) {
  void **list = malloc(count * sizeof *list);
  for (size_t i = 0; i < count; i++) list[i] = malloc(tensors[i].bytes);
  return list;
}

void EXPORT(allocate)(void) {
  inputs = buffers(net_model.inputs, net_model.input_count);
  outputs = buffers(net_model.outputs, net_model.output_count);
}

void *EXPORT(input)(size_t number) { return inputs[number]; }

void *EXPORT(output)(size_t number) { return outputs[number]; }

netbake_status EXPORT(run)(void) {
  netbake_context context = {.arena = arena, .arena_bytes = sizeof arena};
  return netbake_run(&net_model, &context, (const void *const *)inputs, outputs);
}
