/* The default action of te.trace, which prints name[i][j] = value to where NETBAKE_TRACE says. */
#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "netbake_internal.h"

#define MOST_TRACED 32  /* as in te/tracing.py */
#define NUMBER_BYTES 32 /* the longest, with what goes around it */

#ifndef FILENAME_MAX /* picolibc 1.8 lacks it */
#define FILENAME_MAX 256
#endif

/* Short, but exact: the text reads back as the same number. */
static int format_float(char *text, double value, bool is_single) {
  for (int digits = is_single ? FLT_DIG : DBL_DIG;; digits++) {
    int length = snprintf(text, NUMBER_BYTES, "%.*g", digits, value);
    if (digits == (is_single ? 9 : 17) || (is_single ? strtof(text, NULL) : strtod(text, NULL)) == value) return length;
  }
}

static int format(char *text, netbake_value value) {
  switch (value.type) {
    case NETBAKE_INT32: return snprintf(text, NUMBER_BYTES, "%ld", (long)value.as.int32);
    case NETBAKE_INT64: return snprintf(text, NUMBER_BYTES, "%lld", (long long)value.as.int64);
    case NETBAKE_FLOAT32: return format_float(text, value.as.float32, true);
    default: return format_float(text, value.as.float64, false);
  }
}

/* One write for each line keeps threads from mixing theirs, and flushing keeps the lines before a crash. */
static netbake_status print(void *file, const netbake_value *args, size_t count, netbake_value *result) {
  char place[MOST_TRACED * NUMBER_BYTES], value[NUMBER_BYTES], *end = place;
  for (size_t i = 1; i + 1 < count; i++) {
    *end++ = '[';
    end += format(end, args[i]);
    *end++ = ']';
  }
  *end = '\0';
  format(value, args[count - 1]);
  (void)result;
  bool is_written = fprintf((FILE *)file, "%s%s = %s\n", args[0].as.string, place, value) > 0;
  return is_written && fflush((FILE *)file) == 0 ? NETBAKE_OK : NETBAKE_ERROR_FUNC;
}

/* The file stays open, so that it gathers every run until the variable names another. */
static FILE *open_file(const char *path) {
  static char open_path[FILENAME_MAX];
  static FILE *opened;
  static netbake_lock lock;
  if (strlen(path) >= sizeof open_path) return NULL;
  netbake_acquire(&lock);
  if (!opened || strcmp(path, open_path) != 0) {
    if (opened) fclose(opened);
    opened = fopen(strcpy(open_path, path), "w");
  }
  FILE *file = opened;
  netbake_release(&lock);
  return file;
}

netbake_status netbake_trace_printer(netbake_func *func) {
  const char *setting = getenv("NETBAKE_TRACE");
  func->callback = print;
  if (!setting || !*setting || strcmp(setting, "stdout") == 0 || strcmp(setting, "1") == 0) {
    func->user = stdout;
  } else if (strcmp(setting, "off") == 0 || strcmp(setting, "0") == 0) {
    func->callback = NULL;
  } else if ((func->user = strcmp(setting, "stderr") == 0 ? stderr : open_file(setting)) == NULL) {
    fprintf(stderr, "netbake: NETBAKE_TRACE names %s, which cannot be written\n", setting);
    return NETBAKE_ERROR_FUNC;
  }
  return NETBAKE_OK;
}
