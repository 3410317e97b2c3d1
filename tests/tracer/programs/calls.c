/* Makes one call of each kind in the current folder, and prints what the trace must say about it:
 * name, file, bytes, offset and errno, with -1 for what does not apply. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile long sink;

static void expect(const char *name, const char *file, long bytes, long offset, int error) {
    fprintf(stderr, "%s %s %ld %ld %d\n", name, file, bytes, offset, error);
}

#define MOVES(call, name, file, bytes, offset) (sink = (long)(call), expect(name, file, bytes, offset, 0))
#define DOES(call, name, file) MOVES(call, name, file, -1, -1)
#define FAILS(call, name, file, error) (sink = (long)(call), expect(name, file, -1, -1, error))

static char buffer[4096];

static void descriptors(void) {
    struct iovec parts[] = {{buffer, 10}, {buffer, 20}};
    struct stat status;
    int fd, other;
    off_t from = 5;
    DOES(fd = open("a", O_RDWR | O_CREAT, 0644), "open", "a");
    MOVES(write(fd, buffer, 100), "write", "a", 100, 0);
    MOVES(writev(fd, parts, 2), "writev", "a", 30, 100);
    MOVES(pwrite(fd, buffer, 7, 500), "pwrite", "a", 7, 500);
    MOVES(pwritev(fd, parts, 2, 200), "pwritev", "a", 30, 200);
    MOVES(pwritev2(fd, parts, 1, -1, 0), "pwritev", "a", 10, 130);
    MOVES(dprintf(fd, "%d", 1234), "dprintf", "a", 4, 140);
    MOVES(lseek(fd, 400, SEEK_SET), "lseek", "a", -1, 400);
    MOVES(readv(fd, parts, 2), "readv", "a", 30, 400);
    MOVES(read(fd, buffer, 1000), "read", "a", 77, 430);
    MOVES(pread(fd, buffer, 3, 9), "pread", "a", 3, 9);
    MOVES(preadv(fd, parts, 2, 11), "preadv", "a", 30, 11);
    MOVES(mmap(NULL, 100, PROT_READ, MAP_SHARED, fd, 0), "mmap", "a", -1, 0);
    DOES(fstat(fd, &status), "fstat", "a");
    DOES(fsync(fd), "fsync", "a");
    DOES(fdatasync(fd), "fdatasync", "a");
    DOES(ftruncate(fd, 300), "ftruncate", "a");
    DOES(other = creat("b", 0644), "creat", "b");
    MOVES(sendfile(other, fd, &from, 50), "sendfile.read", "a", 50, 5), expect("sendfile.write", "b", 50, 0, 0);
    MOVES(copy_file_range(fd, &from, other, NULL, 8, 0), "copy_file_range.read", "a", 8, 55);
    expect("copy_file_range.write", "b", 8, 50, 0);
    DOES(close(other), "close", "b");

    /* Positions that something else moves: a duplicate, a child, the end of the file. */
    MOVES(lseek(fd, 0, SEEK_SET), "lseek", "a", -1, 0);
    other = fcntl(fd, F_DUPFD, 200);
    MOVES(read(other, buffer, 10), "read", "a", 10, 0);
    MOVES(read(fd, buffer, 10), "read", "a", 10, 10);
    DOES(fd = open("a", O_RDONLY), "open", "a");
    if (fork() == 0) {
        MOVES(read(fd, buffer, 25), "read", "a", 25, 0);
        _exit(0);
    }
    wait(NULL);
    MOVES(read(fd, buffer, 5), "read", "a", 5, 25);
    DOES(fd = open("a", O_WRONLY | O_APPEND), "open", "a");
    MOVES(write(fd, buffer, 6), "write", "a", 6, 300);

    /* The number is closed behind the C library's back, and becomes a pipe's. */
    int ends[2];
    DOES(other = open("b", O_RDONLY), "open", "b");
    syscall(SYS_close, fd);
    syscall(SYS_close, other);
    sink = pipe(ends) + write(ends[1], buffer, 9) + read(ends[0], buffer, 9);
}

static void names(void) {
    struct stat status;
    struct statx extended;
    DIR *listing;
    int folder, fd;
    DOES(mkdir("d", 0755), "mkdir", "d");
    DOES(folder = open("d", O_RDONLY), "open", "d");
    DOES(mkdirat(folder, "e", 0755), "mkdirat", "d/e");
    DOES(fd = openat(folder, "f", O_WRONLY | O_CREAT, 0644), "openat", "d/f");
    DOES(stat("d/f", &status), "stat", "d/f");
    DOES(lstat("./d//f", &status), "lstat", "d/f");
    DOES(fstatat(folder, "f", &status, 0), "fstatat", "d/f");
    DOES(statx(fd, "", AT_EMPTY_PATH, STATX_SIZE, &extended), "statx", "d/f");
    DOES(access("d/f", R_OK), "access", "d/f");
    DOES(truncate("d/f", 1), "truncate", "d/f");
    DOES(symlink("d/e", "link"), "symlink", "link");
    DOES(open("link/../f", O_RDONLY), "open", "d/f");
    DOES(rename("d/f", "d/g"), "rename", "d/f");
    DOES(renameat(folder, "g", folder, "h"), "renameat", "d/g");
    DOES(unlinkat(folder, "h", 0), "unlinkat", "d/h");
    DOES(unlink("link"), "unlink", "link");
    DOES(listing = opendir("d/e"), "opendir", "d/e");
    for (int i = 0; i < 3; i++) DOES(readdir(listing), "readdir", "d/e");
    DOES(closedir(listing), "closedir", "d/e");
    DOES(rmdir("d/e"), "rmdir", "d/e");
    FAILS(open("missing", O_RDONLY), "open", "missing", ENOENT);
    FAILS(fopen("missing", "r"), "fopen", "missing", ENOENT);
    FAILS(mkdir("d", 0755), "mkdir", "d", EEXIST);
    sink = mkfifo("fifo", 0644) + write(open("fifo", O_RDWR), buffer, 1);
}

static void streams(void) {
    FILE *file;
    char *line = NULL;
    size_t room = 0;
    int number;
    DOES(file = fopen("s", "w+"), "fopen", "s");
    MOVES(fprintf(file, "%d %s\n", 42, "abc"), "fprintf", "s", 7, 0);
    MOVES(fputs("second\n", file), "fputs", "s", 7, 7);
    MOVES(fputc('x', file), "fputc", "s", 1, 14);
    MOVES(fwrite_unlocked(buffer, 4, 5, file), "fwrite", "s", 20, 15);
    DOES(fflush(file), "fflush", "s");
    MOVES(fseek(file, 0, SEEK_SET), "fseek", "s", -1, 0);
    MOVES(fscanf(file, "%d", &number), "fscanf", "s", 2, 0);
    MOVES(fgets(buffer, 100, file), "fgets", "s", 5, 2);
    MOVES(getdelim(&line, &room, '\n', file), "getdelim", "s", 7, 7);
    MOVES(fgetc(file), "fgetc", "s", 1, 14);
    MOVES(fread(buffer, 8, 10, file), "fread", "s", 20, 15);
    MOVES(fgetc(file), "fgetc", "s", 0, 35);
    DOES(ftell(file), "ftell", "s");
    DOES(fclose(file), "fclose", "s");
    DOES(freopen("out", "w", stdout), "freopen", "out");
    MOVES(printf("%d\n", 100), "fprintf", "out", 4, 0);
    MOVES(puts("end"), "fputs", "out", 4, 4);
    sink = fgetc(stdout), expect("fgetc", "out", 0, 8, EBADF);
}

int main(void) {
    descriptors();
    names();
    streams();
    return 0;
}
