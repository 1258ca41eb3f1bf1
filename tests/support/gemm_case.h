/* One GEMM, described by a table row, and run against the C reference. */
#pragma once

#include "desc/gemm.h"
#include "formats/plain.h"
#include "support/gpu.h"

enum { UNWRITTEN = 0xff };

typedef double number_fn(size_t row, size_t column);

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
    bool row_major, column_major; /* of the weights; by default they are packed */
    bool earlier_layout;          /* for 8-bit input: PACKED_8BIT_V1 in place of V2 */
    bool scales_by_column;
    uint32_t
        padding; /* bytes of NaN after each line of a matrix, and a line of them after the last */
    uint32_t min_rows;
    uint32_t destinations; /* for scatter-add: random ones among so many; by default, the tokens */
    uint32_t runs;         /* that must give the same bits; default 2 */
    uint64_t seed;
    /* Changes an expert's random weights before they are packed. */
    void (*edit_weights)(const mj_layout *layout, const moejit_plain *plain);
    void (*edit_scales)(uint8_t *scales, size_t bytes, bool of_input);
    number_fn *input_at, *weight_at; /* default: random */
} gemm_case;

moejit_gemm_desc desc_of_case(const gemm_case *c);

typedef struct host_matrix {
    mj_strided strided;
    mj_extent extent;
    size_t bytes;
} host_matrix;

typedef struct gemm_data {
    const gemm_case *c;
    mj_gemm_shape shape;
    moejit_gemm_desc desc;
    moejit_gemm_args host, device;
    size_t routes, rows, output_bytes, count_bytes; /* `rows` are the output's */
    host_matrix initial;                            /* the output before a run */
    int32_t *ids;
    float *expected; /* [rows, n]; UNWRITTEN where the reference leaves the output alone */
    void *output;    /* the device's, after check_output() */
    size_t block_count;
    void *blocks[20];
} gemm_data;

/* Makes the data, on the host and the device, and runs the reference. */
void make_data(const gemm_case *c, gemm_data *data);
void free_data(gemm_data *data);

char *output_at(const gemm_data *data, const void *output, size_t row, size_t feature);

void poison_output(const gemm_data *data);

/* Checks the error, of the whole and of each row, and that nothing else was written. Returns the
 * first. */
double check_output(gemm_data *data, const char *config);

/* Runs one config again and again, and checks that it is right and gives the same bits. */
void check_config(gemm_data *data, const char *config);

/* The configs to test: the case's own, else each family that takes it, or with `every_candidate`
 * also all that tuning would try. */
size_t configs_of_case(const gemm_case *c, bool every_candidate,
                       char configs[][MOEJIT_CONFIG_SIZE]);
void check_case(const gemm_case *c, bool every_candidate);

/* Compiles what the cases need on all cores, as one by one would take minutes. */
void precompile_cases(const gemm_case *cases, size_t count, bool every_candidate);
