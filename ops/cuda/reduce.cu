// Reductions and normalisations. Each adds in an order that depends on the shape alone.

__device__ inline float combine(int kind, float a, float b)
{
    return kind == BIN_ADD ? a + b : kind == BIN_MAX ? larger(a, b) : smaller(a, b);
}

__device__ inline float neutral(int kind) { return kind == BIN_ADD ? 0 : kind == BIN_MAX ? -INF : INF; }

// Every thread of the block calls it, and gets the result.
__device__ float across_block(int kind, float value)
{
    __shared__ float warps[32];
    for (int gap = 16; gap; gap /= 2) value = combine(kind, value, __shfl_xor_sync(~0u, value, gap));
    if (threadIdx.x % 32 == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    value = warps[0];
    for (int warp = 1; warp < blockDim.x / 32; warp++) value = combine(kind, value, warps[warp]);
    __syncthreads();
    return value;
}

// x[outer][length][inner] to y[outer][parts][inner]. A block's 256 threads are `width` columns by 256 / width rows.
__global__ void reduce(float *y, const float *__restrict__ x, int kind, float scale, int length, int inner, int parts,
                       int part_length, int width)
{
    __shared__ float totals[256];
    const int t = threadIdx.x, strips = (inner + width - 1) / width;
    const int row = blockIdx.x / strips, col = blockIdx.x % strips * width + t % width;
    const int first = row % parts * part_length, count = col < inner ? min(part_length, length - first) : 0;
    x += ((size_t)(row / parts) * length + first) * inner + col;
    float total = neutral(kind);
#pragma unroll 8
    for (int k = t / width; k < count; k += 256 / width) total = combine(kind, total, x[k * inner]);
    for (int half = 128; half >= width; half /= 2) {
        if (t >= half && t < 2 * half) totals[t] = total;
        __syncthreads();
        if (t < half) total = combine(kind, total, totals[t + half]);
    }
    if (t < width && col < inner) y[row * inner + col] = total * scale;
}

// A block for each contiguous row.
__global__ void softmax_rows(float *y, const float *__restrict__ x, int length)
{
    x += blockIdx.x * length, y += blockIdx.x * length;
    float peak = -INF, total = 0;
    for (unsigned k = threadIdx.x; k < length; k += blockDim.x) peak = larger(peak, x[k]);
    peak = across_block(BIN_MAX, peak);
    for (unsigned k = threadIdx.x; k < length; k += blockDim.x) total += expf(x[k] - peak);
    total = across_block(BIN_ADD, total);
    for (unsigned k = threadIdx.x; k < length; k += blockDim.x) y[k] = expf(x[k] - peak) / total;
}

// A thread for each column of x[outer][length][inner].
__global__ void softmax_columns(float *y, const float *__restrict__ x, int count, int length, int inner)
{
    THREAD_INDEX(i, count);
    const int start = i / inner * length * inner + i % inner;
    x += start, y += start;
    float peak = -INF, total = 0;
    for (int k = 0; k < length; k++) peak = larger(peak, x[k * inner]);
    for (int k = 0; k < length; k++) total += expf(x[k * inner] - peak);
    for (int k = 0; k < length; k++) y[k * inner] = expf(x[k * inner] - peak) / total;
}

// A block for each row.
__global__ void layer_norm(float *y, const float *__restrict__ x, const float *scale, const float *shift, int length,
                           float epsilon)
{
    x += blockIdx.x * length, y += blockIdx.x * length;
    float total = 0, squares = 0;
    for (unsigned k = threadIdx.x; k < length; k += blockDim.x) total += x[k];
    const float mean = across_block(BIN_ADD, total) / length;
    for (unsigned k = threadIdx.x; k < length; k += blockDim.x) squares += (x[k] - mean) * (x[k] - mean);
    const float inverse = 1 / sqrtf(across_block(BIN_ADD, squares) / length + epsilon);
    for (unsigned k = threadIdx.x; k < length; k += blockDim.x) y[k] = (x[k] - mean) * inverse * scale[k] + shift[k];
}
