/* All that the runtime needs from the operating system and the processor. */
#ifndef TRIVET_SYSTEM_H
#define TRIVET_SYSTEM_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

typedef pthread_t system_thread;

/* The thread receives no signals, so they reach the host program's own threads. */
bool system_thread_start(system_thread *thread, void *(*run)(void *), void *argument);
void system_thread_join(system_thread thread);

/* A lock with a condition to sleep on. */
typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t condition;
} system_monitor;

bool system_monitor_open(system_monitor *monitor);
void system_monitor_close(system_monitor *monitor);
void system_lock(system_monitor *monitor);
void system_unlock(system_monitor *monitor);
void system_wait(system_monitor *monitor);
void system_wake_all(system_monitor *monitor);

void system_yield(void); /* lets another thread have this core */
void system_pause(void); /* one beat of a spin loop */
double system_seconds(void);

/* Makes this thread round to nearest and treat denormals, which are very slow, as zero. Returns the old mode.
 */
uint64_t system_enter_float_mode(void);
void system_restore_float_mode(uint64_t mode);

bool system_has_avx2(void);
bool system_has_avx512(void);

#endif
