/* Finds the highest x86-64 level that both the processor and the operating system support. */
#include "netbake_internal.h"

#if defined(__GNUC__) && defined(__x86_64__)
#include <cpuid.h>

static bool has(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static int32_t detect(void) {
  unsigned a, b, c, d, basic = 0, extended = 0, structured = 0;
  if (__get_cpuid(1, &a, &b, &c, &d)) basic = c;
  if (__get_cpuid(0x80000001, &a, &b, &c, &d)) extended = c;
  if (__get_cpuid_count(7, 0, &a, &b, &c, &d)) structured = b;

  if (!has(basic, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B)) return 1;
  if (!has(extended, bit_LAHF_LM)) return 1;
  if (!has(basic, bit_AVX | bit_FMA | bit_F16C | bit_MOVBE | bit_OSXSAVE)) return 2;
  if (!has(structured, bit_AVX2 | bit_BMI | bit_BMI2) || !has(extended, bit_LZCNT)) return 2;

  /* Wide registers are of use only if the operating system saves them. */
  const unsigned ymm_state = 0x06, zmm_state = 0xE0;
  unsigned saved;
  __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!has(saved, ymm_state)) return 2;
  if (!has(saved, zmm_state)) return 3;
  return has(structured, bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL) ? 4 : 3;
}

int32_t netbake_x86_level(void) {
  static int32_t known; /* a hypervisor takes microseconds to answer CPUID */
  int32_t level = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (!level) __atomic_store_n(&known, level = detect(), __ATOMIC_RELAXED);
  return level;
}

#else
int32_t netbake_x86_level(void) { return 1; }
#endif
