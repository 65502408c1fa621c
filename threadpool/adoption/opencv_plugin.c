/* OpenCV's parallel back end, as a plugin of ABI 0. OpenCV loads this extension's own file, and finds the last function.
 *
 * The back end is a C++ object with virtual methods. It is laid out here by hand, as the Itanium ABI has it on every
 * Linux, so that the build needs no C++ compiler and no header of OpenCV's. */
#include "bridges.h"

#define PATIENCE (250 * MILLISECOND) /* a bound only: the caller may hold a lock that a permit's holder waits for */

typedef void (*StripesFn)(int start, int stop, void *data);

typedef struct {
    StripesFn fn;
    void *data;
    size_t grain;
    bool limited;
} Loop;

static atomic_int requested_threads; /* by cv2.setNumThreads; relaxed, as it orders nothing */
static atomic_bool taken;
static _Thread_local int thread_number;

static int get_threads(void *self)
{
    int lanes = bridge_pool->num_lanes(), requested = PEEK(&requested_threads);
    return requested > 0 && requested < lanes ? requested : lanes;
}

static int set_threads(void *self, int threads)
{
    int before = get_threads(self);
    POKE(&requested_threads, threads > 0 ? threads : 1);
    return before;
}

static void run_stripes(void *arg, int lane, size_t start, size_t stop)
{
    Loop *loop = arg;
    thread_number = loop->limited ? (int)(start / loop->grain) : lane;
    loop->fn(start, stop, loop->data); /* OpenCV catches what its loop throws, and throws it again in the caller */
    thread_number = 0;
}

static void parallel_for(void *self, int stripes, StripesFn fn, void *data)
{
    int threads = get_threads(self);
    bool limited = threads < bridge_pool->num_lanes(); /* then there are only as many chunks as threads */
    Loop loop = {fn, data, limited ? ((size_t)stripes + threads - 1) / threads : 1, limited};
    hooks_in(bridge_pool)->team_enter(1, patience_unless_gil(PATIENCE));
    bridge_pool->parallel_for(stripes, loop.grain, run_stripes, &loop);
    hooks_in(bridge_pool)->team_leave(1);
}

static int get_thread_number(void *self) { return thread_number; }
static const char *get_name(void *self) { return "oarlock"; }
static void destroy(void *self) {}

static const struct {
    ptrdiff_t offset_to_top;
    const void *type_info;
    struct Methods {
        void (*destroy)(void *), (*destroy_and_free)(void *);
        void (*parallel_for)(void *, int, StripesFn, void *);
        int (*get_thread_number)(void *), (*get_threads)(void *), (*set_threads)(void *, int);
        const char *(*get_name)(void *);
    } methods;
} virtual_table = {0, NULL, {destroy, destroy, parallel_for, get_thread_number, get_threads, set_threads, get_name}};

static const struct Methods *back_end = &virtual_table.methods; /* the object: it has no other field */

static int get_back_end(void **object)
{
    POKE(&taken, true);
    *object = &back_end;
    return 0;
}

static struct {
    size_t size;
    unsigned abi, api, major, minor, patch;
    const char *status, *description;
    int (*get_back_end)(void **object);
} plugin = {.size = sizeof plugin, .status = "", .description = "oarlock", .get_back_end = get_back_end};

void opencv_expect(unsigned major) { plugin.major = major; }
bool opencv_has_taken_plugin(void) { return PEEK(&taken); }

__attribute__((visibility("default"))) const void *opencv_core_parallel_plugin_init_v0(int abi, int api, void *reserved)
{
    return abi == 0 && api == 0 && plugin.major ? &plugin : NULL;
}
