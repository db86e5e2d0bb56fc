/* Replays the plans that tests/record_plans.py wrote, on every instruction set, and checks their outputs.
 * Each buffer is its own allocation, filled with NaN, so sanitizers see stray accesses and races.
 */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <string.h>

#include "../core/plan.h"
#include "check.h"

enum { THREADS = 3 };
static const float TOLERANCE = 2e-5f; /* of the largest expected magnitude, as in the Python tests */

typedef struct {
    int64_t bytes;
    void *data;
} block;

typedef struct {
    int64_t bytes, is_given;
} slot_entry;

typedef struct {
    int64_t slot, offset, is_float;
} output_entry;

/* `data` is NULL at the end of the file, and otherwise ends in a zero byte. */
static block read_block(FILE *file) {
    block next = {0, NULL};
    if (fread(&next.bytes, sizeof next.bytes, 1, file) != 1) return next;
    CHECK(next.data = calloc((size_t)next.bytes + 1, 1));
    CHECK(fread(next.data, 1, (size_t)next.bytes, file) == (size_t)next.bytes);
    return next;
}

static void *poisoned(int64_t bytes) {
    static void *memory; /* on the stack, GCC 12 takes the result for a dangling pointer */
    CHECK(posix_memalign(&memory, 64, (size_t)bytes + TRIVET_SLACK_BYTES) == 0);
    return memset(memory, 0xff, (size_t)bytes + TRIVET_SLACK_BYTES);
}

static int slack_is_untouched(const unsigned char *slack) {
    for (int at = 0; at < TRIVET_SLACK_BYTES; at++)
        if (slack[at] != 0xff) return 0;
    return 1;
}

static int floats_agree(const float *actual, const float *expected, int64_t count) {
    float scale = 1;
    for (int64_t at = 0; at < count; at++)
        if (isfinite(expected[at])) scale = fmaxf(scale, fabsf(expected[at]));
    for (int64_t at = 0; at < count; at++) {
        const int same = actual[at] == expected[at] || (isnan(actual[at]) && isnan(expected[at]));
        if (!same && !(fabsf(actual[at] - expected[at]) <= TOLERANCE * scale)) return 0;
    }
    return 1;
}

/* Runs the case that follows its name in the file. */
static void replay(FILE *file, trivet_machine *machine) {
    const block words = read_block(file), table = read_block(file);
    trivet_plan *plan;
    CHECK(trivet_plan_open(words.data, (size_t)words.bytes / sizeof(int64_t), &plan) == TRIVET_OK);
    const slot_entry *entries = table.data;
    const size_t count = (size_t)table.bytes / sizeof *entries;
    void **slots = calloc(count + 1, sizeof *slots);
    slots[0] = poisoned(THREADS * plan->header.scratch_bytes);
    for (size_t each = 0; each < count; each++) {
        slots[each + 1] = poisoned(entries[each].bytes);
        if (!entries[each].is_given) continue;
        const block given = read_block(file);
        memcpy(slots[each + 1], given.data, (size_t)given.bytes);
        free(given.data);
    }

    trivet_fault fault;
    CHECK(trivet_run(machine, plan, slots, &fault, NULL) == TRIVET_OK);

    const block outputs = read_block(file);
    const output_entry *output = outputs.data;
    for (size_t each = 0; each < (size_t)outputs.bytes / sizeof *output; each++) {
        const block expected = read_block(file);
        const float *actual = (const float *)slots[output[each].slot] + output[each].offset;
        CHECK(output[each].is_float ? floats_agree(actual, expected.data, expected.bytes / 4)
                                    : memcmp(actual, expected.data, (size_t)expected.bytes) == 0);
        free(expected.data);
    }
    for (size_t each = 0; each < count; each++)
        CHECK(slack_is_untouched((unsigned char *)slots[each + 1] + entries[each].bytes));
    for (size_t each = 0; each <= count; each++) free(slots[each]);
    free(slots), free(outputs.data), free(table.data), free(words.data);
    trivet_plan_close(plan);
}

int main(int argument_count, char **arguments) {
    CHECK(argument_count == 2);
    const char *set;
    for (int index = 0; (set = trivet_instruction_set(index)); index++) {
        trivet_machine *machine;
        CHECK(trivet_machine_open(set, THREADS, &machine) == TRIVET_OK);
        FILE *file = fopen(arguments[1], "rb");
        CHECK(file);
        int cases = 0;
        for (block name; (name = read_block(file)).data; free(name.data), cases++) {
            fprintf(stderr, "%s: %s\n", set, (const char *)name.data);
            replay(file, machine);
        }
        CHECK(cases > 0);
        fclose(file);
        trivet_machine_close(machine);
    }
    return 0;
}
