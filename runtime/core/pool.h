/* A pool of threads that runs numbered tasks. Which thread runs a task never affects its result. */
#ifndef TRIVET_POOL_H
#define TRIVET_POOL_H

#include <stdint.h>

typedef struct pool pool;
typedef void pool_task(void *job, int64_t task, int thread);

/* `threads` counts the caller, which is thread 0. Returns NULL if the system refuses. */
pool *pool_open(int threads);
void pool_close(pool *self);

/* Runs tasks 0 to count - 1 and returns when all have finished. Needs count < 2^31. */
void pool_run(pool *self, pool_task *run, void *job, int64_t count);

#endif
