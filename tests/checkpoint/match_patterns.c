/* For tests: reads lines of "PATTERN<tab>TEXT", and prints for each 1, 0 or why it was refused. */
#include "checkpoint/quantization/pattern.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void)
{
    char *line = NULL;
    for (size_t size = 0; getline(&line, &size, stdin) > 0;) {
        char *rest = line;
        const char *pattern = strsep(&rest, "\t");
        bool matches;
        if (mj_pattern_matches(pattern, strsep(&rest, "\n"), &matches) == MOEJIT_OK)
            printf("%d\n", matches);
        else
            puts(moejit_last_error());
    }
    free(line);
    return 0;
}
