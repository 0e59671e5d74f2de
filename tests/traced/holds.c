// Preloaded into a PostgreSQL server, this counts the instructions that one backend executes while it holds each LWLock
// (x86-64 Linux). Signal 40 starts single-stepping the backend that gets it, and a second one ends that and writes
// $PG_TRACE_OUT. An instruction counts for the lock that was taken last. $PG_TRACE_HELD gives the distances from
// GetLWLockIdentifier to PostgreSQL's private num_held_lwlocks and held_lwlocks.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

enum { TOGGLE = 40, TRAP_FLAG = 0x100, TRANCHES = 256, LWLOCK_CLASS = 0x01000000 };

// An LWLock starts with its tranche. Mode 0 is exclusive, and mode 1 is shared.
static const struct { const uint16_t *tranche; int mode; } *held;
static const int *held_count;
static int count_before, tranche, mode;
static struct { unsigned long holds, instructions; } sums[TRANCHES][2];
static const char *(*lock_name)(uint32_t, uint16_t);

static void on_step(int sig, siginfo_t *info, void *context) {
    int count = *held_count;
    // A hold is counted at its end, because the count rises before the lock's entry is filled in.
    sums[tranche][mode].holds += count < count_before;
    if (count && held[count - 1].tranche) {
        tranche = *held[count - 1].tranche % TRANCHES, mode = held[count - 1].mode;
        sums[tranche][mode].instructions++;
    }
    count_before = count;
}

static void handle(int sig, void (*handler)(int, siginfo_t *, void *)) {
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigfillset(&action.sa_mask);
    sigaction(sig, &action, NULL);
}

static void begin(void) {
    long to_count, to_held;
    sscanf(getenv("PG_TRACE_HELD"), "%ld %ld", &to_count, &to_held);
    lock_name = dlsym(RTLD_DEFAULT, "GetLWLockIdentifier");
    held_count = (void *)((intptr_t)lock_name + to_count);
    held = (void *)((intptr_t)lock_name + to_held);
    handle(SIGTRAP, on_step);
}

static void finish(void) {
    FILE *out = fopen(getenv("PG_TRACE_OUT"), "w");
    for (int tranche = 0; tranche < TRANCHES; tranche++)
        for (int mode = 0; mode < 2; mode++)
            if (sums[tranche][mode].holds)
                fprintf(out, "%lu %lu %s %s\n", sums[tranche][mode].holds, sums[tranche][mode].instructions,
                        lock_name(LWLOCK_CLASS, tranche), mode ? "shared" : "exclusive");
    fclose(out);
}

// The backend is idle when the signal comes, so the handler may use stdio.
static void on_toggle(int sig, siginfo_t *info, void *context) {
    held ? finish() : begin();
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] ^= TRAP_FLAG;
}

__attribute__((constructor)) static void install(void) { handle(TOGGLE, on_toggle); }
