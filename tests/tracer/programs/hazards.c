/* Things that programs do and tracers get wrong. Usage: hazards NAME, in the data folder.
 * Each prints the number of bytes that it wrote to the file "f". */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <pty.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), _exit(1)))

static int fd;

static void put(long count) {
    while (count--) CHECK(write(fd, "x", 1) == 1);
}

static void join(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void errno_and_dlerror(void) {
    struct stat status;
    const char *volatile wild = (const char *)1;
    CHECK(dlerror() == NULL && dlopen("/no/such.so", RTLD_NOW) == NULL);
    errno = EDOM;
    put(5000);
    CHECK(stat("f", &status) == 0 && errno == EDOM && dlerror() != NULL);
    CHECK(open(wild, O_RDONLY) == -1 && errno == EFAULT && stat(wild, &status) == -1 && errno == EFAULT);
}

static void descriptor_numbers(void) {
    CHECK(fd == 3 && dup(0) == 4);
    for (int other = 5; other < 2000; other++) CHECK(close(other) == -1 && errno == EBADF);
    put(3000);
}

static void takes_every_number(void) {
    struct rlimit limit = {1024, 1024};
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    for (int other = 1000; other < 1024; other++) CHECK(dup2(fd, other) == other);
    put(5000);
}

static void out_of_descriptors(void) {
    struct rlimit limit = {64, 64};
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
    while (dup(0) >= 0) continue;
    put(5000);
}

static void *read_forever(void *source) {
    char byte;
    for (;;) CHECK(pread(*(int *)source, &byte, 1, 0) == 1);
}

static void cancelled_thread(void) {
    pthread_t thread;
    void *result;
    put(1);
    CHECK(pthread_create(&thread, NULL, read_forever, &fd) == 0 && usleep(5000) == 0);
    CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED);
    put(10);
}

static void exit_among_threads(void) {
    pthread_t thread;
    put(10);
    for (int i = 0; i < 4; i++) CHECK(pthread_create(&thread, NULL, read_forever, &fd) == 0);
    usleep(3000);
}

static void *put_some(void *unused) { return put(100), unused; }

static void many_threads(void) {
    pthread_t threads[300];
    for (int i = 0; i < 300; i++) CHECK(pthread_create(&threads[i], NULL, put_some, NULL) == 0);
    for (int i = 0; i < 300; i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

static sigjmp_buf escape;
static void jump_out(int signal) { siglongjmp(escape, signal); }

static void longjmp_from_handler(void) {
    static volatile int jumps;
    struct itimerval soon = {{0, 0}, {0, 20}};
    put(1);
    signal(SIGALRM, jump_out);
    sigsetjmp(escape, 1);
    if (jumps++ < 400) setitimer(ITIMER_REAL, &soon, NULL), read_forever(&fd);
    put(200);
}

static void on_small_stack(int signal) {
    CHECK(signal && close(open("./f", O_RDONLY)) == 0);
    put(3000);
}

static void small_signal_stack(void) {
    size_t size = sysconf(_SC_MINSIGSTKSZ) + 6144;
    char *pages = mmap(NULL, 4096 + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    stack_t stack = {.ss_sp = pages + 4096, .ss_size = size};
    struct sigaction action = {.sa_handler = on_small_stack, .sa_flags = SA_ONSTACK};
    CHECK(mprotect(pages, 4096, PROT_NONE) == 0 && sigaltstack(&stack, NULL) == 0);
    CHECK(sigaction(SIGUSR1, &action, NULL) == 0 && raise(SIGUSR1) == 0);
}

static void fork_without_handlers(void) {
    put(10);
    pid_t child = syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    put(3000);
    if (child == 0) _exit(0);
    join(child);
}

static void vfork_rearranges_descriptors(void) {
    pid_t child = vfork();
    if (child == 0) {
        dup2(open("/dev/null", O_WRONLY), fd);
        execlp("true", "true", NULL);
        _exit(1);
    }
    join(child);
    put(10);
}

static void failed_exec(void) {
    put(10);
    CHECK(execl("/no/such", "such", NULL) == -1 && errno == ENOENT);
    put(3000);
}

static void shell_without_environment(void) {
    clearenv();
    CHECK(system("printf '%s' \"it's\" >> f; exit 3") == 3 << 8);
    FILE *pipe = popen("/bin/cat >> f", "w");
    CHECK(pipe && fputs("abc", pipe) >= 0 && pclose(pipe) == 0);
}

static void new_terminal(void) {
    int terminal;
    CHECK(dup2(1, 50) == 50 && dup2(fd, 1) == 1 && write(1, "x", 1) == 1);
    pid_t child = forkpty(&terminal, NULL, NULL, NULL);
    if (child == 0) _exit(write(1, "not a file", 10) != 10);
    join(child);
    CHECK(dup2(50, 1) == 1);
}

static void long_path(void) {
    char name[201] = {0};
    memset(name, 'd', 200);
    int top = open(".", O_RDONLY);
    for (int i = 0; i < 15; i++) CHECK(mkdir(name, 0755) == 0 && chdir(name) == 0);
    CHECK(linkat(top, "f", AT_FDCWD, "f", 0) == 0 && (fd = open("f", O_WRONLY)) >= 0 && fchdir(top) == 0);
    put(10);
    pid_t child = fork();
    put(10);
    if (child == 0) _exit(0);
    join(child);
}

static int handed_on = -1;

static void *open_and_hand_on(void *prefix) {
    char name[32];
    for (int i = 0; i < 5000; i++) {
        sprintf(name, "%s%d", (char *)prefix, i);
        int opened = open(name, O_RDONLY | O_CREAT, 0644);
        CHECK(opened >= 0);
        close(__atomic_exchange_n(&handed_on, opened, __ATOMIC_SEQ_CST));
    }
    return NULL;
}

/* A number is given to a new file while the call that closed it is still being recorded. */
static void closed_by_another_thread(void) {
    char *prefixes[] = {"a", "b", "c", "d"};
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) CHECK(pthread_create(&threads[i], NULL, open_and_hand_on, prefixes[i]) == 0);
    for (int i = 0; i < 4; i++) CHECK(pthread_join(threads[i], NULL) == 0);
    put(10);
}

/* The rest are not run in the same way as those above. */

static void until_killed(void) {
    for (;;) put(1);
}

static void long_run(void) {
    struct rusage early, late;
    char name[32];
    for (int i = 0; i < 400000; i++) {
        if (i == 100000) getrusage(RUSAGE_SELF, &early);
        sprintf(name, "%d/x", i);
        CHECK(access(name, F_OK) == -1);
    }
    getrusage(RUSAGE_SELF, &late);
    CHECK(late.ru_maxrss - early.ru_maxrss < 512);
}

static void steady(void) { put(100000); }

static void raw_calls(void) {
    static char block[1 << 20];
    for (int i = 0; i < 8; i++) CHECK(syscall(SYS_write, fd, block, sizeof block) == sizeof block);
    for (int i = 0; i < 4; i++) CHECK(syscall(SYS_pread64, fd, block, sizeof block, 0) == sizeof block);
}

int main(int argc, char **argv) {
    struct stat status;
    CHECK(argc == 2 && (fd = open("f", O_RDWR | O_CREAT | O_APPEND, 0644)) >= 0);
#define CASE(name) if (strcmp(argv[1], #name) == 0) name(); else
    CASE(errno_and_dlerror) CASE(descriptor_numbers) CASE(takes_every_number) CASE(out_of_descriptors)
    CASE(cancelled_thread) CASE(exit_among_threads) CASE(many_threads) CASE(longjmp_from_handler)
    CASE(small_signal_stack) CASE(fork_without_handlers) CASE(vfork_rearranges_descriptors) CASE(failed_exec)
    CASE(shell_without_environment) CASE(long_path) CASE(until_killed) CASE(long_run) CASE(steady) CASE(raw_calls)
    CASE(new_terminal) CASE(closed_by_another_thread) return 2;
    CHECK(stat("f", &status) == 0);
    printf("%ld\n", (long)status.st_size);
    return 0;
}
