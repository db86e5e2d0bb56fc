/* The loader's refusals, and the two ways in which a run stops early. */
#include <math.h>
#include <string.h>

#include "../core/plan.h"
#include "../kernels/arguments.h"
#include "check.h"

#define SLOT(number) ((int64_t)(number) << ADDRESS_OFFSET_BITS)

static const int64_t CHECKS[] = {
    PLAN_MAGIC, PLAN_VERSION, 2,    0, KERNEL_check_finite, 1, 1, SLOT(1), KERNEL_check_range, 1, 4, SLOT(2),
    3,          10,           -100,
};
enum { WORDS = sizeof CHECKS / sizeof *CHECKS };

static void test_damaged_plans_are_refused(void) {
    trivet_plan *plan;
    for (size_t count = 0; count < WORDS; count++)
        CHECK(trivet_plan_open(CHECKS, count, &plan) == TRIVET_BAD_PLAN);
    const int framing[] = {0, 1, 2, 3, 4, 5, 6, 8, 9, 10};
    const int64_t wrong[] = {-1, INT64_MAX, INT64_MIN};
    for (size_t word = 0; word < sizeof framing / sizeof *framing; word++) {
        for (size_t value = 0; value < sizeof wrong / sizeof *wrong; value++) {
            int64_t damaged[WORDS];
            memcpy(damaged, CHECKS, sizeof damaged);
            damaged[framing[word]] = wrong[value];
            CHECK(trivet_plan_open(damaged, WORDS, &plan) == TRIVET_BAD_PLAN && !plan);
        }
    }
}

static void test_checks_stop_a_run(void) {
    trivet_machine *machine;
    trivet_plan *plan;
    CHECK(trivet_machine_open("none such", 1, &machine) == TRIVET_BAD_ARGUMENT);
    CHECK(trivet_machine_open(trivet_instruction_set(0), 0, &machine) == TRIVET_BAD_ARGUMENT);
    CHECK(trivet_machine_open(trivet_instruction_set(0), 2, &machine) == TRIVET_OK);
    CHECK(trivet_plan_open(CHECKS, WORDS, &plan) == TRIVET_OK);
    float scratch, loss = 1;
    int32_t labels[] = {9, -100, 0};
    void *slots[] = {&scratch, &loss, labels};
    trivet_fault fault;
    CHECK(trivet_run(machine, plan, slots, &fault, NULL) == TRIVET_OK);
    labels[2] = 10;
    CHECK(trivet_run(machine, plan, slots, &fault, NULL) == TRIVET_OUT_OF_RANGE);
    CHECK(fault.call == 1 && fault.element == 2 && fault.value == 10);
    loss = NAN;
    CHECK(trivet_run(machine, plan, slots, &fault, NULL) == TRIVET_NOT_FINITE);

    volatile float tiny = 1e-38f;
    CHECK(tiny / 4 > 0); /* the caller's denormals work again */
    trivet_plan_close(plan);
    trivet_machine_close(machine);
}

int main(void) {
    test_damaged_plans_are_refused();
    test_checks_stop_a_run();
    return 0;
}
