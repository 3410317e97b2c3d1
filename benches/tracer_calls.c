/* Repeats one kind of call on a cached 1 MiB file. Usage: tracer_calls KIND FILE THREADS CALLS_PER_THREAD */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BLOCK = 4096, BLOCKS = 256 };

static const char *kind, *path;
static long calls;

#define REPEAT(name, succeeds)                                    \
    if (strcmp(kind, name) == 0)                                  \
        for (long i = 0; i < calls; i++)                          \
            if (!(succeeds)) abort();

static void *work(void *unused) {
    char buffer[BLOCK];
    struct stat status;
    int fd = open(path, O_RDONLY);
    FILE *file = fopen(path, "r");
    REPEAT("pread", pread(fd, buffer, BLOCK, i % BLOCKS * BLOCK) == BLOCK)
    REPEAT("empty", pread(fd, buffer, 0, 0) == 0)
    REPEAT("read", i % BLOCKS == 0 ? lseek(fd, 0, SEEK_SET) == 0 : read(fd, buffer, BLOCK) == BLOCK)
    REPEAT("fread", i % BLOCKS == 0 ? fseek(file, 0, SEEK_SET) == 0 : fread(buffer, 1, 512, file) == 512)
    REPEAT("open", i % 2 == 0 ? (fd = open(path, O_RDONLY)) >= 0 : close(fd) == 0)
    REPEAT("stat", stat(path, &status) == 0)
    return unused;
}

int main(int argc, char **argv) {
    pthread_t threads[64];
    if (argc != 5) return 0;
    int count = atoi(argv[3]);
    kind = argv[1], path = argv[2], calls = atol(argv[4]);
    if (count == 1) return work(NULL) != NULL;
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    return 0;
}
