/* Looks parameters up. Apart from the core, so that a program which never does so links none of it. */
#include <string.h>

#include "netbake_internal.h"

netbake_status netbake_param_by_id(const netbake_model *model, size_t id, netbake_param *param) {
  if (!model || !param) return NETBAKE_ERROR_NULL;
  if (id >= model->param_count) return NETBAKE_ERROR_UNKNOWN_PARAM;
  *param = model->param_table_[id];
  if (model->params_external) return NETBAKE_ERROR_NOT_LINKED;
  param->data = (const unsigned char *)model->params_ + param->offset;
  return NETBAKE_OK;
}

netbake_status netbake_find_param(const netbake_model *model, const char *name, netbake_param *param) {
  if (!model || !name) return NETBAKE_ERROR_NULL;
  size_t id = 0;
  while (id < model->param_count && strcmp(model->param_table_[id].name, name) != 0) id++;
  return netbake_param_by_id(model, id, param);
}

size_t netbake_param_position(const netbake_param *param, const size_t *indices) {
  size_t position = 0;
  for (size_t i = 0; i < param->digit_count; i++) {
    const netbake_digit *digit = &param->digits[i];
    position += indices[digit->axis] / digit->unit % digit->extent * digit->stride;
  }
  return position;
}
