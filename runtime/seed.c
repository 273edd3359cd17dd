/* Seeds a model that draws random numbers. */
#include <string.h>

#include "netbake_internal.h"

netbake_status netbake_seed(const netbake_model *model, const netbake_context *context, uint64_t seed) {
  const uint64_t counter[2] = {seed, 0};
  if (!context) return NETBAKE_ERROR_NULL;
  if (lacks_state(model, context)) return NETBAKE_ERROR_STATE;
  memcpy(context->state, counter, sizeof counter);
  return NETBAKE_OK;
}
