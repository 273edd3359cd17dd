/* Times the calls of models that were built with profile=True, and reports them. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "netbake_internal.h"

/* The writable part of a profile, which generated code leaves zero. package/entry.py knows these sizes. */
struct netbake_profile_state {
  union {
    struct {
      const netbake_profile *next; /* in the list of those to report at exit */
      bool is_listed, is_read;
      netbake_lock lock;
    } is;
    uint64_t size[2];
  } header;
};

/* One for each call follows the header. */
static netbake_timing *timings_of(struct netbake_profile_state *state) { return (netbake_timing *)(state + 1); }

static uint64_t (*now)(void) = netbake_clock;

void netbake_profile_set_clock(uint64_t (*nanoseconds)(void)) { now = nanoseconds ? nanoseconds : netbake_clock; }

/* Whoever reads a profile takes over reporting it. */
static struct netbake_profile_state *open_for_reading(const netbake_profile *profile) {
  netbake_acquire(&profile->state_->header.is.lock);
  profile->state_->header.is.is_read = true;
  return profile->state_;
}

netbake_timing netbake_profile_timing(const netbake_profile *profile, size_t call) {
  netbake_timing timing = {0, 0, 0, 0, 0};
  if (!profile || call >= profile->call_count) return timing;
  timing = timings_of(open_for_reading(profile))[call];
  netbake_release(&profile->state_->header.is.lock);
  return timing;
}

void netbake_profile_reset(const netbake_profile *profile) {
  if (!profile) return;
  memset(timings_of(open_for_reading(profile)), 0, profile->call_count * sizeof(netbake_timing));
  netbake_release(&profile->state_->header.is.lock);
}

/* ---- Reports ---- */

static double mean_nanoseconds(netbake_timing timing) {
  return timing.runs ? (double)timing.total_ns / (double)timing.runs : 0;
}

/* Digits alone, since printf's decimal point follows the locale and small C libraries print no floats. */
static void print_fixed(FILE *file, int width, double value, int decimals) {
  char text[32], *at = text + sizeof text;
  for (int i = 0; i < decimals; i++) value *= 10;
  uint64_t digits = (uint64_t)(value + 0.5);
  *--at = '\0';
  for (int i = 0; digits || i <= decimals; i++, digits /= 10) {
    if (i && i == decimals) *--at = '.';
    *--at = (char)('0' + digits % 10);
  }
  fprintf(file, "%*s", width, at);
}

static void print_table(FILE *file, const netbake_profile *profile) {
  double whole = 0;
  for (size_t i = 0; i < profile->call_count; i++) whole += mean_nanoseconds(netbake_profile_timing(profile, i));
  fprintf(file, "%s: %lu runs\n", profile->name, (unsigned long)netbake_profile_timing(profile, 0).runs);
  fprintf(file, "%4s %12s %12s %6s  %s\n", "call", "mean us", "least us", "share", "layers");
  for (size_t i = 0; i < profile->call_count; i++) {
    netbake_timing timing = netbake_profile_timing(profile, i);
    fprintf(file, "%4lu", (unsigned long)i);
    print_fixed(file, 13, mean_nanoseconds(timing) / 1000, 2);
    print_fixed(file, 13, (double)timing.least_ns / 1000, 2);
    print_fixed(file, 6, whole > 0 ? 100 * mean_nanoseconds(timing) / whole : 0, 1);
    fprintf(file, "%%  %s\n", profile->calls[i].layers);
  }
  fputs(" all", file);
  print_fixed(file, 13, whole / 1000, 2);
  fputc('\n', file);
}

static void print_json_text(FILE *file, const char *text) {
  fputc('"', file);
  for (const unsigned char *at = (const unsigned char *)text; *at; at++)
    fprintf(file, *at < ' ' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
  fputc('"', file);
}

/* Each model is one row of the time line. Follows "[", or the events of the row before. */
static void print_events(FILE *file, const netbake_profile *profile, unsigned row) {
  fprintf(file, "%s\n{\"ph\": \"M\", \"pid\": 1, \"tid\": %u, \"name\": \"thread_name\", ", row > 1 ? "," : "", row);
  fprintf(file, "\"args\": {\"name\": \"%s\"}}", profile->name);
  for (size_t i = 0; i < profile->call_count; i++) {
    netbake_timing timing = netbake_profile_timing(profile, i);
    if (!timing.runs) continue;
    fprintf(file, ",\n{\"ph\": \"X\", \"pid\": 1, \"tid\": %u, \"name\": ", row);
    print_json_text(file, profile->calls[i].layers);
    fputs(", \"ts\": ", file);
    print_fixed(file, 0, (double)timing.latest_start_ns / 1000, 3);
    fputs(", \"dur\": ", file);
    print_fixed(file, 0, (double)timing.latest_ns / 1000, 3);
    fprintf(file, ", \"args\": {\"kernel\": \"%s\"}}", profile->calls[i].kernel);
  }
}

static bool finish(FILE *file) {
  bool is_whole = !ferror(file);
  return (file == stdout || file == stderr ? fflush(file) : fclose(file)) == 0 && is_whole;
}

bool netbake_profile_write_table(const netbake_profile *profile, const char *path) {
  FILE *file = !profile ? NULL : path ? fopen(path, "w") : stdout;
  if (!file) return false;
  print_table(file, profile);
  return finish(file);
}

bool netbake_profile_write_trace(const netbake_profile *profile, const char *path) {
  FILE *file = !profile ? NULL : path ? fopen(path, "w") : stdout;
  if (!file) return false;
  fputc('[', file);
  print_events(file, profile, 1);
  fputs("\n]\n", file);
  return finish(file);
}

/* ---- Reporting at exit, so that profiling needs no change to the program ---- */

static const netbake_profile *listed;
static netbake_lock list_lock;

static const netbake_profile *unread(const netbake_profile *profile) {
  while (profile && profile->state_->header.is.is_read) profile = profile->state_->header.is.next;
  return profile;
}

static void report_at_exit(void) {
  const char *path = getenv("NETBAKE_PROFILE");
  if (!path) path = "";
  if (!unread(listed) || strcmp(path, "off") == 0) return;
  bool is_trace = strlen(path) >= 5 && strcmp(path + strlen(path) - 5, ".json") == 0;
  FILE *file = *path ? fopen(path, "w") : stderr;
  if (file) {
    unsigned row = 0;
    if (is_trace) fputc('[', file);
    for (const netbake_profile *profile; (profile = unread(listed)) != NULL;) {
      if (is_trace) {
        print_events(file, profile, ++row);
      } else {
        print_table(file, profile);
      }
      profile->state_->header.is.is_read = true;
    }
    if (is_trace) fputs("\n]\n", file);
  }
  if (!file || !finish(file)) fprintf(stderr, "netbake: cannot write the profile to %s\n", path);
}

/* ---- What generated code calls ---- */

uint64_t netbake_profile_begin(const netbake_profile *profile) {
  struct netbake_profile_state *state = profile->state_;
  netbake_acquire(&state->header.is.lock);
  if (!state->header.is.is_listed && !state->header.is.is_read) {
    state->header.is.is_listed = true;
    netbake_acquire(&list_lock);
    if (!listed) atexit(report_at_exit);
    state->header.is.next = listed;
    listed = profile;
    netbake_release(&list_lock);
  }
  netbake_release(&state->header.is.lock);
  return now();
}

uint64_t netbake_profile_record(const netbake_profile *profile, size_t call, uint64_t start) {
  uint64_t duration = now() - start;
  netbake_timing *timing = timings_of(profile->state_) + call;
  netbake_acquire(&profile->state_->header.is.lock);
  if (!timing->runs++ || duration < timing->least_ns) timing->least_ns = duration;
  timing->total_ns += duration;
  timing->latest_start_ns = start;
  timing->latest_ns = duration;
  netbake_release(&profile->state_->header.is.lock);
  return now();
}
