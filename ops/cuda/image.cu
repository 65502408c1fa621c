// Pooling and resizing of NHWC images. The host works out each axis as a table, so the kernels only follow it.

// The input pixels under one output pixel, and this axis's share of a mean's divisor.
struct Span { int first, count, divisor; };

// spans holds the rows' and then the columns'.
__global__ void pool(float *y, const float *__restrict__ x, const Span *spans, Geometry g, int count, int mean)
{
    THREAD_INDEX(index, count);
    const Pixel p = output_pixel(g, index);
    const Span rows = spans[p.row], cols = spans[g.rows.out + p.col];
    float total = mean ? 0 : rows.count && cols.count ? -INF : -3.402823466e38f; // padding alone gives a finite max
    for (int i = rows.first; i < rows.first + rows.count; i++)
        for (int j = cols.first; j < cols.first + cols.count; j++) {
            const float value = x[((p.image * g.rows.in + i) * g.cols.in + j) * g.channels + p.channel];
            total = mean ? total + value : larger(total, value);
        }
    y[index] = mean ? total / max((float)rows.divisor * cols.divisor, 1.0f) : total;
}

// sources holds where each output row, and then each column, lies in the input.
template <int WIDTH>
__global__ void resize(float *y, const float *__restrict__ x, const float *sources, Geometry g, int count, int linear)
{
    THREAD_INDEX(index, count);
    const Pixel p = output_pixel(g, index * WIDTH);
    const float row = sources[p.row], col = sources[g.rows.out + p.col];
    const int top = (int)row, left = (int)col;
    const auto pixel = [&](int i, int j) {
        const int at = (p.image * g.rows.in + min(i, g.rows.in - 1)) * g.cols.in + min(j, g.cols.in - 1);
        return *(const Floats<WIDTH> *)(x + at * g.channels + p.channel);
    };
    Floats<WIDTH> out = pixel(top, left);
    if (linear) {
        const Floats<WIDTH> right = pixel(top, left + 1), below = pixel(top + 1, left), far = pixel(top + 1, left + 1);
        const float down = row - top, across = col - left;
#pragma unroll
        for (int c = 0; c < WIDTH; c++)
            out.at[c] = (out.at[c] * (1 - across) + right.at[c] * across) * (1 - down) +
                        (below.at[c] * (1 - across) + far.at[c] * across) * down;
    }
    *(Floats<WIDTH> *)(y + index * WIDTH) = out;
}
