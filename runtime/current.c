/* Each thread's current target. */
#include "netbake_internal.h"

#if defined(_WIN32)
#include <windows.h>

/* MinGW's thread-local variables would make a program depend on libgcc's and winpthreads' DLLs. */
static DWORD text_slot, keys_slot;

static BOOL CALLBACK allocate_slots(INIT_ONCE *once, void *argument, void **result) {
  (void)once, (void)argument, (void)result;
  text_slot = TlsAlloc();
  keys_slot = TlsAlloc();
  return TRUE;
}

static netbake_target get_current(void) {
  static INIT_ONCE once;
  InitOnceExecuteOnce(&once, allocate_slots, NULL, NULL);
  netbake_target target = {(const char *)TlsGetValue(text_slot), (const char *)TlsGetValue(keys_slot)};
  return target;
}

static void set_current(netbake_target target) {
  TlsSetValue(text_slot, (void *)target.text);
  TlsSetValue(keys_slot, (void *)target.keys);
}

#else
/* Without an operating system there is no thread-local storage. */
#if defined(__GNUC__) && (defined(__unix__) || defined(__APPLE__))
static __thread netbake_target current_target;
#else
static netbake_target current_target;
#endif

static netbake_target get_current(void) { return current_target; }
static void set_current(netbake_target target) { current_target = target; }
#endif

void netbake_swap_target(netbake_target *target) {
  netbake_target before = get_current();
  set_current(*target);
  *target = before;
}

const char *netbake_current_target(void) { return get_current().text; }

const char *netbake_current_keys(void) { return get_current().keys; }
