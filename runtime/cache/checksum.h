/* A keyed checksum of 128 bits that runs at the speed of memory.
 *
 * Each block goes twice through NH, the inner hash of UMAC, with the key shifted between the two. Two blocks that were
 * chosen without knowing the seed collide with a chance of about 2^-64. The blocks' results are mixed with their
 * positions and summed, so threads may take them in any order. */
#include <stdint.h>
#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { BLOCK_BYTES = 4096, BLOCK_WORDS = BLOCK_BYTES / 8, KEY_SHIFT = 2 };

typedef struct { uint64_t words[BLOCK_WORDS + KEY_SHIFT], seed; } ChecksumKey;

/* SplitMix64's finaliser: a bijection in which each bit changes half of the others. */
static inline uint64_t scramble(uint64_t x)
{
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9, x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

static void make_key(ChecksumKey *key, uint64_t seed)
{
    for (int i = 0; i < BLOCK_WORDS + KEY_SHIFT; i++) key->words[i] = scramble(seed += 0x9e3779b97f4a7c15);
    key->seed = seed;
}

static inline void hash_block(const ChecksumKey *key, const char *block, uint64_t hashes[2])
{
#ifdef __SSE2__
    __m128i first = _mm_setzero_si128(), second = first;
    for (int i = 0; i < BLOCK_WORDS; i += 2) {
        const __m128i data = _mm_loadu_si128((const __m128i *)(block + 8 * i));
        const __m128i a = _mm_add_epi32(data, _mm_loadu_si128((const __m128i *)(key->words + i)));
        const __m128i b = _mm_add_epi32(data, _mm_loadu_si128((const __m128i *)(key->words + i + KEY_SHIFT)));
        first = _mm_add_epi64(first, _mm_mul_epu32(a, _mm_srli_epi64(a, 32)));
        second = _mm_add_epi64(second, _mm_mul_epu32(b, _mm_srli_epi64(b, 32)));
    }
    hashes[0] = (uint64_t)first[0] + (uint64_t)first[1], hashes[1] = (uint64_t)second[0] + (uint64_t)second[1];
#else
    uint64_t first = 0, second = 0, data;
    for (int i = 0; i < BLOCK_WORDS; i++) {
        memcpy(&data, block + 8 * i, 8);
        const uint64_t a = key->words[i], b = key->words[i + KEY_SHIFT];
        first += (uint64_t)(uint32_t)(data + a) * (uint32_t)((data >> 32) + (a >> 32));
        second += (uint64_t)(uint32_t)(data + b) * (uint32_t)((data >> 32) + (b >> 32));
    }
    hashes[0] = first, hashes[1] = second;
#endif
}

/* Adds `size` bytes that lie at `offset`, a multiple of BLOCK_BYTES, to sums that other threads may be adding to. */
static void add_to_checksum(const ChecksumKey *key, const char *data, size_t offset, size_t size, uint64_t sums[2])
{
    uint64_t own[2] = {0, 0}, hashes[2];
    for (size_t done = 0; done < size; done += BLOCK_BYTES) {
        const size_t length = size - done < BLOCK_BYTES ? size - done : BLOCK_BYTES;
        if (length < BLOCK_BYTES) {
            char padded[BLOCK_BYTES] = {0};
            hash_block(key, memcpy(padded, data + done, length), hashes);
        } else {
            hash_block(key, data + done, hashes);
        }
        const uint64_t position = scramble(key->seed + offset + done + length);
        for (int i = 0; i < 2; i++) own[i] += scramble(hashes[i] + position);
    }
    /* Relaxed: the end of the loop orders these before the caller reads them. */
    for (int i = 0; i < 2; i++) __atomic_fetch_add(&sums[i], own[i], __ATOMIC_RELAXED);
}
