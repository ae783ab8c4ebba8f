#pragma once

// Compiles a function for AVX2 as well, and chooses at load time. The bits are the same, since
// the build fuses no multiply with an add. Clang cannot do this for templates.
#if defined(__x86_64__) && defined(__GNUC__) && !defined(__clang__)
#define FP8CHECK_VECTORIZED __attribute__((target_clones("avx2", "default"), flatten))
#else
#define FP8CHECK_VECTORIZED
#endif
