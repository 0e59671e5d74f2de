/*
 * What the embedded peers share: their arguments, their rows and their timing.
 *
 *   PEER select|insert|tpcb DIR SCALE THREADS SECONDS
 *
 * select  one read transaction per uniform random lookup; reads abalance
 * insert  appends to an empty table, 1000 rows per transaction (SCALE unused)
 * tpcb    3 updates, 1 select and 1 insert per transaction
 *
 * Each prints "tps = N", transactions per second.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { ACCOUNTS_PER_BRANCH = 100000, TELLERS_PER_BRANCH = 10, BATCH_ROWS = 1000 };

typedef struct { int32_t bid, balance; char filler[84]; } Row;
typedef struct { int32_t tid, bid, aid, delta; int64_t mtime; } History;
typedef struct { _Alignas(128) pthread_t thread; uint64_t rng, done; int64_t sum; } Worker;
typedef void *(*Run)(void *worker);

static uint32_t scale;
static int threads;
static double seconds;
static pthread_rwlock_t start_gate = PTHREAD_RWLOCK_INITIALIZER;
static atomic_bool stop;

/* Each peer defines these. */
static void check(int rc, const char *what);
static void *run_select(void *worker), *run_insert(void *worker), *run_tpcb(void *worker);
#define CHECK(call) check((call), #call)

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

/* Uniform in 1..n (xorshift64). */
static uint32_t random_id(Worker *w, uint32_t n)
{
    w->rng ^= w->rng << 13;
    w->rng ^= w->rng >> 7;
    w->rng ^= w->rng << 17;
    return (uint32_t)(((w->rng >> 32) * n) >> 32) + 1;
}

static History draw_transfer(Worker *w)
{
    History h = {.mtime = time(NULL)};
    h.aid = (int32_t)random_id(w, scale * ACCOUNTS_PER_BRANCH);
    h.tid = (int32_t)random_id(w, scale * TELLERS_PER_BRANCH);
    h.bid = (int32_t)random_id(w, scale);
    h.delta = (int32_t)random_id(w, 10001) - 5001;
    return h;
}

static void wait_for_start(void)
{
    pthread_rwlock_rdlock(&start_gate);
    pthread_rwlock_unlock(&start_gate);
}

static int running(void)
{
    return !atomic_load_explicit(&stop, memory_order_relaxed);
}

static double measure(Run run)
{
    Worker *workers = aligned_alloc(_Alignof(Worker), threads * sizeof *workers);
    uint64_t done = 0;
    check(workers ? 0 : ENOMEM, "aligned_alloc");
    pthread_rwlock_wrlock(&start_gate);
    for (int i = 0; i < threads; i++) {
        workers[i] = (Worker){.rng = (i + 1) * 0x9E3779B97F4A7C15u};
        CHECK(pthread_create(&workers[i].thread, NULL, run, &workers[i]));
    }
    double start = now();
    pthread_rwlock_unlock(&start_gate);
    nanosleep(&(struct timespec){(time_t)seconds, (seconds - (time_t)seconds) * 1e9}, NULL);
    stop = 1;
    for (int i = 0; i < threads; i++) {
        pthread_join(workers[i].thread, NULL);
        done += workers[i].done;
    }
    double rate = done / (now() - start);
    free(workers);
    return rate;
}

static Run read_arguments(int argc, char **argv)
{
    const char *mode = argc == 6 ? argv[1] : "";
    Run run = !strcmp(mode, "select") ? run_select
            : !strcmp(mode, "insert") ? run_insert
            : !strcmp(mode, "tpcb")   ? run_tpcb : NULL;
    threads = run ? atoi(argv[4]) : 0;
    seconds = run ? atof(argv[5]) : 0;
    scale = run ? atoi(argv[3]) : 0;
    if (scale < 1 || scale > 5000 || threads < 1 || !(seconds > 0)) {
        fprintf(stderr, "usage: %s select|insert|tpcb DIR SCALE THREADS SECONDS\n", argv[0]);
        exit(2);
    }
    check(mkdir(argv[2], 0755) && errno != EEXIST ? errno : 0, argv[2]);
    return run;
}
