// Elementwise ops and data movement: one thread an element, each operand with strides of its own.

// Axes are innermost first. Operand 0 is the output.
struct Walk { int count, rank, dim[8], stride[4][8]; };

template <int OPERANDS> struct Offsets {
    int at[OPERANDS] = {};

    __device__ Offsets(const Walk &walk, unsigned index)
    {
#pragma unroll
        for (int axis = 0; axis < 8; axis++) {
            const bool last = axis + 1 >= walk.rank;
            const unsigned rest = last ? 0 : index / walk.dim[axis];
            const int here = index - rest * walk.dim[axis];
#pragma unroll
            for (int k = 0; k < OPERANDS; k++) at[k] += here * walk.stride[k][axis];
            if (last) break;
            index = rest;
        }
    }
};

template <class From, class To> __global__ void convert(To *y, const From *x, Walk walk)
{
    THREAD_INDEX(i, walk.count);
    const Offsets<2> o(walk, i);
    y[o.at[0]] = (To)x[o.at[1]];
}

__global__ void unary(float *y, const float *x, Function f, int count)
{
    THREAD_INDEX(i, count);
    y[i] = apply(f, x[i]);
}

// Integers never come with BIN_DIV or BIN_POW.
template <class T, class Result> __global__ void binary(Result *y, const T *left, const T *right, Walk walk, int kind)
{
    THREAD_INDEX(i, walk.count);
    const Offsets<3> o(walk, i);
    const T a = left[o.at[1]], b = right[o.at[2]];
    switch (kind) {
    case BIN_ADD: y[i] = a + b; break;
    case BIN_SUB: y[i] = a - b; break;
    case BIN_MUL: y[i] = a * b; break;
    case BIN_DIV: y[i] = (float)a / (float)b; break;
    case BIN_MAX: y[i] = larger(a, b); break;
    case BIN_MIN: y[i] = smaller(a, b); break;
    case BIN_POW: y[i] = powf(a, b); break;
    case BIN_EQUAL: y[i] = a == b; break;
    case BIN_NOT_EQUAL: y[i] = a != b; break;
    case BIN_LESS: y[i] = a < b; break;
    case BIN_LESS_EQUAL: y[i] = a <= b; break;
    default: __trap();
    }
}

__global__ void multiply_add(float *y, const float *x, const float *factor, const float *addend, Walk walk)
{
    THREAD_INDEX(i, walk.count);
    const Offsets<4> o(walk, i);
    y[i] = x[o.at[1]] * factor[o.at[2]] + addend[o.at[3]];
}

// y[outer][picks][inner] from x[outer][length][inner]. A bad index gives zeros, and reports its step in *fault.
template <class T>
__global__ void gather(T *y, const T *x, const long long *indices, int *fault, int step, int count, int length,
                       int picks, int inner)
{
    THREAD_INDEX(i, count);
    const long long index = indices[i / inner % picks];
    const bool valid = 0 <= index && index < length;
    y[i] = valid ? x[(i / inner / picks * length + index) * inner + i % inner] : 0;
    if (!valid && i % inner == 0) *fault = step;
}
