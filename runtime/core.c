/* Checks a call, and hands it to the model. */
#include <string.h>

#include "netbake_internal.h"

/* The header has the format's version, the size and a hash of the layout, so equal bytes mean a file that fits. */
static bool lacks_params(const netbake_model *model, const netbake_context *context) {
  return model->params_external && (!context->params || (uintptr_t)context->params % NETBAKE_ALIGNMENT ||
                                    context->params_bytes < model->params_bytes ||
                                    memcmp(context->params, model->params_, NETBAKE_FILE_HEADER_BYTES));
}

netbake_status netbake_check_context(const netbake_model *model, const netbake_context *context) {
  if (!model || !context) return NETBAKE_ERROR_NULL;
  if (!context->arena || context->arena_bytes < model->arena_bytes) return NETBAKE_ERROR_ARENA;
  if (lacks_state(model, context)) return NETBAKE_ERROR_STATE;
  return lacks_params(model, context) ? NETBAKE_ERROR_PARAMS : NETBAKE_OK;
}

netbake_status netbake_run_body(const netbake_model *model, const netbake_context *context, size_t state_bytes,
                                const void *const *inputs, void *const *outputs) {
  unsigned char *arena = aligned_arena(context);
  const void *params = model->params_external ? context->params : model->params_;
  netbake_frame frame;
  memset(&frame, 0, sizeof frame);
  frame.context = context;
  frame.threads = model->threads;

  /* Kernels work on a copy of the state: it is aligned, and a failed run leaves the original whole. */
  if (state_bytes) memcpy(arena + model->state_in_, context->state, state_bytes);
  netbake_float_mode callers_mode = netbake_swap_float_mode(NETBAKE_FLUSH_MODE);
  netbake_status status =
      (netbake_status)(model->body_ ? model->body_ : model->sizing_->body)(&frame, arena, params, inputs, outputs);
  netbake_swap_float_mode(callers_mode);
  if (state_bytes && status == NETBAKE_OK) memcpy(context->state, arena + model->state_out_, state_bytes);
  return status;
}

netbake_status netbake_run(const netbake_model *model, const netbake_context *context, const void *const *inputs,
                           void *const *outputs) {
  if (model && !model->body_) return model->sizing_->run(model, context, NULL, inputs, outputs, NULL);
  netbake_status status = netbake_check_context(model, context);
  if (status != NETBAKE_OK) return status;
  for (size_t i = 0; i < model->input_count; i++)
    if (!inputs || (!inputs[i] && model->inputs[i].size)) return NETBAKE_ERROR_NULL;
  for (size_t i = 0; i < model->output_count; i++)
    if (!outputs || (!outputs[i] && model->outputs[i].size)) return NETBAKE_ERROR_NULL;
  return netbake_run_body(model, context, model->state_bytes, inputs, outputs);
}

void netbake_flush_subnormals(int32_t flushes) {
  netbake_set_float_mode(flushes ? NETBAKE_FLUSH_MODE : NETBAKE_PLAIN_MODE);
}

netbake_status netbake_reset(const netbake_model *model, const netbake_context *context) {
  if (!model || !context) return NETBAKE_ERROR_NULL;
  if (lacks_state(model, context)) return NETBAKE_ERROR_STATE;
  if (model->state_bytes) memset(context->state, 0, model->state_bytes);
  return NETBAKE_OK;
}
