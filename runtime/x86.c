/* Finds the highest x86-64 level, and the VNNI, that both the processor and the operating system support. */
#include "netbake_internal.h"

#if (defined(__GNUC__) && defined(__x86_64__)) || (defined(NETBAKE_CL) && defined(_M_X64) && !defined(_M_ARM64EC))
typedef struct cpuid_answer {
  uint32_t a, b, c, d;
} cpuid_answer;

#ifdef NETBAKE_CL
#include <immintrin.h>

static cpuid_answer ask_cpuid(uint32_t leaf, uint32_t subleaf) {
  int words[4];
  __cpuidex(words, (int)leaf, (int)subleaf);
  cpuid_answer answer = {(uint32_t)words[0], (uint32_t)words[1], (uint32_t)words[2], (uint32_t)words[3]};
  return answer;
}

static uint32_t saved_state(void) { return (uint32_t)_xgetbv(0); }
#else
/* <cpuid.h> would clash with MinGW's <windows.h>. */
static cpuid_answer ask_cpuid(uint32_t leaf, uint32_t subleaf) {
  cpuid_answer answer;
  __asm__("cpuid" : "=a"(answer.a), "=b"(answer.b), "=c"(answer.c), "=d"(answer.d) : "a"(leaf), "c"(subleaf));
  return answer;
}

static uint32_t saved_state(void) {
  uint32_t low, high;
  __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}
#endif

/* What each level adds, by the leaf and register of CPUID that tell. */
#define V2_LEAF_1_C 0x00982201u /* SSE3, SSSE3, CMPXCHG16B, SSE4.1, SSE4.2, POPCNT */
#define V2_EXTENDED_C 0x01u     /* LAHF */
#define V3_LEAF_1_C 0x38401000u /* FMA, MOVBE, OSXSAVE, AVX, F16C */
#define V3_LEAF_7_B 0x00000128u /* BMI1, AVX2, BMI2 */
#define V3_EXTENDED_C 0x20u     /* LZCNT */
#define V4_LEAF_7_B 0xD0030000u /* AVX-512 F, DQ, CD, BW, VL */
#define AVX512_VNNI_LEAF_7_C 0x800u
#define AVX_VNNI_LEAF_7_1_A 0x10u

/* What is known of a processor: its level, and above that a flag for each level that has VNNI. */
enum { LEVEL_MASK = 7, V3_VNNI = 8, V4_VNNI = 16 };

static bool has(uint32_t bits, uint32_t wanted) { return (bits & wanted) == wanted; }

static int32_t detect_level(void) {
  const uint32_t basic = ask_cpuid(1, 0).c, extended = ask_cpuid(0x80000001u, 0).c; /* every x86-64 has both */
  const uint32_t structured = ask_cpuid(0, 0).a >= 7 ? ask_cpuid(7, 0).b : 0;
  if (!has(basic, V2_LEAF_1_C) || !has(extended, V2_EXTENDED_C)) return 1;
  if (!has(basic, V3_LEAF_1_C) || !has(structured, V3_LEAF_7_B) || !has(extended, V3_EXTENDED_C)) return 2;

  /* Wide registers are of use only if the operating system saves them. */
  const uint32_t ymm_state = 0x06, zmm_state = 0xE0, saved = saved_state();
  if (!has(saved, ymm_state)) return 2;
  return has(saved, zmm_state) && has(structured, V4_LEAF_7_B) ? 4 : 3;
}

/* Neither implies the other: Cascade Lake has only AVX-512's, and Alder Lake only AVX's. */
static int32_t detect_vnni(int32_t level) {
  if (level < 3) return 0;
  const cpuid_answer structured = ask_cpuid(7, 0); /* `a` is the last subleaf */
  int32_t flags = level == 4 && has(structured.c, AVX512_VNNI_LEAF_7_C) ? V4_VNNI : 0;
  if (structured.a >= 1 && has(ask_cpuid(7, 1).a, AVX_VNNI_LEAF_7_1_A)) flags |= V3_VNNI;
  return flags;
}

static int32_t processor(void) {
  static int32_t known; /* a hypervisor takes microseconds to answer CPUID */
  int32_t found = netbake_load(&known);
  if (!found) {
    found = detect_level();
    found |= detect_vnni(found);
    netbake_store(&known, found);
  }
  return found;
}

int32_t netbake_x86_level(void) { return processor() & LEVEL_MASK; }

int32_t netbake_x86_has_vnni(int32_t level) {
  return (processor() & (level == 4 ? V4_VNNI : level == 3 ? V3_VNNI : 0)) != 0;
}

#else
int32_t netbake_x86_level(void) { return 1; }

int32_t netbake_x86_has_vnni(int32_t level) {
  (void)level;
  return 0;
}
#endif
