/* Trivet's runtime: runs plans, which are flat lists of kernel calls made by the Python planner.
 *
 * Nothing here prints or exits, and nothing allocates after an object is opened. Objects are independent:
 * different threads may use different ones at once, but one object serves one thread at a time.
 */
#ifndef TRIVET_H
#define TRIVET_H

#include <stddef.h>
#include <stdint.h>

#define TRIVET_API __attribute__((visibility("default")))

/* Every slot must be followed by this many readable bytes: kernels load whole vectors. */
#define TRIVET_SLACK_BYTES 64

typedef enum {
    TRIVET_OK = 0,
    TRIVET_NOT_FINITE = 1,   /* the plan's guard was NaN or infinite; outputs are valid, no update was made */
    TRIVET_OUT_OF_RANGE = 2, /* a label or index was out of range; no update was made */
    TRIVET_BAD_PLAN = 3,
    TRIVET_BAD_ARGUMENT = 4,
    TRIVET_NO_RESOURCES = 5,
} trivet_status;

TRIVET_API const char *trivet_status_message(trivet_status status);

/* The instruction sets that this processor can run, fastest first; NULL past the last. */
TRIVET_API const char *trivet_instruction_set(int index);

/* A machine is one instruction set's kernels and a pool of threads, the caller's included. */
typedef struct trivet_machine trivet_machine;
TRIVET_API trivet_status trivet_machine_open(const char *instruction_set, int threads,
                                             trivet_machine **machine);
TRIVET_API void trivet_machine_close(trivet_machine *machine);

/* Checks a plan's framing and copies it. Offsets inside calls are trusted: plans come from the planner. */
typedef struct trivet_plan trivet_plan;
TRIVET_API trivet_status trivet_plan_open(const int64_t *words, size_t count, trivet_plan **plan);
TRIVET_API void trivet_plan_close(trivet_plan *plan);

/* After TRIVET_OUT_OF_RANGE: which call found which value, and at which element. */
typedef struct {
    int64_t call, element, value;
} trivet_fault;

/* Runs every call in order. The results do not depend on the number of threads.
 *
 * slots    the plan's blocks of memory, each 64-byte aligned. Slot 0 is scratch space, of the plan's
 *          scratch size times the machine's threads.
 * seconds  NULL, or one entry per call, to receive its duration.
 */
TRIVET_API trivet_status trivet_run(trivet_machine *machine, const trivet_plan *plan, void *const *slots,
                                    trivet_fault *fault, double *seconds);

/* Measures the GFLOP/s of multiply-adds on registers, over all threads: the bound on any kernel. */
TRIVET_API double trivet_peak_gflops(trivet_machine *machine);

/* Pictures for the data pipeline: [count][channels][height][width], densely packed.
 *
 * The functions below overwrite `result`, which has the same order and must not overlap the pictures. They
 * trust their arguments, need no slack, may run on any threads at once, and give the same bits everywhere.
 */
typedef struct {
    const void *pixels;
    int64_t count, channels, height, width, pixel_size; /* pixel_size in bytes */
} trivet_pictures;

/* Cuts a window of height x width, at least 1 x 1, out of each picture.
 *
 * corners  [count][2]: each window's top and left in its picture. It may lie partly or wholly outside.
 * fill     one pixel, which stands for everything outside
 */
TRIVET_API void trivet_pictures_cut(const trivet_pictures *pictures, const int64_t *corners, const void *fill,
                                    int64_t height, int64_t width, void *result);

/* Swaps left and right in picture n where chosen[n] is not 0, and copies the others. */
TRIVET_API void trivet_pictures_mirror(const trivet_pictures *pictures, const uint8_t *chosen, void *result);

/* result = (pixel - mean) * factor + shift, rounded after each operation. Pixels are uint8_t or float.
 *
 * terms  [channels][3]: mean, factor, shift
 */
TRIVET_API void trivet_pictures_scale(const trivet_pictures *pictures, const float *terms, float *result);

#endif
