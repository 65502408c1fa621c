/* Finds the kept boxes that a new one may overlap, without reading the rest.
 *
 * The boxes are one growing list, whose order changes no answer. Once it is long, it is cut into runs whose lengths are
 * powers of 4, as the digits of its length are, and a short tail. A run is ordered as a k-d tree over all four edges,
 * which parts boxes by size as well as by position, and has a tree of bounds. The bounds only rule boxes out, so they need
 * no grid, scale or finite coordinates. */
#ifndef OARLOCK_BOX_INDEX_H
#define OARLOCK_BOX_INDEX_H

#include <math.h>

#include "detection.h"

enum {
    LEAF_BOXES = 16,
    SHORTEST_RUN = 256,
    FIRST_RUN = 4096, /* a shorter list is quicker to read whole */
    BOXES_PER_BOUNDS = 32, /* a run's tree has a node for every 48 boxes */
};

/* Of four groups of boxes. `least_area` is negative where a box is inverted, endless or has a NaN. */
typedef struct { float left[4], top[4], right[4], bottom[4], widest[4], tallest[4], least_area[4]; } FourBounds;

typedef struct {
    FourBoxes *boxes;
    FourBounds *bounds;
    size_t count;
} BoxIndex;

enum { LEFT, TOP, RIGHT, BOTTOM, AREA, WORST, BOX_FIELDS };

static inline float *box_field(FourBoxes *boxes, size_t box, int field)
{
    return (float *)(boxes + box / 4) + 4 * field + box % 4;
}

/* No comparison with a NaN puts two boxes apart, so such an edge is endlessly far out. */
static inline float box_edge(FourBoxes *boxes, size_t box, int side)
{
    const float edge = *box_field(boxes, box, side);
    return edge == edge ? edge : side < RIGHT ? -INFINITY : INFINITY;
}

static inline float lesser(float a, float b) { return a < b ? a : b; }
static inline float greater(float a, float b) { return a > b ? a : b; }
static inline quad quad_lesser(quad a, quad b) { return quad_select(a < b, a, b); }
static inline quad quad_greater(quad a, quad b) { return quad_select(a > b, a, b); }

/* By the middle half of a sample, so that stray edges don't decide. */
static int most_spread_side(FourBoxes *boxes, size_t count)
{
    int chosen = LEFT;
    float most = 0;
    for (int side = LEFT; side <= BOTTOM; side++) {
        float sample[16];
        for (size_t i = 0, at; i < 16; i++) {
            const float edge = box_edge(boxes, i * (count / 16) + i * 7 % (count / 16), side);
            for (at = i; at && sample[at - 1] > edge; at--) sample[at] = sample[at - 1];
            sample[at] = edge;
        }
        if (sample[12] - sample[3] > most) chosen = side, most = sample[12] - sample[3];
    }
    return chosen;
}

/* Quickselect. It may give up on an unlucky order, which only leaves the bounds looser. */
static void halve_boxes(FourBoxes *boxes, size_t count)
{
    const int side = most_spread_side(boxes, count);
    const ptrdiff_t middle = count / 2;
    ptrdiff_t low = 0, high = count - 1;
    uint64_t random = count;
    for (int round = 0; low < high && round < 64; round++) {
        random = random * 6364136223846793005u + 1;
        const float pivot = box_edge(boxes, low + ((random >> 32) * (high - low + 1) >> 32), side);
        ptrdiff_t i = low, j = high;
        while (i <= j) {
            while (box_edge(boxes, i, side) < pivot) i++;
            while (box_edge(boxes, j, side) > pivot) j--;
            if (i > j) break;
            for (int field = 0; field < BOX_FIELDS; field++) {
                float *a = box_field(boxes, i, field), *b = box_field(boxes, j, field), held = *a;
                *a = *b, *b = held;
            }
            i++, j--;
        }
        if (j < middle) low = i;
        if (middle < i) high = j;
    }
}

static void bound_group(FourBoxes *boxes, size_t count, float extra, FourBounds *bounds, int child)
{
    float left = INFINITY, top = INFINITY, right = -INFINITY, bottom = -INFINITY;
    float widest = 0, tallest = 0, least_area = INFINITY;
    for (size_t box = 0; box < count; box++) {
        const float width = *box_field(boxes, box, RIGHT) - *box_field(boxes, box, LEFT);
        const float height = *box_field(boxes, box, BOTTOM) - *box_field(boxes, box, TOP);
        const float area = *box_field(boxes, box, AREA);
        left = lesser(left, box_edge(boxes, box, LEFT)), right = greater(right, box_edge(boxes, box, RIGHT));
        top = lesser(top, box_edge(boxes, box, TOP)), bottom = greater(bottom, box_edge(boxes, box, BOTTOM));
        widest = greater(width + extra, widest), tallest = greater(height + extra, tallest);
        least_area = lesser(least_area, width >= 0 && height >= 0 && area < INFINITY ? area : -1);
        if (*box_field(boxes, box, WORST) > 1) left = top = -INFINITY, right = bottom = INFINITY; /* see FourBoxes */
    }
    bounds->left[child] = left, bounds->top[child] = top, bounds->right[child] = right, bounds->bottom[child] = bottom;
    bounds->widest[child] = widest, bounds->tallest[child] = tallest, bounds->least_area[child] = least_area;
}

/* The children of node n are 4n + 1 to 4n + 4. */
static void build_run(FourBoxes *boxes, size_t count, float extra, FourBounds *tree, size_t node)
{
    const size_t quarter = count / 4;
    halve_boxes(boxes, count);
    halve_boxes(boxes, count / 2);
    halve_boxes(boxes + count / 8, count / 2);
    for (int child = 0; child < 4; child++) {
        FourBoxes *group = boxes + child * quarter / 4;
        bound_group(group, quarter, extra, tree + node, child);
        if (quarter > LEAF_BOXES) build_run(group, quarter, extra, tree, 4 * node + 1 + child);
    }
}

/* Of the run that ends at a multiple of SHORTEST_RUN. */
static inline size_t run_length(size_t end) { return (size_t)1 << (__builtin_ctzll(end) & ~1); }

static inline size_t boxes_in_runs(size_t count) { return count < FIRST_RUN ? 0 : count - count % SHORTEST_RUN; }

static inline void add_box(BoxIndex *index, const Box *box, float worst, float extra)
{
    FourBoxes *four = index->boxes + index->count / 4;
    /* The copies keep the unused entries from looking near to other boxes. */
    for (size_t i = index->count % 4; i < 4; i++) {
        four->left[i] = box->left, four->top[i] = box->top, four->right[i] = box->right, four->bottom[i] = box->bottom;
        four->area[i] = box->area, four->worst[i] = worst;
    }
    index->count++;
    if (index->count == boxes_in_runs(index->count)) {
        const size_t length = run_length(index->count), start = index->count - length;
        build_run(index->boxes + start / 4, length, extra, index->bounds + start / BOXES_PER_BOUNDS, 0);
    }
}

typedef struct Search Search;
struct Search {
    const Box *box;
    float extra;
    float harmless; /* an overlap up to this is of no interest; with 0, even a touch is */
    int (*visit)(Search *, const FourBoxes *, size_t count); /* true ends the search */
    void *findings;
};

static inline quad_mask groups_to_visit(const Search *search, const FourBounds *bounds)
{
    const Box *box = search->box;
    const quad left = QUAD(bounds->left), top = QUAD(bounds->top);
    const quad right = QUAD(bounds->right), bottom = QUAD(bounds->bottom), least_area = QUAD(bounds->least_area);
    const quad_mask near = ~((left > box->right) | (right < box->left) | (top > box->bottom) | (bottom < box->top));
    if (!any_set(near) || !(box->area > 0)) return near;
    const quad width = quad_lesser(right, quad_splat(box->right)) - quad_greater(left, quad_splat(box->left));
    const quad height = quad_lesser(bottom, quad_splat(box->bottom)) - quad_greater(top, quad_splat(box->top));
    const quad most_shared = quad_lesser(width + search->extra, QUAD(bounds->widest))
        * quad_lesser(height + search->extra, QUAD(bounds->tallest));
    /* A union is no less than either box, but for rounding, and no overlap of plain boxes is above 1. */
    const quad least_union = quad_greater(least_area, quad_splat(box->area));
    const float share = search->harmless < 1 ? search->harmless * 0.999f : INFINITY;
    return near & ~((least_area >= 0) & (most_shared < least_union * share));
}

static int search_run(Search *search, const FourBoxes *boxes, size_t count, const FourBounds *tree, size_t node)
{
    const quad_mask wanted = groups_to_visit(search, tree + node);
    const size_t quarter = count / 4;
    for (int child = 0; child < 4; child++) {
        if (!wanted[child]) continue;
        const FourBoxes *group = boxes + child * quarter / 4;
        if (quarter > LEAF_BOXES ? search_run(search, group, quarter, tree, 4 * node + 1 + child)
                                 : search->visit(search, group, quarter))
            return 1;
    }
    return 0;
}

/* Whether a visit ended it. The tail is left to the caller, which can inline its reading. */
static int search_runs(const BoxIndex *index, Search search)
{
    for (size_t end = boxes_in_runs(index->count), start; end; end = start) {
        start = end - run_length(end);
        const FourBounds *tree = index->bounds + start / BOXES_PER_BOUNDS;
        if (search_run(&search, index->boxes + start / 4, end - start, tree, 0)) return 1;
    }
    return 0;
}

static int visit_rivals(Search *search, const FourBoxes *boxes, size_t count)
{
    return collides(search->box, boxes, count, search->extra, search->harmless);
}

/* As collides, with all of its boxes. */
static inline int collides_with_any(const BoxIndex *index, const Box *box, float extra, float threshold)
{
    const size_t tail = threshold >= 0 ? boxes_in_runs(index->count) : 0;
    return collides(box, index->boxes + tail / 4, index->count - tail, extra, threshold)
        || (tail && search_runs(index, (Search){box, extra, threshold, visit_rivals, NULL}));
}

#endif
