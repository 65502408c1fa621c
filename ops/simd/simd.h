/* The microkernels' table. Every .c file here is compiled once per instruction set, and knows nothing of Python,
 * threads or allocation. Sizes and strides count floats. An element's bits never depend on how a job is cut up. */
#ifndef OARLOCK_SIMD_H
#define OARLOCK_SIMD_H

#include <stddef.h>
#include <stdint.h>

enum { MAX_VLEN = 16 }; /* per-channel arrays are padded to a multiple of this, so that whole vectors can be read */

typedef enum {
    FN_IDENTITY, FN_CLAMP, FN_HARD_SWISH, FN_HARD_SIGMOID, FN_LEAKY_RELU, FN_SIGMOID, FN_SWISH, FN_TANH, FN_GELU,
    FN_GELU_TANH, FN_ERF, FN_EXP, FN_ABS, FN_SQRT, FN_LOG, FN_FLOOR, FN_CEIL, FN_SIN, FN_COS, FN_ELU, FN_SOFTPLUS
} FunctionKind;

typedef enum {
    BIN_ADD, BIN_SUB, BIN_MUL, BIN_DIV, BIN_MAX, BIN_MIN, BIN_POW, BIN_EQUAL, BIN_NOT_EQUAL, BIN_LESS, BIN_LESS_EQUAL
} BinaryKind;

typedef struct { int kind; float a, b; } Function;

/* A byte stands for (byte - zero) * scale. */
typedef struct { float scale; int zero; } Grid;

enum { RESULT_FLOATS, RESULT_BYTES, RESULT_SUMS }; /* y; y rounded, plus output_zero; or the int32 sum itself */

/* y = function(sum + bias + residual) * scale + shift. bias is never null; scale and shift are both null or neither. */
typedef struct {
    const float *bias, *scale, *shift;
    Function function;
    /* The rest is for a left side of bytes, whose sums are first multiplied by input.scale and by their gains. */
    const float *gains;
    const int32_t *weight_zeros; /* or null */
    Grid input;
    int result, output_zero;
} Epilogue;

enum { CONV_UNIT = 24, CONV_BLOCK = 96 }; /* output pixels: a multiple of every tile's rows; the most in one go */

typedef struct Simd Simd;
typedef struct Multiplier Multiplier;

/* A [depth][cols] matrix, cut into panels of `width` columns (the last may be narrower), each zero-padded to whole
 * vectors. Its multiplier decides the rest of the layout, and takes at most `deepest` rows of a panel at a time. */
typedef struct {
    const Multiplier *multiplier;
    const char *data;
    size_t depth, cols, width, panels, bytes, panel_bytes, tile_rows, deepest;
    size_t row_scratch; /* the bytes of Product.scratch that each left row needs */
} Packed;

/* A product whose left rows are each in `taps` pieces: piece t of row r starts at a[t * CONV_BLOCK + r]. */
typedef struct {
    const float *const *a;
    size_t rows, taps;
    const Packed *weights;
    const Epilogue *epilogue; /* or null */
    const float *residual;    /* or null; laid out like out */
    float *out;
    size_t out_stride;
    const uint32_t *offsets; /* or null. Where each number of a row's one piece lies; only for float32 weights */
    size_t skipped;          /* floats at the start of every piece */
    char *scratch;
} Product;

typedef enum {
    FLOAT32_WEIGHTS, FLOAT16_WEIGHTS, BFLOAT16_WEIGHTS,
    /* These need an epilogue. */
    BYTES,                    /* unsigned bytes on the left, four to each "float" of a row, by signed weights */
    NARROW_INT8, NARROW_INT16, /* floats on the left, which each product rounds, by weights with a scale for each column */
    /* These take any number of rows, in one piece, by a CodedMatrix times any gains. */
    BLOCKED_WEIGHTS, /* floats. The scratch has room for `deepest` rows of a panel of floats */
    BLOCKED_INT8     /* the rows that round_rows has put in the scratch, by codes of 4 bits that are their own levels */
} Arithmetic;

/* Each with the features that always come with it. */
enum { CPU_AVX2 = 1, CPU_AVX512 = 2, CPU_AVX_VNNI = 4, CPU_AVX512_VNNI = 8, CPU_ARM_DOT = 16 };

/* Weights to be packed. One of the strides is 1. */
typedef struct { const void *numbers; size_t depth_stride, col_stride; const float *scales; } Matrix;

enum { BLOCK_UNIT = 8 };

/* How codes of 4 or 8 bits stand for weights: (level - zero point) * scale, with a scale for each block of a column. */
typedef struct {
    size_t bits, block;             /* block: a multiple of BLOCK_UNIT */
    size_t scale_bytes, zero_bytes; /* 2 or 4, for a half or a float; 1 or 4, for a byte or a float, or 0 */
    float zero;                     /* of every block, if zero_bytes is 0 */
    int is_listed;                  /* the levels are other than the codes themselves */
    float levels[16];               /* of each code of 4 bits */
} Coding;

/* Matrix.numbers for blocked weights. Each array goes column by column, and `stride` counts the bytes of one's codes. */
typedef struct { Coding coding; const char *codes, *scales, *zeros; size_t stride; } CodedMatrix;

/* One variant of the matrix product. Dense layers, convolutions, attention and recurrent layers all go through one. */
struct Multiplier {
    Arithmetic arithmetic;
    unsigned features; /* that the CPU must have */
    const Simd *simd;  /* the build that it belongs to, whose vectors its panels are padded to */
    float speed;       /* about, on large matrices, where that of its build's float32 is 1 */
    Packed (*plan)(size_t depth, size_t cols);
    void (*pack)(const Packed *plan, const Matrix *matrix, char *target);
    void (*multiply)(const Product *product, size_t first_panel, size_t stop_panel);
    void (*make_room)(Packed *plan, const void *numbers); /* or null. Enlarges the plan for these weights */
    void (*round_rows)(const Packed *weights, size_t rows, const float *x, char *scratch); /* or null */
};

/* Matrix `index` of those that are packed back to back. */
static inline Packed nth_matrix(const Packed *first, size_t index)
{
    Packed matrix = *first;
    matrix.data += index * matrix.bytes;
    return matrix;
}

/* The columns of panels [first, stop), as a matrix of their own. */
static inline Packed some_panels(const Packed *whole, size_t first, size_t stop)
{
    Packed part = *whole;
    part.data += first * part.panel_bytes, part.panels = stop - first;
    part.cols = (stop < whole->panels ? stop * part.width : part.cols) - first * part.width;
    return part;
}

/* out[rows][cols] = a[rows][depth] x weights, then the epilogue, if there is one. */
static inline void gemm(const Packed *weights, const Epilogue *epilogue, size_t rows, const float *a, size_t a_stride,
                        float *out, size_t out_stride)
{
    const float *starts[CONV_BLOCK];
    for (size_t row = 0; row < rows; row += CONV_BLOCK) {
        const size_t count = rows - row < CONV_BLOCK ? rows - row : CONV_BLOCK;
        const Product product = {starts, count, 1, weights, epilogue, NULL, out + row * out_stride, out_stride};
        for (size_t r = 0; r < count; r++) starts[r] = a + (row + r) * a_stride;
        weights->multiplier->multiply(&product, 0, weights->panels);
    }
}

typedef struct { ptrdiff_t size, stride, dilation, pad, in, out; } Axis; /* pad: before the first pixel */

/* How Winograd's method cuts an axis: the window into pieces of `taps` (3 to 5, or 1 for no transform), and the output
 * into `tiles` of `outputs` pixels (7 - taps, or 1). */
typedef struct { ptrdiff_t taps, outputs, tiles; } Tiling;

typedef struct {
    const float *x, *residual;
    float *y;
    Axis rows, cols;
    size_t pixels, channels, outputs; /* pixels counts the whole batch's output */
    Packed weights;                   /* one group's, or one Winograd plane's; the others follow it */
    Epilogue epilogue;
    size_t groups, bundle; /* a bundle of narrow groups shares one set of pointers, and whole cache lines */
    int planar;   /* x is NCHW, and the weights' rows are ordered (channel, row, col) */
    union {
        size_t item_panels; /* an item is this many panels for CONV_UNIT pixels */
        size_t item_pixels; /* or, if depthwise, this many pixels of two output rows */
    };
    char *scratch;
    size_t scratch_bytes; /* for each lane */
    Tiling down, across;
    size_t first_tile, tiles; /* Winograd in stages: those in hand, whose planes all lanes share in scratch */
    /* A byte for each output pixel, and one more for all of them. Winograd's method sets those that it cannot get
     * right. If it is not null, the direct method computes only those. */
    unsigned char *spoilt;
} ConvJob;

/* A filter [rows][cols][inputs][outputs], and the float32 matrices that Winograd's method makes of it. */
typedef struct {
    const float *filter;
    size_t dims[3];       /* all but the outputs */
    ptrdiff_t strides[4]; /* in floats */
    size_t taps[2], points[2];  /* down, and across */
    const double *at_points[2]; /* [points][taps] */
    Packed planes;              /* the first, which the others follow */
} FilterJob;

enum { DEPTHWISE_SEGMENT = 32, DEPTHWISE_BLOCK = 8 }; /* item_pixels: as a rule, and where items would be too few */

/* A block of one operand of an elementwise op. step is 1, or 0 to repeat an element along the row. */
typedef struct { const float *data; ptrdiff_t row, step; } Block;

/* An output pixel's two source pixels, and the weight of the second. */
typedef struct { ptrdiff_t low, high; float weight; } Tap;

/* BIN_ADD or BIN_MUL of two tensors of bytes. With their scales, that is in steps of the result, as its floor is. */
typedef struct { int kind; Grid first, second; float floor; int zero; } ByteArithmetic;

typedef void (*RangeFn)(void *job, int lane, size_t start, size_t stop);

struct Simd {
    const char *name;
    size_t vlen; /* the floats in one vector */
    /* For each arithmetic the best first, and null after the last. The first is float32's, and needs what the build does. */
    const Multiplier *const *multipliers;

    size_t (*cache_bytes)(void); /* of one core's level 2 */
    float (*spin)(size_t count, float seed); /* that many multiply-adds in registers, to measure the peak */

    /* Bodies of parallel loops over a ConvJob, and the scratch bytes that each lane needs. */
    RangeFn conv, shallow_conv, depthwise, depthwise_bytes, winograd;
    size_t (*conv_scratch)(const ConvJob *job), (*shallow_scratch)(const ConvJob *job);
    size_t (*winograd_scratch)(const ConvJob *job);
    /* Winograd's three stages as loops of their own: over tiles, over panels of planes, and over tiles again. */
    RangeFn winograd_spread, winograd_multiply, winograd_collect;
    RangeFn winograd_filters; /* over a FilterJob: the rows of all its panels */

    void (*unary)(Function function, size_t count, const float *x, float *y);
    /* Applies a whole epilogue, bias included, to contiguous pixels in place. */
    void (*finish)(const Epilogue *epilogue, size_t pixels, size_t channels, float *y);
    void (*binary)(int kind, size_t rows, size_t cols, Block a, Block b, float *y, size_t y_row); /* up to BIN_POW */
    void (*multiply_add)(size_t rows, size_t cols, Block x, Block factor, Block addend, float *y, size_t y_row);

    /* y[channels] = scale * (BIN_ADD, BIN_MAX or BIN_MIN over x[rows][cols][channels]), starting from `initial`. */
    void (*reduce)(int kind, float initial, float scale, size_t rows, size_t row_stride, size_t cols,
                   size_t col_stride, size_t channels, const float *x, float *y);
    /* y[r][c] = the dot product of a[r] and b[c], each `depth` long. There is at least one row. */
    void (*dot_rows)(size_t rows, size_t cols, size_t depth, const float *a, size_t a_stride, const float *b,
                     size_t b_stride, float *y, size_t y_stride);
    /* Down the columns of x[length][count], whose rows are `stride` apart; and along contiguous rows. */
    void (*softmax_columns)(size_t length, size_t count, size_t stride, const float *x, float *y);
    void (*softmax_rows)(size_t rows, size_t length, const float *x, float *y);
    void (*layer_norm)(size_t rows, size_t length, const float *x, const float *scale, const float *shift,
                       float epsilon, float *y);

    void (*resample_row)(int linear, size_t count, const Tap *taps, size_t channels, const float *x, float *y);
    void (*blend_rows)(size_t count, const float *low, const float *high, float weight, float *y);
    /* y[r][c] = x[c][r], bit for bit. */
    void (*transpose)(size_t rows, size_t cols, const float *x, size_t x_stride, float *y, size_t y_stride);
    void (*copy_rows)(size_t rows, size_t cols, const float *x, ptrdiff_t x_stride, float *y, size_t y_stride);

    void (*quantize)(Grid grid, size_t count, const float *x, uint8_t *y);
    void (*dequantize)(Grid grid, size_t count, const uint8_t *x, float *y);
    void (*binary_bytes)(const ByteArithmetic *how, size_t count, const uint8_t *a, const uint8_t *b, uint8_t *y);
    void (*look_up)(const uint8_t *table, size_t count, const uint8_t *x, uint8_t *y);
    /* Widens the lowest and highest number, between which 0 lies, to hold x. A NaN makes the lowest NaN. */
    void (*widen_range)(size_t count, const float *x, float range[2]);
    /* y[channels] = the maximum over x[rows][cols][channels], or 0. */
    void (*largest_bytes)(size_t rows, size_t row_stride, size_t cols, size_t channels, const uint8_t *x, uint8_t *y);
    /* y[count][4] from up to four planes, which lie `stride` apart, and `padding` for those that there are not. */
    void (*interleave)(size_t planes, size_t stride, int padding, size_t count, const uint8_t *x, uint8_t *y);
};

#endif
