/* Runs every entry of the neon table and of the baseline table on the same ragged sizes, and compares all that they
 * leave in the output buffer, so that a write past the end shows too. Prints the name of each entry that it ran. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/kernel.h"

extern const Simd oarlock_simd_baseline, oarlock_simd_neon;

enum { ROOM = 1 << 14 };
static _Alignas(64) float a[ROOM], b[4 * ROOM], c[ROOM], packed[8 * ROOM], outputs[2][ROOM];
static _Alignas(4) uint8_t bytes[4 * ROOM];

/* Takes a width, which is what vectors span, and a variant that chooses everything else. */
typedef void Check(const Simd *simd, size_t n, int variant, float *y);

static Epilogue epilogue_of(int variant)
{
    static const Function functions[] = {{FN_IDENTITY}, {FN_CLAMP, 0, 1}, {FN_HARD_SWISH, 0.2f, 0.5f}, {FN_SWISH, 1}};
    return (Epilogue){c, variant % 3 ? c + 100 : NULL, variant % 3 ? c + 200 : NULL, functions[variant % 4]};
}

static Packed pack_matrices(const Simd *simd, size_t count, size_t depth, size_t cols, int transposed)
{
    Packed plan = simd->multipliers[0]->plan(depth, cols);
    for (size_t i = 0; i < count; i++)
        plan.multiplier->pack(&plan, &(Matrix){b + i * depth * cols, transposed ? 1 : cols, transposed ? depth : 1},
                              (char *)packed + i * plan.bytes);
    plan.data = (char *)packed;
    return plan;
}

static Axis axis_of(ptrdiff_t length, ptrdiff_t size, ptrdiff_t stride, ptrdiff_t dilation)
{
    return (Axis){size, stride, dilation, size / 2 * dilation, length, (length - 1) / stride + 1};
}

static ConvJob job_of(Axis rows, Axis cols, size_t channels, size_t count, int variant, float *y)
{
    return (ConvJob){.x = a, .residual = variant % 2 ? c : NULL, .y = y, .rows = rows, .cols = cols, .groups = 1,
                     .bundle = 1,
                     .pixels = rows.out * cols.out, .channels = channels, .outputs = count,
                     .epilogue = epilogue_of(variant)};
}

static void run_job(RangeFn body, ConvJob *job, size_t scratch_bytes, size_t items)
{
    job->scratch = malloc(job->scratch_bytes = scratch_bytes);
    body(job, 0, 0, items);
    free(job->scratch);
}

static Packed pack_halves(const Simd *simd, size_t depth, size_t cols, int is_upper)
{
    static __fp16 halves[ROOM];
    for (size_t i = 0; i < depth * cols; i++) halves[i] = b[i] * (fabsf(b[i]) > 0.2f ? 1 : 2e-4f);
    for (size_t i = 0; is_upper && i < depth * cols; i++) memcpy(&halves[i], (char *)&b[i] + 2, 2);
    Packed plan = simd->multipliers[1 + is_upper]->plan(depth, cols);
    plan.multiplier->pack(&plan, &(Matrix){halves, cols, 1}, (char *)packed);
    plan.data = (char *)packed;
    return plan;
}

static void multipliers(const Simd *simd, size_t n, int variant, float *y)
{
    const size_t depth = 1 + variant, rows = 1 + 5 * variant;
    Packed weights = variant % 4 == 1 ? pack_halves(simd, depth, n, variant % 8 == 5)
                                      : pack_matrices(simd, 1, depth, n, variant % 2);
    if (variant % 3 == 0) weights.deepest = 4;
    const Epilogue epilogue = epilogue_of(variant);
    gemm(&weights, variant % 5 ? &epilogue : NULL, rows, a, depth + 1, y, n + 2);
}

/* NEON's come first with the dot product, and then without. Their results are compared with the baseline's. */
static void integer_multipliers(const Simd *simd, size_t n, int variant, float *y)
{
    const Multiplier *const *each = simd->multipliers + 3 + variant % 3;
    if (simd == &oarlock_simd_neon && variant % 2) each += 4;
    const size_t depth = 4 + 12 * variant, rows = 1 + variant;
    static int32_t zeros[ROOM];
    static char scratch[ROOM];
    static float whole[ROOM]; /* whose squares add up to the same, with or without FMA */
    for (size_t i = 0; i < rows * depth; i++) whole[i] = (int8_t)bytes[i];
    for (size_t i = 0; i < n; i++) zeros[i] = 50 * b[i];
    Packed weights = (*each)->plan(depth, n);
    memset(packed, 0, weights.bytes);
    (*each)->pack(&weights, &(Matrix){bytes, n, 1, c}, (char *)packed);
    weights.data = (char *)packed;
    const Epilogue epilogue = {c, .gains = b, .weight_zeros = variant % 4 ? NULL : zeros, .input = {1, 9 * variant},
                               .result = (*each)->arithmetic == BYTES ? RESULT_SUMS : RESULT_FLOATS};
    const float *starts[CONV_BLOCK];
    for (size_t r = 0; r < rows; r++) starts[r] = ((*each)->arithmetic == BYTES ? (float *)bytes : whole) + r * depth;
    (*each)->multiply(&(Product){starts, rows, 1, &weights, &epilogue, NULL, y, n + 2, NULL, 0, scratch}, 0, weights.panels);
    if ((*each)->arithmetic == BYTES) /* as floats that hold them exactly, or a small sum would pass for 0 */
        for (size_t r = 0; r < rows; r++)
            for (float *sum = y + r * (n + 2); sum < y + r * (n + 2) + n; sum++) *sum = (*(int32_t *)sum & 1023);
}

/* Bytes are compared as floats, one each. */
#define ON_BYTES(name, ...)                                                                                            \
    static void name(const Simd *simd, size_t n, int variant, float *y)                                                \
    {                                                                                                                  \
        uint8_t results[1024] = {0};                                                                                   \
        simd->name(__VA_ARGS__, results);                                                                              \
        for (size_t i = 0; i < sizeof results; i++) y[i] = results[i];                                                 \
    }
ON_BYTES(quantize, (Grid){0.005f, 12 * variant}, 5 * n, a)
ON_BYTES(binary_bytes, &(ByteArithmetic){variant % 3 ? BIN_ADD : BIN_MUL, {0.125f, 3 * variant}, {1.5f, 200}, -variant, 9},
         5 * n, bytes, bytes + 7)
ON_BYTES(look_up, bytes + variant, 5 * n, bytes + 300)
ON_BYTES(largest_bytes, variant % 4, 9 * n, 3, n, bytes)
ON_BYTES(interleave, 1 + variant % 4, 77, variant, 3 * n, bytes)

static void dequantize(const Simd *simd, size_t n, int variant, float *y)
{
    simd->dequantize((Grid){0.01f, 12 * variant}, n, bytes, y);
}

static void widen_range(const Simd *simd, size_t n, int variant, float *y)
{
    y[0] = y[1] = 0;
    simd->widen_range(n, a + variant, y);
}

static void blocked_multipliers(const Simd *simd, size_t n, int variant, float *y)
{
    enum { MOST_ROWS = 5 };
    static char scratch[ROOM] __attribute__((aligned(64)));
    const size_t depth = 3 + 7 * variant, rows = 1 + variant % MOST_ROWS;
    const int kind = variant % 4; /* bytes, listed nibbles, nibbles, and nibbles by rounded rows */
    CodedMatrix coded = {{kind ? 4 : 8, 8 + 8 * (variant / 4 % 3), 4, (size_t[]){0, 1, 4}[variant % 3], 8, kind == 1},
                         (char *)a, (char *)b, (char *)c, depth};
    for (int i = 0; i < 16; i++) coded.coding.levels[i] = kind == 1 ? a[i] : i;
    const Multiplier *multiplier = NULL; /* the first of its kind, or the last */
    for (const Multiplier *const *each = simd->multipliers; *each; each++)
        if ((*each)->arithmetic == (kind == 3 ? BLOCKED_INT8 : BLOCKED_WEIGHTS) && (!multiplier || n % 2)) multiplier = *each;
    Packed weights = multiplier->plan(depth, n);
    multiplier->make_room(&weights, &coded);
    weights.data = memset(packed, 0, weights.bytes);
    multiplier->pack(&weights, &(Matrix){&coded}, (char *)packed);
    float gains[64];
    for (int i = 0; i < 64; i++) gains[i] = c[i] / 1024;
    Epilogue epilogue = epilogue_of(variant / 2);
    epilogue.gains = gains;
    const float *starts[MOST_ROWS];
    for (size_t r = 0; r < rows; r++) starts[r] = a + r * depth;
    if (multiplier->round_rows) multiplier->round_rows(&weights, rows, a, scratch);
    const Product product = {starts, rows, 1, &weights, &epilogue, variant % 7 < 3 ? c : NULL, y, n + 2, .scratch = scratch};
    multiplier->multiply(&product, 0, weights.panels);
}

static void conv(const Simd *simd, size_t n, int variant, float *y)
{
    const ptrdiff_t size = variant % 5 ? 3 : 1;
    const Axis cols = axis_of(11, size, 1 + variant / 4 % 2, 1 + (variant % 7 == 3));
    ConvJob job = job_of(axis_of(5, size, 1, 1), cols, 3, n, variant, y);
    job.weights = pack_matrices(simd, 1, size * size * 3, n, 0);
    job.planar = variant % 6 == 1, job.item_panels = variant / 2 % 2 ? 1 : job.weights.panels;
    if (variant % 3 == 1) return run_job(simd->shallow_conv, &job, simd->shallow_scratch(&job), job.rows.out);
    const size_t units = (job.pixels + CONV_UNIT - 1) / CONV_UNIT;
    run_job(simd->conv, &job, simd->conv_scratch(&job), units * job.weights.panels / job.item_panels);
}

static void depthwise(const Simd *simd, size_t n, int variant, float *y)
{
    const Axis cols = axis_of(31, 3 + variant % 3 * 2, 1 + variant / 3 % 2, 1 + (variant > 17));
    ConvJob job = job_of(axis_of(3, 3, 1, 1), cols, n, n, variant, y);
    job.weights.data = (char *)b, job.item_pixels = DEPTHWISE_SEGMENT;
    simd->depthwise(&job, 0, 0, (job.rows.out + 1) / 2);
}

static void depthwise_bytes(const Simd *simd, size_t n, int variant, float *y)
{
    ConvJob job = job_of(axis_of(3, 3, 1, 1), axis_of(31, 3 + variant % 3 * 2, 1 + variant / 3 % 2, 1), n, n, variant, y);
    job.x = (float *)bytes, job.weights.data = (char *)b, job.item_pixels = DEPTHWISE_SEGMENT;
    job.epilogue.gains = a, job.epilogue.input = (Grid){0.002f, 12 * variant};
    simd->depthwise_bytes(&job, 0, 0, (job.rows.out + 1) / 2);
}

static void winograd(const Simd *simd, size_t n, int variant, float *y)
{
    const ptrdiff_t rows = variant % 5 ? 3 : 1, cols = 3 + variant % 3, each = 7 - cols, planes = rows == 1 ? 6 : 36;
    ConvJob job = job_of(axis_of(10, rows, 1, 1), axis_of(2 + variant % 13, cols, 1, 1), 1 + variant % 9, n, variant, y);
    job.weights = pack_matrices(simd, planes, job.channels, n, 0);
    job.down = rows == 1 ? (Tiling){1, 1, 10} : (Tiling){3, 4, 3};
    job.across = (Tiling){cols, each, (job.cols.out + each - 1) / each};
    static unsigned char spoilt[ROOM];
    job.spoilt = spoilt;
    const size_t tiles = job.down.tiles * job.across.tiles;
    if (variant % 2) return run_job(simd->winograd, &job, simd->winograd_scratch(&job), tiles);
    job.tiles = tiles;
    job.scratch = malloc(simd->winograd_scratch(&job));
    simd->winograd_spread(&job, 0, 0, tiles);
    simd->winograd_multiply(&job, 0, 0, planes * job.weights.panels);
    simd->winograd_collect(&job, 0, 0, tiles);
    free(job.scratch);
}

/* Its planes are laid out for the build's own vectors, so it gives a product by each. */
static void winograd_filters(const Simd *simd, size_t n, int variant, float *y)
{
    static const double at_points[] = {1, 0, 0, 0.5, -2, 3, 1, 1, 1, 0.25, 4, -1};
    const size_t cols = 2 + variant % 4, depth = (cols + 2) / 3 * 2;
    FilterJob job = {b, {3, cols, 2}, {cols, 1, 3 * cols, 6 * cols}, {3, 3}, {2, 4}, {at_points, at_points}};
    job.planes = simd->multipliers[0]->plan(depth, n);
    job.planes.data = (char *)packed;
    simd->winograd_filters(&job, 0, 0, job.planes.panels * depth);
    for (size_t plane = 0; plane < 8; plane++) {
        const Packed matrix = nth_matrix(&job.planes, plane);
        gemm(&matrix, NULL, 1, a, depth, y + plane * n, n);
    }
}

static void unary(const Simd *simd, size_t n, int variant, float *y)
{
    static const float extremes[] = {NAN, INFINITY, -INFINITY, 0, 100, -100, 20, -20, 1e-6f};
    simd->unary((Function){variant, 0.25f, 0.5f}, n, a, y);
    simd->unary((Function){variant, 0.25f, 0.5f}, 9, extremes, y + n + 8);
}

static void finish(const Simd *simd, size_t n, int variant, float *y)
{
    const Epilogue epilogue = epilogue_of(variant);
    memcpy(y, a, 3 * n * sizeof(float));
    simd->finish(&epilogue, 3, n, y);
}

static void binary(const Simd *simd, size_t n, int variant, float *y)
{
    static const float left[] = {NAN, 1, 2}, right[] = {0, NAN, 1};
    const int kind = variant % 7;
    simd->binary(kind, 3, n, (Block){a, n, variant / 7 != 1}, (Block){b, 0, variant / 7 != 2}, y, n + 1);
    simd->binary(kind, 1, 3, (Block){left, 0, 1}, (Block){right, 0, 1}, y + 4 * n + 8, 3);
}

static void multiply_add(const Simd *simd, size_t n, int variant, float *y)
{
    const Block x = {a, n, variant & 1}, factor = {b, 0, variant >> 1 & 1}, addend = {c, 1, variant >> 2 & 1};
    simd->multiply_add(3, n, x, factor, addend, y, n + 1);
}

static void reduce(const Simd *simd, size_t n, int variant, float *y)
{
    static const int kinds[] = {BIN_ADD, BIN_MAX, BIN_MIN};
    static const float initials[] = {0, -INFINITY, INFINITY};
    simd->reduce(kinds[variant % 3], initials[variant % 3], 0.5f, 2, 30 * n, 1 + variant, n, n, a, y);
    simd->reduce(kinds[variant % 3], initials[variant % 3], 0.5f, 1, 0, n, 1, 1, a, y + n + 8);
}

static void dot_rows(const Simd *simd, size_t n, int variant, float *y)
{
    const size_t depth = 1 + variant;
    simd->dot_rows(1 + variant % 3, n, depth, a, depth + 1, b, depth + 2, y, n + 1);
}

static void softmax_columns(const Simd *simd, size_t n, int variant, float *y)
{
    simd->softmax_columns(1 + variant, n, n + 1, a, y);
}

static void softmax_rows(const Simd *simd, size_t n, int variant, float *y)
{
    simd->softmax_rows(1 + 4 * variant, n, a, y);
}

static void layer_norm(const Simd *simd, size_t n, int variant, float *y)
{
    simd->layer_norm(1 + variant, n, a, b, c, 1e-2f, y);
}

static void resample_row(const Simd *simd, size_t n, int variant, float *y)
{
    static const Tap taps[] = {{0, 1, 0}, {0, 1, 0.6f}, {3, 4, 0.25f}, {4, 4, 0}};
    simd->resample_row(variant % 2, 4, taps, n, a, y);
}

static void blend_rows(const Simd *simd, size_t n, int variant, float *y)
{
    simd->blend_rows(n, a, b, variant / 20.0f, y);
}

static void transpose(const Simd *simd, size_t n, int variant, float *y)
{
    const size_t rows = 1 + variant / 2, gap = variant % 2;
    simd->transpose(rows, n, a, rows + gap, y, n + gap);
}

static void copy_rows(const Simd *simd, size_t n, int variant, float *y)
{
    simd->copy_rows(3, n, a + 1000, variant % 2 ? -(ptrdiff_t)n : (ptrdiff_t)n + variant, y, n + 1);
}

static void require(int holds, const char *what, const char *name, size_t n, int variant)
{
    if (holds) return;
    fprintf(stderr, "%s, width %zu, variant %d: %s\n", name, n, variant, what);
    exit(1);
}

static void compare(Check *check, const char *name)
{
    static const size_t widths[] = {1, 2, 3, 4, 5, 7, 8, 11, 12, 13, 16, 18, 24, 33, 50};
    static float untouched[ROOM];
    memset(untouched, 0x7b, sizeof untouched);
    for (size_t w = 0; w < sizeof widths / sizeof *widths; w++)
        for (int variant = 0; variant <= FN_SOFTPLUS; variant++) {
            float *expected = memcpy(outputs[0], untouched, sizeof untouched);
            float *got = memcpy(outputs[1], untouched, sizeof untouched);
            check(&oarlock_simd_baseline, widths[w], variant, expected);
            check(&oarlock_simd_neon, widths[w], variant, got);
            require(memcmp(got, untouched, sizeof untouched), "wrote nothing", name, widths[w], variant);
            /* Only neon fuses its multiplies and adds; Winograd's transforms magnify the difference. */
            const float tolerance = check == winograd ? 2e-3f : 1e-5f;
            for (size_t i = 0; i < ROOM; i++) {
                if (got[i] == expected[i]) continue;
                const int close = fabsf(got[i] - expected[i]) <= tolerance * (1 + fminf(fabsf(expected[i]), 1e10f));
                require(close || (isnan(got[i]) && isnan(expected[i])), "differs", name, widths[w], variant);
            }
        }
    puts(name);
}

static void check_float_mode(void)
{
    volatile float tiny = 1e-40f, flushed;
    const uint64_t mode = set_float_mode(1);
    flushed = tiny * 2;
    restore_float_mode(mode);
    require(flushed == 0 && tiny * 2 != 0, "denormals are not flushed, or not restored", "kernel.h", 0, 0);
}

static void fill(float *x, size_t count)
{
    for (size_t i = 0; i < count; i++) x[i] = (rand() % 2001 - 1000) / 999.5f;
}

int main(void)
{
    fill(a, ROOM), fill(b, 4 * ROOM), fill(c, ROOM);
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = rand() % 255 - 127;
    require(!strcmp(oarlock_simd_neon.name, "neon"), "is misnamed", "the table", 0, 0);
    check_float_mode();
#define COMPARE(name) compare(name, #name);
    COMPARE(multipliers) COMPARE(integer_multipliers) COMPARE(quantize) COMPARE(dequantize) COMPARE(binary_bytes)
    COMPARE(look_up) COMPARE(largest_bytes) COMPARE(interleave) COMPARE(widen_range) COMPARE(depthwise_bytes)
    COMPARE(blocked_multipliers) COMPARE(winograd_filters)
    COMPARE(conv) COMPARE(depthwise) COMPARE(winograd) COMPARE(unary) COMPARE(finish) COMPARE(binary)
    COMPARE(multiply_add) COMPARE(reduce) COMPARE(softmax_columns) COMPARE(softmax_rows) COMPARE(layer_norm)
    COMPARE(resample_row) COMPARE(blend_rows) COMPARE(transpose) COMPARE(copy_rows) COMPARE(dot_rows)
    require(oarlock_simd_neon.spin(1 << 16, 0.5f) == 4 * 24, "does not settle at 1 in each lane", "spin", 0, 0);
    /* On which those rely. */
    puts("spin cache_bytes conv_scratch winograd_scratch winograd_spread winograd_multiply");
    puts("winograd_collect shallow_conv shallow_scratch");
}
