/* Preloaded into a workload, it logs each change to the files under $RECORDED to the file $TRACE.
 * disk.py reads the log, and explains the kinds of event. A sync is logged, and not carried out. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static const char *root;
static int trace;

/* The workload sets this, to be killed between a commit's last write and its sync. */
int die_at_next_sync;

__attribute__((constructor)) static void start(void) {
    root = getenv("RECORDED");
    trace = REAL(open64)(getenv("TRACE"), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
}

/* One append for each event, so that those of several processes never mix. */
static void note(int64_t kind, int64_t inode, int64_t offset, const void *data, int64_t size) {
    int64_t head[] = {kind, inode, offset, size};
    struct iovec parts[] = {{head, sizeof head}, {(void *)data, size}};
    if (writev(trace, parts, 2) != (ssize_t)sizeof head + size) abort();
}

void mark(const char *text) { note('M', 0, 0, text, strlen(text)); }

static int recorded(const char *path) { return root && !strncmp(path, root, strlen(root)); }

/* Zero for a file that is not recorded. */
static int64_t inode_of(int descriptor) {
    char link[32], path[PATH_MAX] = "";
    struct stat status;
    snprintf(link, sizeof link, "/proc/self/fd/%d", descriptor);
    if (readlink(link, path, sizeof path - 1) < 0 || !recorded(path)) return 0;
    return fstat(descriptor, &status) ? 0 : status.st_ino;
}

static void note_name(int kind, const char *path) {
    struct stat status = {0};
    if (!recorded(path)) return;
    stat(path, &status);
    note(kind, status.st_ino, 0, path, strlen(path));
}

int open64(const char *path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    int mode = va_arg(rest, int);
    va_end(rest);
    int is_new = flags & O_CREAT && access(path, F_OK);
    int descriptor = REAL(open64)(path, flags, mode);
    if (descriptor >= 0 && is_new) note_name('C', path);
    return descriptor;
}

int mkdir(const char *path, mode_t mode) {
    int failed = REAL(mkdir)(path, mode);
    if (!failed) note_name('D', path);
    return failed;
}

int unlink(const char *path) {
    int failed = REAL(unlink)(path);
    if (!failed) note_name('U', path);
    return failed;
}

int rename(const char *old, const char *new) {
    char both[2 * PATH_MAX];
    int failed = REAL(rename)(old, new);
    if (!failed && recorded(new))
        note('R', 0, 0, both, snprintf(both, sizeof both, "%s\n%s", old, new));
    return failed;
}

ssize_t pwrite64(int descriptor, const void *data, size_t size, off64_t offset) {
    ssize_t done = REAL(pwrite64)(descriptor, data, size, offset);
    int64_t inode = done > 0 ? inode_of(descriptor) : 0;
    if (inode) note('W', inode, offset, data, done);
    return done;
}

ssize_t write(int descriptor, const void *data, size_t size) {
    ssize_t done = REAL(write)(descriptor, data, size);
    int64_t inode = done > 0 ? inode_of(descriptor) : 0;
    off64_t end = inode ? lseek64(descriptor, 0, SEEK_CUR) : -1; /* A pipe has no position. */
    if (end >= 0) note('W', inode, end - done, data, done);
    return done;
}

int ftruncate64(int descriptor, off64_t size) {
    int failed = REAL(ftruncate64)(descriptor, size);
    int64_t inode = failed ? 0 : inode_of(descriptor);
    if (inode) note('T', inode, size, "", 0);
    return failed;
}

int fsync(int descriptor) {
    int64_t inode = inode_of(descriptor);
    if (inode && die_at_next_sync) raise(SIGKILL);
    if (inode) note('S', inode, 0, "", 0);
    return 0;
}

/* Builds of SQLite and Python differ in which name they call. */
#define ALIAS(name, target) __asm__(".globl " #name "\n.set " #name ", " #target)
ALIAS(open, open64);
ALIAS(pwrite, pwrite64);
ALIAS(ftruncate, ftruncate64);
ALIAS(fdatasync, fsync);
