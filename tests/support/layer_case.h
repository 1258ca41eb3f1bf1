/* One layer, described by a table row, and run against the C reference. */
#pragma once

#include "desc/layer.h"
#include "support/gpu.h"

/* Zeros are the library's defaults. */
typedef struct layer_case {
    const char *name, *format;
    uint32_t experts, top_k, tokens, hidden, width;
    moejit_layer_desc options; /* its linears lack their weights, but for a layout in place */
    const char *other_format;  /* of down and of a separate gate; default: the same */
    const char *config;
    const char *expression; /* the device runs it in place of the options' function */
    uint32_t shared_width;
    uint32_t latent;           /* the routed experts' size, if it is not `hidden` */
    uint32_t padding;          /* bytes after each row of the input and the output */
    bool invalid_ids;          /* among the rest; token 0 has only such */
    const char *router_format; /* of the router's linear, if the layer makes its own logits */
    const char *second_format; /* of every third expert, and another third in each linear */
    uint64_t seed;
} layer_case;

moejit_layer_desc desc_of_layer(const layer_case *c);

typedef struct buffer {
    void *host, *device;
    size_t bytes;
} buffer;

typedef struct layer_data {
    const layer_case *c;
    mj_layer_shape shape;
    moejit_layer_desc desc;
    moejit_layer_args host, device;
    moejit_plan *plan;
    size_t rows, output_bytes;
    char *expected, *output; /* `output` is the device's, after check_layer() */
    size_t buffer_count;
    buffer buffers[48]; /* all that the layer reads */
} layer_data;

/* Makes the plan and the data, on the host and the device, and runs the reference. */
void make_layer(const layer_case *c, layer_data *data);
void free_layer(layer_data *data);

/* Fills the output and the workspace with NaNs. */
void poison_layer(const layer_data *data, const moejit_layer_args *args);

/* Checks an output of the device: the error of the whole and of each row, and that nothing else
 * was written. */
void check_layer(layer_data *data, const void *output);

/* Compiles what the cases need on all cores. */
void precompile_layers(const layer_case *cases, size_t count);
