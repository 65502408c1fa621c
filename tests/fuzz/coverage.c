/* Which blocks of an extension have run. Each extension of a sanitized build is linked with a copy of its own.
 * GCC can only call a hook that libFuzzer has dropped, so this one fills counters, which libFuzzer does read. */

#include <stdint.h>

enum { BLOCKS = 1 << 13, BYTES_PER_BLOCK = 64 };

uint8_t oarlock_blocks_run[BLOCKS];
const int oarlock_block_count = BLOCKS;

__attribute__((visibility("hidden"))) void __sanitizer_cov_trace_pc(void)
{
    uintptr_t offset = (uintptr_t)__builtin_return_address(0) - (uintptr_t)__sanitizer_cov_trace_pc;
    oarlock_blocks_run[offset / BYTES_PER_BLOCK % BLOCKS] = 1; /* a count would reward long loops */
}
