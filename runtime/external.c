/* Checks a file of parameters, or does without one. No run needs either, so only a program that asks links this. */
#include <string.h>

#include "netbake_internal.h"

enum { CHECKSUM_BYTES = 4 };

/* zlib's CRC-32. Its table is built on the stack, so that it takes no flash. */
static uint32_t crc32_of(const unsigned char *bytes, size_t count) {
  uint32_t table[256], crc = 0xFFFFFFFFu;
  for (uint32_t byte = 0; byte < 256; byte++) {
    table[byte] = byte;
    for (int bit = 0; bit < 8; bit++) table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0xEDB88320u : 0);
  }
  for (size_t i = 0; i < count; i++) crc = crc >> 8 ^ table[(crc ^ bytes[i]) & 0xFF];
  return ~crc;
}

netbake_status netbake_verify_params(const netbake_model *model, const void *params, size_t params_bytes) {
  if (!model) return NETBAKE_ERROR_NULL;
  if (!model->params_external) return NETBAKE_OK;
  if (!params || params_bytes < model->params_bytes || memcmp(params, model->params_, NETBAKE_FILE_HEADER_BYTES))
    return NETBAKE_ERROR_PARAMS;
  const unsigned char *bytes = (const unsigned char *)params;
  size_t covered = model->params_bytes - CHECKSUM_BYTES;
  uint32_t stored;
  memcpy(&stored, bytes + covered, CHECKSUM_BYTES);
  return stored == crc32_of(bytes, covered) ? NETBAKE_OK : NETBAKE_ERROR_CHECKSUM;
}

/* The context is given the model's own copy of the header for a file, which passes a run's checks. The table starts
 * with the same address, and the model reads it only while the two agree: setting `params` goes back to a file. */
netbake_status netbake_bind_params(const netbake_model *model, netbake_context *context, const void **table,
                                   size_t table_size, netbake_param_lookup *lookup, void *user) {
  static const unsigned char widths[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8}; /* by netbake_dtype */
  if (!model || !context) return NETBAKE_ERROR_NULL;
  if (!model->params_external) return NETBAKE_OK;
  context->params = NULL;
  context->params_bytes = 0;
  context->params_table_ = NULL;
  if (!table || !lookup) return NETBAKE_ERROR_NULL;
  if (table_size <= model->param_count) return NETBAKE_ERROR_ARGUMENT;
  for (size_t id = 0; id < model->param_count; id++) {
    const netbake_param *param = &model->param_table_[id];
    const void *data = table[1 + id] = lookup(user, param);
    if (param->bytes && (!data || (uintptr_t)data % widths[param->dtype])) return NETBAKE_ERROR_PARAMS;
  }
  context->params = table[0] = model->params_;
  context->params_bytes = model->params_bytes;
  context->params_table_ = table;
  return NETBAKE_OK;
}
