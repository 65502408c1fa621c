// Convolutions on NHWC images.

// Convolution as an implicit matrix product: [pixels][window x channels] by [window x channels][outputs].
// A block of 256 threads makes ROWS pixels by COLS outputs. The grid is (pixels, outputs x groups, splits of the
// depth); with several splits, y takes each one's raw sums, for `finish` to add up in order.
// w is [groups][depth][outputs / groups, padded to 4]. QUADS says that x can be read four channels at a time.
template <int ROWS, int COLS, bool QUADS>
__global__ void __launch_bounds__(256) conv(const float *__restrict__ x, const float *__restrict__ w,
                                            const float *residual, float *y, Geometry g, Epilogue e, int planar,
                                            int split_depth)
{
    constexpr int STEP = 16, ACROSS = COLS / 4, EACH = ROWS * ACROSS / 256, LOADS = (ROWS + 63) / 64;
    __shared__ __align__(16) float a[STEP][ROWS + 4], b[STEP][COLS];

    const int t = threadIdx.x, inputs = g.channels / g.groups, outputs = g.outputs / g.groups;
    const int padded = (outputs + 3) & ~3, depth = g.rows.size * g.cols.size * inputs;
    const int panels = gridDim.y / g.groups, group = blockIdx.y / panels, first_col = blockIdx.y % panels * COLS;
    const int first_k = blockIdx.z * split_depth, stop_k = min(depth, first_k + split_depth);
    const unsigned pixels = g.images * g.rows.out * g.cols.out, first_pixel = blockIdx.x * ROWS;
    const int plane = g.rows.in * g.cols.in;
    x += group * inputs;
    w += (size_t)group * depth * padded;

    // This thread fetches depths [t % 4 * 4, + 4) of each step, for the windows of LOADS pixels.
    int top[LOADS], left[LOADS], image[LOADS];
#pragma unroll
    for (int i = 0; i < LOADS; i++) {
        const unsigned pixel = first_pixel + t / 4 + i * 64, row = pixel / g.cols.out;
        image[i] = pixel < pixels && t / 4 < ROWS ? int(row / g.rows.out) * plane * g.channels : -1;
        top[i] = int(row % g.rows.out) * g.rows.stride - g.rows.pad;
        left[i] = int(pixel % g.cols.out) * g.cols.stride - g.cols.pad;
    }
    Floats<4> next_a[LOADS], next_b;
    const auto fetch = [&](int step) {
#pragma unroll
        for (int i = 0; i < LOADS; i++) next_a[i] = {};
#pragma unroll
        for (int j = 0; j < (QUADS ? 1 : 4); j++) {
            const unsigned k = step + t % 4 * 4 + j, tap = k / inputs, channel = k % inputs;
            const int down = tap / g.cols.size * g.rows.dilation, across = tap % g.cols.size * g.cols.dilation;
#pragma unroll
            for (int i = 0; i < LOADS; i++) {
                const unsigned row = top[i] + down, col = left[i] + across, at = row * g.cols.in + col;
                if (k >= stop_k || image[i] < 0 || row >= g.rows.in || col >= g.cols.in) continue;
                if (QUADS) next_a[i] = *(const Floats<4> *)(x + image[i] + at * g.channels + channel);
                else next_a[i].at[j] = x[image[i] + (planar ? channel * plane + at : at * g.channels + channel)];
            }
        }
        const int k = step + t / ACROSS, col = first_col + t % ACROSS * 4;
        next_b = {};
        if (t / ACROSS < STEP && k < stop_k && col < padded) next_b = *(const Floats<4> *)(w + (size_t)k * padded + col);
    };

    float sums[EACH][4] = {};
    fetch(first_k);
    for (int step = first_k; step < stop_k; step += STEP) {
#pragma unroll
        for (int i = 0; i < LOADS; i++)
#pragma unroll
            for (int j = 0; j < 4; j++)
                if (t / 4 < ROWS) a[t % 4 * 4 + j][t / 4 + i * 64] = next_a[i].at[j];
        if (t / ACROSS < STEP) *(Floats<4> *)&b[t / ACROSS][t % ACROSS * 4] = next_b;
        __syncthreads();
        if (step + STEP < stop_k) fetch(step + STEP); // in flight while this step is multiplied
#pragma unroll
        for (int k = 0; k < STEP; k++) {
            const Floats<4> weights = *(const Floats<4> *)&b[k][t % ACROSS * 4];
#pragma unroll
            for (int i = 0; i < EACH; i++)
#pragma unroll
                for (int j = 0; j < 4; j++) sums[i][j] += a[k][t / ACROSS * EACH + i] * weights.at[j];
        }
        __syncthreads();
    }

    const int col = first_col + t % ACROSS * 4, channel = group * outputs + col;
    y += (size_t)blockIdx.z * pixels * g.outputs;
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        const unsigned pixel = first_pixel + t / ACROSS * EACH + i;
        if (pixel >= pixels || col >= outputs) break;
        const int at = pixel * g.outputs + channel;
        Floats<4> out;
#pragma unroll
        for (int j = 0; j < 4; j++) {
            if (col + j >= outputs) break;
            out.at[j] = gridDim.z > 1 ? sums[i][j] : finished(e, sums[i][j], channel + j, residual, at + j);
            if (outputs % 4) y[at + j] = out.at[j];
        }
        if (outputs % 4 == 0) *(Floats<4> *)(y + at) = out;
    }
}

// Adds up sums[splits][count] and applies the epilogue. sums may be y.
__global__ void finish(const float *sums, const float *residual, float *y, Epilogue e, int count, int channels, int splits)
{
    THREAD_INDEX(i, count);
    float total = 0;
#pragma unroll 8
    for (int split = 0; split < splits; split++) total += sums[(size_t)split * count + i];
    y[i] = finished(e, total, i % channels, residual, i);
}

// A thread makes WIDTH channels of one pixel. w is [rows][cols][channels]. SIZE is the window's width, or 0 for any.
template <int WIDTH, int SIZE>
__global__ void depthwise(const float *__restrict__ x, const float *__restrict__ w, const float *residual, float *y,
                          Geometry g, Epilogue e, int count)
{
    THREAD_INDEX(index, count);
    const int at = index * WIDTH, size = SIZE ? SIZE : g.cols.size;
    const Pixel p = output_pixel(g, at);
    Floats<WIDTH> sums = {};
    for (int i = 0; i < g.rows.size; i++) {
        const unsigned row = p.row * g.rows.stride - g.rows.pad + i * g.rows.dilation;
        if (row >= g.rows.in) continue;
#pragma unroll
        for (int j = 0; j < size; j++) {
            const unsigned col = p.col * g.cols.stride - g.cols.pad + j * g.cols.dilation;
            Floats<WIDTH> pixel = {};
            if (col < g.cols.in)
                pixel = *(const Floats<WIDTH> *)(x + ((p.image * g.rows.in + row) * g.cols.in + col) * g.channels + p.channel);
            const auto weights = *(const Floats<WIDTH> *)(w + (i * size + j) * g.channels + p.channel);
#pragma unroll
            for (int c = 0; c < WIDTH; c++) sums.at[c] += pixel.at[c] * weights.at[c];
        }
    }
#pragma unroll
    for (int c = 0; c < WIDTH; c++) sums.at[c] = finished(e, sums.at[c], p.channel + c, residual, at + c);
    *(Floats<WIDTH> *)(y + at) = sums;
}

// The input pixel whose window position `tap` lands on output pixel `at`, or -1.
__device__ inline int source_of(const Axis &axis, int at, int tap)
{
    const int reach = at + axis.pad - tap * axis.dilation;
    return reach >= 0 && reach % axis.stride == 0 && reach / axis.stride < axis.in ? reach / axis.stride : -1;
}

// The second half of a transposed convolution: products is [input pixels][groups][rows][cols][outputs / groups].
__global__ void overlap_windows(const float *__restrict__ products, float *y, Geometry g, Epilogue e, int count)
{
    THREAD_INDEX(index, count);
    const Pixel p = output_pixel(g, index);
    const int each = g.outputs / g.groups;
    float sum = 0;
    for (int i = 0; i < g.rows.size; i++) {
        const int row = source_of(g.rows, p.row, i);
        for (int j = 0; row >= 0 && j < g.cols.size; j++) {
            const int col = source_of(g.cols, p.col, j), pixel = (p.image * g.rows.in + row) * g.cols.in + col;
            const int window = pixel * g.groups + p.channel / each;
            if (col >= 0) sum += products[((window * g.rows.size + i) * g.cols.size + j) * each + p.channel % each];
        }
    }
    y[index] = finished(e, sum, p.channel, nullptr, 0);
}
