/* clang-cl accepts GNU extensions, and MSVC does not. The system's headers may use them, so they come first. */
#define WIN32_LEAN_AND_MEAN
#include <fcntl.h>
#include <float.h>
#include <io.h>
#include <process.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>
#ifdef _M_X64
#include <immintrin.h>
#endif

#undef __clang__
#pragma GCC poison asm __asm __asm__ __attribute__ __thread __typeof__ __int128 __builtin_ia32_pause
#pragma GCC poison __atomic_load_n __atomic_store_n __atomic_fetch_add __atomic_compare_exchange_n
