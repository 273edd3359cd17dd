/* Apart from the core, so that firmware which prints nothing links no text. */
#include "netbake_internal.h"

const char *netbake_status_text(netbake_status status) {
  switch (status) {
    case NETBAKE_OK: return "no error";
    case NETBAKE_ERROR_NULL: return "the model, the context or a tensor is a null pointer";
    case NETBAKE_ERROR_ARENA: return "the arena is null, or smaller than the model's ARENA_BYTES";
    case NETBAKE_ERROR_STATE: return "the state is null, or smaller than the model's STATE_BYTES";
    case NETBAKE_ERROR_PARAMS: return "the external parameters are missing, or do not fit the model";
    case NETBAKE_ERROR_INDEX: return "an index that came from data lies outside its tensor";
    case NETBAKE_ERROR_CPU: return "none of the model's targets runs on this processor";
  }
  return "unknown status";
}
