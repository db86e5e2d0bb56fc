#define _POSIX_C_SOURCE 200809L
#include "system.h"

#include <sched.h>
#include <signal.h>
#include <time.h>

enum { STACK_BYTES = 1 << 20 }; /* kernels keep up to 100 kB of tables there; musl's default is too near */

bool system_thread_start(system_thread *thread, void *(*run)(void *), void *argument) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return false;
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = pthread_create(thread, &attributes, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

void system_thread_join(system_thread thread) { pthread_join(thread, NULL); }

bool system_monitor_open(system_monitor *monitor) {
    if (pthread_mutex_init(&monitor->mutex, NULL) != 0) return false;
    if (pthread_cond_init(&monitor->condition, NULL) == 0) return true;
    pthread_mutex_destroy(&monitor->mutex);
    return false;
}

void system_monitor_close(system_monitor *monitor) {
    pthread_cond_destroy(&monitor->condition);
    pthread_mutex_destroy(&monitor->mutex);
}

void system_lock(system_monitor *monitor) { pthread_mutex_lock(&monitor->mutex); }
void system_unlock(system_monitor *monitor) { pthread_mutex_unlock(&monitor->mutex); }
void system_wait(system_monitor *monitor) { pthread_cond_wait(&monitor->condition, &monitor->mutex); }
void system_wake_all(system_monitor *monitor) { pthread_cond_broadcast(&monitor->condition); }
void system_yield(void) { sched_yield(); }

double system_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

#if defined(__x86_64__)
#include <xmmintrin.h>

void system_pause(void) { _mm_pause(); }
void system_restore_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }

uint64_t system_enter_float_mode(void) {
    enum { MASK_EXCEPTIONS = 0x1f80, FLUSH_TO_ZERO = 0x8000, DENORMALS_ARE_ZERO = 0x40 };
    uint64_t before = _mm_getcsr();
    _mm_setcsr(MASK_EXCEPTIONS | FLUSH_TO_ZERO | DENORMALS_ARE_ZERO);
    return before;
}

bool system_has_avx2(void) { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"); }

bool system_has_avx512(void) {
    return system_has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq");
}

#elif defined(__aarch64__)

void system_pause(void) { __asm__ volatile("yield"); }
void system_restore_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }

uint64_t system_enter_float_mode(void) {
    enum { FLUSH_TO_ZERO = 1 << 24 };
    uint64_t before;
    __asm__ volatile("mrs %0, fpcr" : "=r"(before));
    system_restore_float_mode(FLUSH_TO_ZERO);
    return before;
}

#else
#error "Trivet runs on x86-64 and 64-bit Arm processors"
#endif
