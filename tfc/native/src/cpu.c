// Whether this CPU can run the AVX2 build. The baseline build is the one that is asked.
#include "kernels.h"

#ifdef __x86_64__
#include <cpuid.h>

int tfc_has_avx2(void) {
    const unsigned wanted = bit_OSXSAVE | bit_AVX | bit_FMA, vector_registers = 6;
    unsigned a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & wanted) != wanted)
        return 0;
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0)); // What the system saves for a thread.
    if ((a & vector_registers) != vector_registers)
        return 0;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (b & bit_AVX2);
}
#else
int tfc_has_avx2(void) {
    return 0;
}
#endif
