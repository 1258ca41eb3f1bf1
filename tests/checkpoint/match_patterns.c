/* For tests: reads lines of "PATTERN<tab>TEXT", and prints for each 1, 0 or why it was refused. */
#include "checkpoint/quantization/pattern.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void)
{
    char *line = NULL;
    mj_patterns *patterns = mj_patterns_create();
    if (!patterns)
        return 1;
    for (size_t size = 0; getline(&line, &size, stdin) > 0;) {
        char *rest = line;
        const char *pattern = strsep(&rest, "\t");
        bool matches;
        if (mj_pattern_match(patterns, pattern, strsep(&rest, "\n"), &matches) == MOEJIT_OK)
            printf("%d\n", matches);
        else
            puts(moejit_last_error());
    }
    mj_patterns_free(patterns);
    free(line);
    return 0;
}
