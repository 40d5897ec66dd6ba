// The helpers that share a kernel's tasks. They are C's, so they never wait for the GIL.
#include "common.h"
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

enum { IDLE_SECONDS = 10, SPINS = 100000 };

// Each thread starts on tasks that lie together, so that two seldom fault on the same page.
typedef struct {
    _Alignas(64) _Atomic int64_t next;
    int64_t stop;
} Share;

typedef struct {
    Share shares[MOST_THREADS];
    Task *task;
    const void *job;
    int seats, taken;
    _Atomic int helping;
} Work;

static struct Pool {
    pthread_mutex_t lock;
    pthread_cond_t posted, left;
    Work *work; // While one call has the helpers, others run alone.
    int helpers;
} pool;

static void reset_pool(void) {
    pool = (struct Pool){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                         PTHREAD_COND_INITIALIZER, NULL, 0};
}

__attribute__((constructor)) static void set_up(void) {
    reset_pool();
#ifndef _WIN32
    pthread_atfork(NULL, NULL, reset_pool);
#endif
}

// Every thread rounds to nearest and takes denormal numbers as zero, as TensorFlow's do.
#if defined(__x86_64__)
#include <xmmintrin.h>
enum { FLUSHING = 0x9fc0 };

static uint64_t swap_float_mode(uint64_t mode) {
    uint64_t old = _mm_getcsr();
    _mm_setcsr((unsigned)mode);
    return old;
}
#elif defined(__aarch64__)
enum { FLUSHING = 1 << 24 };

static uint64_t swap_float_mode(uint64_t mode) {
    uint64_t old;
    __asm__ volatile("mrs %0, fpcr\n msr fpcr, %1" : "=&r"(old) : "r"(mode) : "memory");
    return old;
}
#else
#error "the kernels are written for x86-64 and 64-bit Arm"
#endif

static void drain(Work *work, int seat) {
    uint64_t mode = swap_float_mode(FLUSHING);
    for (int turn = 0; turn < work->seats; turn++) {
        Share *share = &work->shares[(seat + turn) % work->seats];
        for (int64_t number; (number = share->next++) < share->stop;)
            work->task(work->job, number, seat);
    }
    swap_float_mode(mode);
}

// With the lock held, wait for work that has a free seat. Gives NULL after a long idle time.
static Work *wait_for_work(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += IDLE_SECONDS;
    while (!pool.work || pool.work->taken == pool.work->seats)
        if (pthread_cond_timedwait(&pool.posted, &pool.lock, &deadline))
            return NULL;
    return pool.work;
}

static void *help(void *unused) {
    pthread_mutex_lock(&pool.lock);
    for (Work *work; (work = wait_for_work());) {
        int seat = work->taken++;
        work->helping++;
        pthread_mutex_unlock(&pool.lock);
        drain(work, seat);
        pthread_mutex_lock(&pool.lock);
        work->helping--; // From here on, `work` may be gone.
        pthread_cond_broadcast(&pool.left);
    }
    pool.helpers--;
    pthread_mutex_unlock(&pool.lock);
    return unused;
}

// If the system has no thread to give, the others do its share.
static void start_helpers(int wanted) {
#ifndef _WIN32
    sigset_t all, old; // Signals are for the host's own threads.
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
#endif
    for (pthread_t thread; pool.helpers < wanted && !pthread_create(&thread, NULL, help, NULL);) {
        pthread_detach(thread);
        pool.helpers++;
    }
#ifndef _WIN32
    pthread_sigmask(SIG_SETMASK, &old, NULL);
#endif
}

static bool post(Work *work) {
    pthread_mutex_lock(&pool.lock);
    bool is_free = !pool.work;
    if (is_free) {
        pool.work = work;
        if (pool.helpers < work->seats - 1)
            start_helpers(work->seats - 1);
    }
    pthread_mutex_unlock(&pool.lock);
    for (int seat = 1; is_free && seat < work->seats; seat++)
        pthread_cond_signal(&pool.posted);
    return is_free;
}

static void withdraw(Work *work) {
    pthread_mutex_lock(&pool.lock);
    pool.work = NULL;
    pthread_mutex_unlock(&pool.lock);
    // A helper's last task usually ends sooner than this thread could sleep and wake.
    for (int spin = 0; spin < SPINS; spin++)
        if (!work->helping)
            return;
    pthread_mutex_lock(&pool.lock);
    while (work->helping)
        pthread_cond_wait(&pool.left, &pool.lock);
    pthread_mutex_unlock(&pool.lock);
}

void share_out(Task *task, const void *job, int64_t count, int threads) {
    Work work = {.task = task, .job = job, .seats = (int)least(threads, count), .taken = 1};
    for (int seat = 0; seat < work.seats; seat++) {
        work.shares[seat].next = count * seat / work.seats;
        work.shares[seat].stop = count * (seat + 1) / work.seats;
    }
    bool is_posted = work.seats > 1 && post(&work);
    drain(&work, 0);
    if (is_posted)
        withdraw(&work);
}
