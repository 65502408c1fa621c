/* Depthwise convolution. Weights are [channels / MAX_VLEN][rows][cols][MAX_VLEN]; a vector spans channels.
 * The file that includes this defines DEPTHWISE, the type of an input Pixel, and how one is loaded, biased and stored.
 * Without EVERY_SIZE, only windows of 3 and 5 columns have loops of their own. */

enum { PIXELS = DEPTHWISE_BLOCK, MAX_SIZE = 7, PART = 4 };

/* The part of one or two output rows that is being computed. */
typedef struct {
    const ConvJob *job;
    const Pixel *x; /* at the first window's top row, which may be above the image */
    size_t at;      /* of the first output row */
    ptrdiff_t first, stop; /* the rows from there on that are inside the image */
    ptrdiff_t x_row;
} Strip;

/* A block's pixels lie `spacing` columns, or `step` numbers, apart. `count` of them are wanted. `edge` checks each. */
typedef struct { ptrdiff_t left, width, spacing, step, count; size_t n; int edge, zero; } Reach;

INLINE vec pixel_at(Reach r, const Pixel *x, ptrdiff_t i)
{
    return !r.edge || (size_t)(r.left + i * r.spacing) < (size_t)r.width ? load_pixel(x, r.n, r.zero) : (vec){0};
}

/* Adds `size` columns of one input row to output rows [first, stop), loading each input once. */
INLINE void add_row(const int size, const int stride, const int first, const int stop, Reach r, const Pixel *x,
                    const float *weights, vec *sums)
{
    vec w[2][MAX_SIZE];
    UNROLLED(k, stop - first) UNROLLED(j, size) w[k][j] = vec_load(weights + (j - (first + k) * size) * MAX_VLEN);
    UNROLLED(i, (PIXELS - 1) * stride + size) {
        const vec pixel = pixel_at(r, x, i);
        x += r.step;
        __asm__("" : "+r"(x)); /* else the compiler spills a table of offsets */
        UNROLLED(k, stop - first) UNROLLED(j, size) if (i >= j && (i - j) % stride == 0 && (i - j) / stride < PIXELS) {
            vec *sum = &sums[(first + k) * PIXELS + (i - j) / stride];
            *sum = vec_fma(pixel, w[k][j], *sum);
        }
    }
}

/* Size 0 takes any window, and size PART any that is not dilated, that many columns at a time. */
INLINE void add_any_row(const int size, const Axis *cols, Reach r, const Pixel *x, const float *weights, vec *sums)
{
    ptrdiff_t j = 0;
    for (Reach part = r; size && j + PART <= cols->size; j += PART, part.left += PART)
        add_row(PART, 1, 0, 1, part, x + j * r.step, weights + j * MAX_VLEN, sums);
    for (; j < cols->size; j++) {
        const vec w = vec_load(weights + j * MAX_VLEN);
        UNROLLED(p, PIXELS) {
            const ptrdiff_t i = p * cols->stride + j * cols->dilation;
            sums[p] = vec_fma(pixel_at(r, x + i * r.step, i), w, sums[p]);
        }
    }
}

/* `height` rows of PIXELS outputs by r.n channels. */
INLINE void block(const int size, const int stride, const int height, const Strip *s, Reach r, ptrdiff_t col,
                  size_t channel)
{
    const ConvJob *job = s->job;
    const ptrdiff_t count = r.edge ? r.count : PIXELS, pitch = job->cols.size * MAX_VLEN;
    const Pixel *x = s->x + s->first * s->x_row + r.left * (ptrdiff_t)job->channels + channel;
    const float *weights = (const float *)job->weights.data + channel % MAX_VLEN;
    weights += (channel / MAX_VLEN * job->rows.size + s->first) * pitch;
    vec sums[2 * PIXELS];
    UNROLLED(p, height * PIXELS) sums[p] = (vec){0};
    if (size > PART && stride == 1) UNROLLED(k, height) UNROLLED(p, PIXELS) /* the next block's lowest rows */
        __builtin_prefetch(x + (s->stop - s->first - 1 - k) * s->x_row + (PIXELS + size / 2 + p) * r.step);
    for (ptrdiff_t i = s->first; i < s->stop; i++, x += s->x_row, weights += pitch) {
        if (size == 0 || size == PART) add_any_row(size, &job->cols, r, x, weights, sums);
        else if (height == 1 || i == 0) add_row(size, stride, 0, 1, r, x, weights, sums);
        else if (i < job->rows.size) add_row(size, stride, 0, 2, r, x, weights, sums);
        else add_row(size, stride, 1, 2, r, x, weights, sums);
    }
    const ConvJob own = *job; /* or each store would make the compiler read its fields again */
    job = &own;
    UNROLLED(k, height) {
        const size_t at = s->at + (k * job->cols.out + col) * job->channels + channel;
        vec *row = sums + k * PIXELS;
        UNROLLED(p, PIXELS) row[p] = biased(&job->epilogue, channel, row[p]); /* last, as in gemm.c */
        if (job->residual) UNROLLED(p, PIXELS) if (p < count) row[p] += vec_load_part(job->residual + at + p * r.step, r.n);
        finish_in_registers(&job->epilogue, channel, PIXELS, 1, row);
        UNROLLED(p, PIXELS) if (p < count) store_pixel(job, at + p * r.step, row[p], r.n);
    }
}

INLINE void blocks(const int size, const int stride, const int height, const Strip *s, ptrdiff_t first, ptrdiff_t stop)
{
    const Axis cols = s->job->cols;
    const size_t channels = s->job->channels;
    const int zero = s->job->epilogue.input.zero;
    /* Outputs that lie a dilation apart share their inputs as neighbours would. */
    const ptrdiff_t spacing = size ? cols.dilation : 1, step = spacing * channels;
    const ptrdiff_t span = (PIXELS - 1) * cols.stride * spacing + (cols.size - 1) * cols.dilation + 1;
    for (; first < stop; first += PIXELS * spacing)
        for (ptrdiff_t col = first; col < MIN(first + spacing, stop); col++) {
            const ptrdiff_t left = col * cols.stride - cols.pad;
            const ptrdiff_t count = spacing == 1 ? stop - col : (stop - col + spacing - 1) / spacing;
#define BLOCK(edge) block(size, stride, height, s, (Reach){left, cols.in, spacing, step, count, n, edge, zero}, col, c)
            if (left >= 0 && left + span <= cols.in && count >= PIXELS) FOR_VECTORS(c, n, channels, BLOCK(0));
            else FOR_VECTORS(c, n, channels, BLOCK(1));
        }
}

typedef void Blocks(const Strip *s, ptrdiff_t first, ptrdiff_t stop);
#define BLOCKS(size, stride, height)                                                                                   \
    static void blocks_##size##_##stride##_##height(const Strip *s, ptrdiff_t first, ptrdiff_t stop)                   \
    {                                                                                                                  \
        if (height == 1 || REGISTERS == 32) blocks(size, stride, height, s, first, stop);                              \
    }
BLOCKS(3, 1, 1) BLOCKS(3, 2, 1) BLOCKS(5, 1, 1) BLOCKS(5, 2, 1) BLOCKS(7, 1, 1) BLOCKS(4, 1, 1) BLOCKS(0, 1, 1)
BLOCKS(1, 1, 1) BLOCKS(3, 1, 2) BLOCKS(5, 1, 2) BLOCKS(7, 1, 2)

static Blocks *for_one_row(const Axis *cols)
{
    const int spreads = cols->stride == 1 && cols->dilation <= DEPTHWISE_SEGMENT / PIXELS && cols->size % 2 && cols->size <= 7;
    if ((cols->dilation > 1 && !spreads) || cols->stride > 2) return blocks_0_1_1;
    if (cols->size == 3) return cols->stride == 1 ? blocks_3_1_1 : blocks_3_2_1;
    if (cols->size == 5) return cols->stride == 1 ? blocks_5_1_1 : blocks_5_2_1;
    if (cols->stride == 2 || !EVERY_SIZE) return blocks_0_1_1;
    return cols->size == 1 ? blocks_1_1_1 : cols->size == 7 ? blocks_7_1_1 : blocks_4_1_1;
}

/* Or null. Two rows share most of their inputs, which come from the level 2 cache. */
static Blocks *for_two_rows(const Axis *rows, const Axis *cols)
{
    if (REGISTERS < 32 || rows->stride * rows->dilation > 1 || cols->stride * cols->dilation > 1) return NULL;
    return cols->size == 3 ? blocks_3_1_2 : cols->size == 5 ? blocks_5_1_2 : EVERY_SIZE && cols->size == 7 ? blocks_7_1_2 : NULL;
}

static void compute(const ConvJob *job, Blocks *blocks, size_t image, ptrdiff_t row, int height, ptrdiff_t first,
                    ptrdiff_t stop)
{
    const Axis rows = job->rows;
    const ptrdiff_t channels = job->channels, pitch = job->cols.in * channels, top = row * rows.stride - rows.pad;
    const size_t at = (image * rows.out + row) * job->cols.out * channels;
    const Strip strip = {job, (const Pixel *)job->x + ((ptrdiff_t)image * rows.in + top) * pitch, at,
                         top < 0 ? (rows.dilation - 1 - top) / rows.dilation : 0,
                         MIN(rows.size + height - 1, (rows.in - top + rows.dilation - 1) / rows.dilation),
                         rows.dilation * pitch};
    blocks(&strip, first, stop);
    for (int k = 0; k < height && is_late(&job->epilogue); k++)
        K(finish_late)(&job->epilogue, stop - first, 0, channels, job->y + at + (k * job->cols.out + first) * channels, channels);
}

/* Items are ordered (image, pair of output rows, segment). */
void DEPTHWISE(void *arg, int lane, size_t start, size_t stop)
{
    const ConvJob *job = arg;
    const size_t pairs = (job->rows.out + 1) / 2, segments = (job->cols.out + job->item_pixels - 1) / job->item_pixels;
    Blocks *const one = for_one_row(&job->cols), *const two = for_two_rows(&job->rows, &job->cols);
    for (size_t item = start, taken; item < stop; item += taken) {
        const size_t image = item / segments / pairs, segment = item % segments;
        taken = MIN(stop - item, segments - segment);
        const ptrdiff_t row = item / segments % pairs * 2, height = MIN(2, job->rows.out - row);
        const ptrdiff_t first = segment * job->item_pixels;
        const ptrdiff_t end = MIN(first + (ptrdiff_t)(taken * job->item_pixels), job->cols.out);
        if (two && height == 2) compute(job, two, image, row, 2, first, end);
        else for (int k = 0; k < height; k++) compute(job, one, image, row + k, 1, first, end);
    }
}
