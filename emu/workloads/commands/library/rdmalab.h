/* The library that is preloaded into a command. It holds no protocol behaviour: a call goes to the
 * method of the same name in the emulator, which reads and writes the arguments where they lie. */
#pragma once

#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

/* The definition that ours hides. */
#define REAL(name)                                                                                 \
    ({                                                                                             \
        static __typeof__(&name) real;                                                             \
        real ? real : (real = dlsym(RTLD_NEXT, #name));                                            \
    })

/* One page that every process shares with the emulator. Only one thread runs at a time. */
struct turn {
    uint64_t now;         /* in ns */
    uint64_t horizon;     /* a thread whose clock gets here lets the fabric catch up */
    uint64_t clock_reads; /* since the thread last did any work */
    int64_t empty_polls;  /* that it may still make before it waits */
    int64_t free_polls;   /* that it may make after any work */
    uint64_t has_worked;  /* it took a completion, or posted */
    /* Sends that the thread may post without a call. doorbell.py opens and empties it. */
    struct doorbell {
        const void *qp;
        uint64_t room; /* in its send queue, once its completion queue is empty */
        uint64_t used;
        char posts[4000]; /* each a time, a length and a batch */
    } doorbell;
};
extern struct turn *turn;

/* The result, or minus an errno. */
long rdmalab_call(const char *name, const long arguments[5]);

#define CALL_AS(...) CALL_FIVE(__VA_ARGS__, 0, 0, 0, 0, 0)
#define CALL_FIVE(name, a, b, c, d, e, ...)                                                        \
    rdmalab_call(name, (long[]){(long)(a), (long)(b), (long)(c), (long)(d), (long)(e)})
#define CALL(...) CALL_AS(__func__, ##__VA_ARGS__)

/* The two ways in which libibverbs reports a failure. Both set errno. */
static inline int as_errno(long result) { return result < 0 ? (errno = -result) : 0; }
static inline int as_minus_one(long result) { return as_errno(result) ? -1 : result; }

void start_traps(void);
uint64_t read_clock(void);
