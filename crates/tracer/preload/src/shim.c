/* What stable Rust cannot express without `std`: thread-local storage, a stack array of run-time size, and variadic
 * functions. The variadic ones only forward to this library's own `va_list` or array forms. */
#include <stdarg.h>
#include <stddef.h>

/* The initial-exec model never allocates, so a signal handler may use it. */
static __thread __attribute__((tls_model("initial-exec"))) unsigned long long thread_state[4];

void *dft_thread_state(void) { return thread_state; }

void dft_with_stack_words(size_t count, void (*use)(void *context, void **words), void *context) {
    void *words[count];
    for (size_t i = 0; i < count; i++) words[i] = NULL;
    use(context, words);
}

#define LIST(...) __VA_ARGS__
#define FORWARD(name, target, parameters, arguments)                          \
    int target(LIST parameters const char *format, va_list rest);             \
    int dft_shim_##name(LIST parameters const char *format, ...) {            \
        va_list rest;                                                         \
        va_start(rest, format);                                               \
        int result = target(LIST arguments format, rest);                     \
        va_end(rest);                                                         \
        return result;                                                        \
    }

FORWARD(printf, vprintf, (), ())
FORWARD(fprintf, vfprintf, (void *stream,), (stream,))
FORWARD(dprintf, vdprintf, (int fd,), (fd,))
FORWARD(__printf_chk, __vprintf_chk, (int flag,), (flag,))
FORWARD(__fprintf_chk, __vfprintf_chk, (void *stream, int flag,), (stream, flag,))
FORWARD(__dprintf_chk, __vdprintf_chk, (int fd, int flag,), (fd, flag,))
FORWARD(scanf, vscanf, (), ())
FORWARD(fscanf, vfscanf, (void *stream,), (stream,))
FORWARD(__isoc99_scanf, __isoc99_vscanf, (), ())
FORWARD(__isoc99_fscanf, __isoc99_vfscanf, (void *stream,), (stream,))
FORWARD(__isoc23_scanf, __isoc23_vscanf, (), ())
FORWARD(__isoc23_fscanf, __isoc23_vfscanf, (void *stream,), (stream,))

int execv(const char *path, char *const argv[]);
int execvp(const char *file, char *const argv[]);
int execve(const char *path, char *const argv[], char *const envp[]);

#define EXEC_LIST(name, call)                                                 \
    int dft_shim_##name(const char *path, char *first, ...) {                 \
        va_list rest;                                                         \
        size_t count = 1;                                                     \
        va_start(rest, first);                                                \
        for (char *arg = first; arg; arg = va_arg(rest, char *)) count++;     \
        va_end(rest);                                                         \
        char *argv[count];                                                    \
        argv[0] = first;                                                      \
        va_start(rest, first);                                                \
        for (size_t i = 1; i < count; i++) argv[i] = va_arg(rest, char *);    \
        int result = call;                                                    \
        va_end(rest);                                                         \
        return result;                                                        \
    }

EXEC_LIST(execl, execv(path, argv))
EXEC_LIST(execlp, execvp(path, argv))
EXEC_LIST(execle, execve(path, argv, va_arg(rest, char **)))
