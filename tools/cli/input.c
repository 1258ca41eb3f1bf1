/* Reads the files that the user names, which may be pipes. */
#include "cli/cli.h"

#include "util/files.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static moejit_status read_stream(FILE *file, const char *path, uint64_t limit, mj_buffer *contents)
{
    char block[1 << 16];
    size_t got;
    do {
        got = fread(block, 1, sizeof block, file);
        mj_buffer_append(contents, block, got);
        if (contents->size > limit)
            return mj_fail(MOEJIT_ERR_CORRUPT, "%s is over the limit of %zu bytes", path,
                           (size_t)limit);
    } while (got && !contents->failed);
    return ferror(file) ? mj_io_error("read", path) : mj_buffer_status(contents);
}

moejit_status cli_read(const char *path, uint64_t limit, mj_buffer *contents)
{
    struct stat info;
    if (!strcmp(path, "-"))
        return read_stream(stdin, "standard input", limit, contents);
    if (stat(path, &info) || !S_ISFIFO(info.st_mode))
        return mj_read_file(path, limit, contents);
    FILE *file = fopen(path, "re");
    if (!file)
        return mj_io_error("open", path);
    const moejit_status status = read_stream(file, path, limit, contents);
    fclose(file);
    return status;
}
