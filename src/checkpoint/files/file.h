/* One file of a checkpoint. It is opened anew for each read, so a checkpoint of thousands of shards
 * holds no descriptors, and threads share nothing that changes. */
#pragma once

#include "util/error.h"

#include <sys/types.h>
#include <time.h>

typedef struct mj_file {
    char *path;        /* absolute, since the host may change its working directory */
    uint64_t position; /* of its first byte among all the checkpoint's files */
    uint64_t size;
    ino_t inode;
    struct timespec modified;
} mj_file;

/* Notes which file is at the path now. The caller frees `file->path`, even after a failure. */
moejit_status mj_file_identify(const char *path, mj_file *file);

/* Each fails, naming the file, if it is no longer what mj_file_identify() saw. */
moejit_status mj_file_check(const mj_file *file);
moejit_status mj_file_read(const mj_file *file, uint64_t offset, void *to, size_t bytes);

/* The offset must be a multiple of the page size. The caller unmaps the bytes. */
moejit_status mj_file_map(const mj_file *file, uint64_t offset, size_t bytes, void **mapping);
