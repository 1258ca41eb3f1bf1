/* Locks one kernel's key against other processes and threads, with a byte-range lock on a file. */
#include "jit/lock.h"

#include "util/hash.h"
#include "util/numbers.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

enum { POLL_MICROSECONDS = 20000 };

/* An open file description (OFD) lock belongs to the open file and not to the process, so threads
 * exclude each other too. */
static bool take(int file, const char *key, double patience)
{
    const double deadline = mj_seconds() + patience;
    const off_t byte = (off_t)(mj_checksum(key, strlen(key)) % INT32_MAX);
    while (
        fcntl(file, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK, .l_start = byte, .l_len = 1})) {
        if ((errno != EAGAIN && errno != EACCES) || mj_seconds() > deadline)
            return false;
        usleep(POLL_MICROSECONDS);
    }
    return true;
}

int mj_cache_lock(const mj_cache *cache, const char *key)
{
    char path[PATH_MAX];
    if (mj_cache_own_path(cache, "lock", path) || mj_make_parents(path))
        return -1;
    const int file = mj_open_shared(path, O_RDWR | O_NOFOLLOW | O_NONBLOCK);
    if (file < 0 || take(file, key, cache->patience))
        return file;
    close(file);
    return -1;
}

void mj_cache_unlock(int lock)
{
    if (lock < 0)
        return;
    /* close() alone would not release the lock if the host has forked meanwhile, because the child
     * shares the open file. */
    fcntl(lock, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
    close(lock);
}
