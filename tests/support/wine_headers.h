/* Comes first under clang-cl. Wine's <windows.h> defines this function, which Clang's <intrin.h> has built in. */
#include <intrin.h>
#define _InterlockedCompareExchange128 wine_InterlockedCompareExchange128
