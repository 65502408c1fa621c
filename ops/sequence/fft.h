/* The fast Fourier transform of any length, on several signals at once: one in each element of a vector.
 *
 * A length with only small prime factors takes one Stockham pass for each, which needs no reordering. Any other is
 * turned into a convolution of such a length (Bluestein's method). All of it is in doubles, so that a faint frequency
 * beside a loud one keeps a float's precision. No signal's result depends on the others in its vector. */
#ifndef OARLOCK_FFT_H
#define OARLOCK_FFT_H

#include <math.h>
#include <stddef.h>

enum {
    FFT_SIGNALS = 2, /* the doubles in a vector that every CPU has */
    LARGEST_RADIX = 13,
    FINE_ROOTS = 32,
};

typedef double Doubles __attribute__((vector_size(FFT_SIGNALS * sizeof(double))));
typedef struct { Doubles re, im; } Points; /* the same point of each signal */
typedef struct { double re, im; } Factor;

typedef struct {
    size_t length;
    size_t padded; /* the length of the passes: `length`, or that of the convolution */
    Factor *roots; /* of unity, `padded` of them, clockwise */
    Factor *chirp, *filter; /* for the convolution: exp(-i pi k^2 / length), and the spectrum of its conjugate */
} Fft;

static inline Points plus(Points a, Points b) { return (Points){a.re + b.re, a.im + b.im}; }
static inline Points minus(Points a, Points b) { return (Points){a.re - b.re, a.im - b.im}; }
static inline Points times_minus_i(Points a) { return (Points){a.im, -a.re}; }
static inline Points conjugate(Points a) { return (Points){a.re, -a.im}; }
static inline Points times(Points a, Factor w) { return (Points){a.re * w.re - a.im * w.im, a.re * w.im + a.im * w.re}; }

static inline Factor root_of_unity(size_t k, size_t n)
{
    const double angle = -2 * M_PI * k / n;
    return (Factor){cos(angle), sin(angle)};
}

/* The radix of the next pass over n points, or 0 if n has no small factor. */
static inline size_t next_radix(size_t n)
{
    if (n % 4 == 0) return 4;
    for (size_t radix = 2; radix <= LARGEST_RADIX; radix++)
        if (n % radix == 0) return radix;
    return 0;
}

#define EACH(i, start, stop) _Pragma("GCC unroll 5") for (size_t i = start; i < (stop); i++)

/* The transform of `radix` points, which is 2, 4 or odd. Its roots of unity are `apart` in `roots`. */
static inline __attribute__((always_inline)) void butterfly(size_t radix, const Factor *roots, size_t apart,
                                                            const Points *x, Points *y)
{
    if (radix == 2) {
        y[0] = plus(x[0], x[1]), y[1] = minus(x[0], x[1]);
    } else if (radix == 4) {
        const Points even_sum = plus(x[0], x[2]), even_gap = minus(x[0], x[2]);
        const Points odd_sum = plus(x[1], x[3]), odd_gap = times_minus_i(minus(x[1], x[3]));
        y[0] = plus(even_sum, odd_sum), y[1] = plus(even_gap, odd_gap);
        y[2] = minus(even_sum, odd_sum), y[3] = minus(even_gap, odd_gap);
    } else { /* points j and radix - j meet conjugate roots, and so share their products */
        y[0] = x[0];
        EACH(k, 1, radix / 2 + 1) {
            Points cosines = x[0], sines = {{0}, {0}};
            EACH(j, 1, radix / 2 + 1) {
                const Factor w = roots[j * k % radix * apart];
                const Points sum = plus(x[j], x[radix - j]), gap = minus(x[j], x[radix - j]);
                cosines = plus(cosines, (Points){sum.re * w.re, sum.im * w.re});
                sines = plus(sines, (Points){gap.re * w.im, gap.im * w.im});
            }
            y[0] = plus(y[0], plus(x[k], x[radix - k]));
            y[k] = minus(cosines, times_minus_i(sines)), y[radix - k] = plus(cosines, times_minus_i(sines));
        }
    }
}

/* Splits `count` interleaved transforms into `radix` times as many, of `rest` points each. */
static inline __attribute__((always_inline)) void fft_pass(size_t radix, size_t count, size_t rest, const Factor *roots,
                                                           const Points *restrict from, Points *restrict to)
{
    for (size_t point = 0; point < rest; point++)
        for (size_t which = 0; which < count; which++) {
            Points x[LARGEST_RADIX], y[LARGEST_RADIX];
            EACH(j, 0, radix) x[j] = from[(j * rest + point) * count + which];
            butterfly(radix, roots, count * rest, x, y);
            EACH(k, 0, radix)
                to[(point * radix + k) * count + which] = k && point ? times(y[k], roots[k * point * count]) : y[k];
        }
}

#undef EACH

/* Transforms `padded` points, overwriting both buffers. Returns the one that has the result. */
static Points *fft_passes(const Fft *fft, Points *from, Points *to)
{
    for (size_t count = 1, rest = fft->padded; rest > 1;) {
        const size_t radix = next_radix(rest);
        rest /= radix;
        switch (radix) { /* a constant radix keeps a butterfly in registers */
        case 2: fft_pass(2, count, rest, fft->roots, from, to); break;
        case 3: fft_pass(3, count, rest, fft->roots, from, to); break;
        case 4: fft_pass(4, count, rest, fft->roots, from, to); break;
        case 5: fft_pass(5, count, rest, fft->roots, from, to); break;
        default: fft_pass(radix, count, rest, fft->roots, from, to);
        }
        count *= radix;
        Points *const written = to;
        to = from, from = written;
    }
    return from;
}

/* The sizes of a transform of at least one point. Its tables are left to fft_fill_tables. */
static inline Fft fft_plan(size_t length)
{
    size_t rest = length, padded = (size_t)-1;
    while (next_radix(rest)) rest /= next_radix(rest);
    if (rest == 1) return (Fft){.length = length, .padded = length};
    for (size_t odd = 1; odd <= 5; odd += 2) {
        size_t size = odd;
        while (size < 2 * length - 1) size *= 2;
        if (size < padded) padded = size;
    }
    return (Fft){.length = length, .padded = padded};
}

static inline size_t fft_table_bytes(const Fft *fft)
{
    return (fft->padded == fft->length ? fft->length : 2 * fft->padded + fft->length) * sizeof(Factor);
}

static inline size_t fft_work_bytes(const Fft *fft) { return 2 * fft->padded * sizeof(Points); }

static void fft_fill_tables(Fft *fft, void *tables, Points *work)
{
    const size_t length = fft->length, padded = fft->padded;
    Factor *const roots = fft->roots = tables;
    for (size_t k = 0; k < padded; k++) { /* a product is far quicker than a sine, and only one rounding worse */
        const size_t fine = k % FINE_ROOTS;
        if (k == fine || !fine) {
            roots[k] = root_of_unity(k, padded);
        } else {
            const Factor a = roots[k - fine], b = roots[fine];
            roots[k] = (Factor){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
        }
    }
    if (padded == length) return;
    fft->filter = roots + padded, fft->chirp = roots + 2 * padded;
    for (size_t k = 0; k < padded; k++) work[k] = (Points){{0}, {0}};
    for (size_t k = 0; k < length; k++) {
        const Factor w = fft->chirp[k] = root_of_unity(k * k % (2 * length), 2 * length);
        work[k] = work[k ? padded - k : 0] = (Points){{w.re}, {-w.im}};
    }
    const Points *const spectrum = fft_passes(fft, work, work + padded);
    for (size_t k = 0; k < padded; k++) fft->filter[k] = (Factor){spectrum[k].re[0] / padded, spectrum[k].im[0] / padded};
}

/* The forward transform of the first `length` points of `work`. Returns where in `work` it is. */
static Points *fft_forward(const Fft *fft, Points *work)
{
    const size_t length = fft->length, padded = fft->padded;
    if (padded == length) return fft_passes(fft, work, work + padded);
    for (size_t k = 0; k < padded; k++) work[k] = k < length ? times(work[k], fft->chirp[k]) : (Points){{0}, {0}};
    Points *y = fft_passes(fft, work, work + padded);
    /* Between two conjugations, the forward transform is the inverse. */
    for (size_t k = 0; k < padded; k++) work[k] = conjugate(times(y[k], fft->filter[k]));
    y = fft_passes(fft, work, work + padded);
    for (size_t k = 0; k < length; k++) y[k] = times(conjugate(y[k]), fft->chirp[k]);
    return y;
}

#endif
