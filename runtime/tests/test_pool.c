/* Every task runs once, on a thread of its own number, and its writes are seen after the job. */
#define _POSIX_C_SOURCE 200809L
#include <time.h>

#include "../core/pool.h"
#include "../core/system.h"
#include "check.h"

enum { MOST_TASKS = 100, MOST_THREADS = 8, JOBS = 2000 };

/* Plain integers, so that ThreadSanitizer reports any missing ordering. */
typedef struct {
    int runs[MOST_TASKS], by_thread[MOST_THREADS];
} tally;

static void count(void *job, int64_t task, int thread) {
    tally *counts = job;
    counts->runs[task]++;
    counts->by_thread[thread]++;
    if (task % 7 == 0) system_yield();
}

static void *exercise(void *argument) {
    const int threads = *(const int *)argument;
    pool *workers = pool_open(threads);
    CHECK(workers);
    for (int job = 0; job < JOBS; job++) {
        const int tasks = job * 37 % MOST_TASKS;
        tally counts = {{0}, {0}};
        pool_run(workers, count, &counts, tasks);
        int total = 0;
        for (int thread = 0; thread < threads; thread++) total += counts.by_thread[thread];
        CHECK(total == tasks);
        for (int task = 0; task < MOST_TASKS; task++) CHECK(counts.runs[task] == (task < tasks));
        if (job % 100 == 0) nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL); /* workers fall asleep */
    }
    pool_close(workers);
    return NULL;
}

int main(void) {
    int threads[] = {1, 2, 3, MOST_THREADS};
    system_thread users[4];
    for (int user = 0; user < 4; user++) CHECK(system_thread_start(&users[user], exercise, &threads[user]));
    for (int user = 0; user < 4; user++) system_thread_join(users[user]);
    for (int round = 0; round < 50; round++) pool_close(pool_open(3)); /* closing races with starting */
    return 0;
}
