// What every GPU kernel shares. source.py puts the FN_ and BIN_ constants before it, from the ops' own tables.
// A tensor has fewer than 2^31 elements, so an int indexes it.

struct Function { int kind; float a, b; };

// y = function(sum + bias + residual) * scale + shift. Any of the pointers may be null.
struct Epilogue { const float *bias, *scale, *shift; Function function; };

struct Axis { int in, out, size, stride, dilation, pad; };
struct Geometry { int images, channels, outputs, groups; Axis rows, cols; };

#define INF __int_as_float(0x7f800000)

// This thread's element, or return.
#define THREAD_INDEX(i, count)                                                                                         \
    if (blockIdx.x * blockDim.x + threadIdx.x >= (unsigned)(count)) return;                                            \
    const int i = blockIdx.x * blockDim.x + threadIdx.x

// Unlike fmaxf and fminf, these let NaN through.
template <class T> __device__ inline T larger(T a, T b) { return a != a || a > b ? a : b; }
template <class T> __device__ inline T smaller(T a, T b) { return a != a || a < b ? a : b; }
__device__ inline float clamp(float x, float low, float high) { return smaller(larger(x, low), high); }
__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

__device__ __noinline__ float apply_long(Function f, float x)
{
    switch (f.kind) {
    case FN_HARD_SIGMOID: return clamp(f.a * x + f.b, 0, 1);
    case FN_LEAKY_RELU: return x < 0 ? f.a * x : x;
    case FN_SIGMOID: return sigmoid(x);
    case FN_SWISH: return x * sigmoid(f.a * x);
    case FN_TANH: return tanhf(x);
    case FN_GELU: return 0.5f * x * erfcf(x * -0.70710678f);
    case FN_GELU_TANH: return x * sigmoid(x * (1.59576912f + 0.0713548163f * x * x));
    case FN_ERF: return erff(x);
    case FN_EXP: return expf(x);
    case FN_ABS: return fabsf(x);
    case FN_SQRT: return sqrtf(x);
    case FN_LOG: return logf(x);
    case FN_FLOOR: return floorf(x);
    case FN_CEIL: return ceilf(x);
    case FN_SIN: return sinf(x);
    case FN_COS: return cosf(x);
    case FN_ELU: return x < 0 ? f.a * expm1f(x) : x;
    case FN_SOFTPLUS: return larger(x, 0.0f) + log1pf(expf(-fabsf(x)));
    }
    __trap();
}

__device__ inline float apply(Function f, float x)
{
    if (f.kind == FN_IDENTITY) return x;
    if (f.kind == FN_CLAMP) return clamp(x, f.a, f.b);
    return f.kind == FN_HARD_SWISH ? x * clamp(f.a * x + f.b, 0, 1) : apply_long(f, x);
}

__device__ inline float finished(const Epilogue &e, float sum, int channel, const float *residual, int at)
{
    if (e.bias) sum += __ldg(e.bias + channel);
    if (residual) sum += __ldg(residual + at);
    sum = apply(e.function, sum);
    if (e.scale) sum *= __ldg(e.scale + channel);
    return e.shift ? sum + __ldg(e.shift + channel) : sum;
}

// WIDTH neighbouring floats, moved as one.
template <int WIDTH> struct alignas(WIDTH * 4) Floats { float at[WIDTH]; };

struct Pixel { int image, row, col, channel; };

__device__ inline Pixel output_pixel(const Geometry &g, unsigned index)
{
    const unsigned pixel = index / g.outputs, row = pixel / g.cols.out;
    return {int(row / g.rows.out), int(row % g.rows.out), int(pixel % g.cols.out), int(index % g.outputs)};
}
