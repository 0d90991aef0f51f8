/* Clocks, threads, signals and children, and the ways in which a program goes wrong. */
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/sysinfo.h>
#include <sys/timerfd.h>
#include <sys/times.h>
#include <sys/wait.h>
#include <x86intrin.h>

#include "check.h"

/* To the nearest microsecond. */
#define TAKES(microseconds, ...)                                                                   \
    do {                                                                                           \
        int64_t start = now_ns();                                                                  \
        __VA_ARGS__;                                                                               \
        CHECK((now_ns() - start + 500) / 1000 == (microseconds));                                  \
    } while (0)

static volatile int flag;
static volatile long counter;
static sem_t semaphore;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t barrier;

static void clocks(void)
{
    uint64_t cycles = __rdtsc();
    time_t date = time(NULL);
    TAKES(3000000, sleep(3));
    CHECK((__rdtsc() - cycles) / 1000 == 3000000 && time(NULL) == date + 3);
    TAKES(250, select(0, NULL, NULL, NULL, &(struct timeval){0, 250}));
    TAKES(2000, epoll_wait(epoll_create(1), &(struct epoll_event){0}, 1, 2));
    TAKES(500, for (int64_t end = now_ns() + 500000; now_ns() < end;));
    int timer = timerfd_create(CLOCK_MONOTONIC, 0), ends[2];
    uint64_t rings;
    timerfd_settime(timer, 0, &(struct itimerspec){{0, 10000}, {0, 10000}}, NULL);
    TAKES(35, usleep(35), CHECK(read(timer, &rings, 8) == 8 && rings == 3));
    timerfd_settime(timer, 0, &(struct itimerspec){0}, NULL);
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){1, 0}, sizeof(struct timeval));
    TAKES(1000000, CHECK(read(ends[0], &rings, 1) == -1 && errno == EAGAIN));
}

static void usage(void)
{
    struct rusage used;
    struct tms ticks;
    struct sysinfo machine;
    sleep(7);
    CHECK(!getrusage(RUSAGE_SELF, &used) && used.ru_utime.tv_sec == 1007 && !used.ru_minflt);
    CHECK(times(&ticks) == 100700 && ticks.tms_utime == 100700 && !ticks.tms_stime);
    CHECK(!sysinfo(&machine) && machine.uptime == 1007 && !machine.loads[0] && machine.procs == 1);
    CHECK(machine.freeram == machine.totalram && machine.totalram > 1 << 26 && machine.mem_unit == 1);
}

/* Linux's PROC_IPC_INIT_INO and PROC_PID_INIT_INO, whatever else runs on the machine. */
static void namespaces(void)
{
    struct stat status;
    CHECK(!stat("/proc/self/ns/ipc", &status) && status.st_ino == 4026531839);
    CHECK(!stat("/proc/self/ns/pid", &status) && status.st_ino == 4026531836);
}

/* Its registers repeat, and yet it is no wait. */
static void computing(void) { TAKES(0, while (counter < 20000000) __asm__("incq counter(%rip)")); }

static void *help(void *unused)
{
    pthread_mutex_lock(&mutex);
    sem_post(&semaphore);
    usleep(100);
    pthread_mutex_unlock(&mutex);
    usleep(200);
    flag = 1;
    usleep(300);
    pthread_barrier_wait(&barrier);
    usleep(400);
    return unused;
}

static void *read_for_ever(void *ends) { return (void *)read(*(int *)ends, &(char){0}, 1); }

static void threads(void)
{
    pthread_t thread;
    sem_init(&semaphore, 0, 0);
    pthread_barrier_init(&barrier, NULL, 2);
    pthread_create(&thread, NULL, help, NULL);
    TAKES(0, sem_wait(&semaphore));
    TAKES(100, pthread_mutex_lock(&mutex));
    TAKES(200, while (!flag));
    TAKES(300, pthread_barrier_wait(&barrier));
    TAKES(400, pthread_join(thread, NULL));
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec++;
    pthread_cond_t never = PTHREAD_COND_INITIALIZER;
    TAKES(1000000, CHECK(pthread_cond_timedwait(&never, &mutex, &until) == ETIMEDOUT));
    int ends[2];
    void *result;
    CHECK(!pipe(ends));
    pthread_create(&thread, NULL, read_for_ever, ends);
    usleep(1);
    TAKES(0, pthread_cancel(thread), pthread_join(thread, &result));
    CHECK(result == PTHREAD_CANCELED);
}

static void on_alarm(int number) { flag = number + !__rdtsc(); }

static void signals(void)
{
    struct sigaction action = {.sa_handler = on_alarm};
    sigfillset(&action.sa_mask);
    sigaction(SIGALRM, &action, NULL);
    TAKES(2000000, alarm(2), CHECK(sleep(5) >= 2 && flag == SIGALRM));
    TAKES(70, ualarm(70, 0), pause());
    TAKES(80, flag = 0, ualarm(80, 0); while (!flag));
    int ends[2];
    CHECK(!pipe(ends));
    TAKES(90, ualarm(90, 0), CHECK(read(ends[0], &(char){0}, 1) == -1 && errno == EINTR));
}

static void children(void)
{
    int status, ends[2];
    char line[20];
    TAKES(1000, CHECK(WEXITSTATUS(system("sleep 0.001; exit 3")) == 3));
    FILE *output = popen("echo $RDMALAB_RANK; hostname", "r");
    CHECK(fread(line, 1, sizeof line, output) == 5 && !memcmp(line, "0\nh0\n", 5) && !pclose(output));
    pid_t child = fork();
    if (!child)
        execlp("sleep", "sleep", "100", NULL);
    TAKES(50, usleep(50), kill(child, SIGTERM), waitpid(child, &status, 0));
    CHECK(WTERMSIG(status) == SIGTERM);
    static char block[300000]; /* more than a pipe holds */
    CHECK(!pipe(ends));
    if (!fork())
        _exit(write(ends[1], block, sizeof block) != sizeof block);
    close(ends[1]);
    TAKES(0, CHECK(fread(block, 1, sizeof block, fdopen(ends[0], "r")) == sizeof block));
    CHECK(wait(&status) > 0 && !status);
}

static void crash(void) { puts("about to"), *(volatile int *)8 = 1; }
static void deadlock(void) { puts("about to"), sem_init(&semaphore, 0, 0), sem_wait(&semaphore); }

static void spin(void)
{
    while (!flag)
        ;
}

static void busy(void)
{
    while (!flag)
        counter++;
}

static void chatter(void)
{
    while (!flag)
        printf("%1000s\n", "again");
}

static void stop(void) { raise(SIGSTOP); }

static void daemonise(void)
{
    if (!fork())
        setsid(), signal(SIGTERM, SIG_IGN), spin();
}

int main(int argc, char **argv)
{
    CASE(clocks, 1);
    CASE(usage, 0);
    CASE(computing, 1);
    CASE(threads, 1);
    CASE(signals, 1);
    CASE(children, 1);
    CASE(namespaces, 1);
    CASE(crash, 0);
    CASE(deadlock, 0);
    CASE(spin, 0);
    CASE(busy, 0);
    CASE(chatter, 0);
    CASE(stop, 0);
    CASE(daemonise, 0);
}
