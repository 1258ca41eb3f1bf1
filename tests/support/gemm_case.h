/* One GEMM, described by a table row, and run against the C reference. */
#pragma once

#include "formats/plain.h"
#include "support/gpu.h"

typedef enum routing {
    ROUTE_EVENLY,
    ROUTE_SKEWED,  /* most rows to one expert, and some experts empty */
    ROUTE_INVALID, /* ids of -1, `experts` and INT_MAX among the rest; token 0 has only such */
    ROUTE_BY_SIZES,
} routing;

/* Zeros are the library's defaults. */
typedef struct gemm_case {
    const char *name, *format;
    uint32_t experts, top_k, tokens, n, k;
    routing routing;
    uint32_t
        sizes[8]; /* ROUTE_BY_SIZES: rows of the first experts; offsets leave the rest unwritten */
    moejit_gemm_desc options; /* types, grouping, row orders, router weights, alignments, config */
    bool row_major;
    uint32_t padding; /* bytes of NaN after each row, of input, output and row-major weights */
    uint32_t min_rows;
    uint64_t seed;
    /* Changes an expert's random weights before they are packed. */
    void (*edit_weights)(const mj_layout *layout, const moejit_plain *plain);
    double (*input_at)(size_t row, size_t column); /* default: random */
} gemm_case;

moejit_gemm_desc desc_of_case(const gemm_case *c);

typedef struct gemm_data {
    const gemm_case *c;
    moejit_gemm_desc desc;
    moejit_gemm_args host, device;
    size_t rows, output_bytes, count_bytes;
    int32_t *ids;
    float *expected; /* [rows, n]; UNWRITTEN where the reference leaves the output alone */
    void *output;    /* the device's, after check_output() */
    size_t block_count;
    void *blocks[16];
} gemm_data;

/* Makes the data, on the host and the device, and runs the reference. */
void make_data(const gemm_case *c, gemm_data *data);
void free_data(gemm_data *data);

void poison_output(const gemm_data *data);

/* Checks the error, of the whole and of each row, and that nothing else was written. */
void check_output(gemm_data *data, const char *config);

/* Runs one config twice, and checks that it is right and gives the same bits. */
void check_config(gemm_data *data, const char *config);

/* The configs to test: the case's own, else each family that takes it, or with `every_candidate`
 * also all that tuning would try. */
size_t configs_of_case(const gemm_case *c, bool every_candidate,
                       char configs[][MOEJIT_CONFIG_SIZE]);
void check_case(const gemm_case *c, bool every_candidate);

/* Compiles what the cases need on all cores, as one by one would take minutes. */
void precompile_cases(const gemm_case *cases, size_t count, bool every_candidate);
