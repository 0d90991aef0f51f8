/* A program made of cases runs the one that its argument names, or else all that should pass. */
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))
#define CASE(name, is_in_all)                                                                      \
    if (argc > 1 ? !strcmp(argv[1], #name) : is_in_all)                                            \
    name(), puts(#name " passed")

static inline int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}
