/* What the parts of the writer share. Each is a header, so that all is compiled as one unit. */

#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "words are loaded and stored as they lie in memory"
#endif
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12 /* AVX2, and quicker shifts too */
#define VECTORISED __attribute__((target_clones("arch=x86-64-v3", "default")))
#elif defined(__x86_64__) && defined(__GLIBC__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

static inline size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}
