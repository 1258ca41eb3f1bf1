/* Seeded weights of any format, sized so that activations within -1..1 give outputs near 1. */
#pragma once

#include "formats/plain.h"

/* Fills arrays from mj_plain_alloc(). */
void mj_random_plain(const moejit_format *format, const mj_layout *layout, uint64_t *seed,
                     const moejit_plain *plain);

/* Draws the [n, k] codes of an element that has a codebook. */
void mj_random_vectors(const mj_layout *layout, uint64_t *seed, uint16_t *codes);

/* Writes one packed expert, of moejit_matrix_bytes(), to host memory. */
moejit_status mj_random_expert(const moejit_matrix *matrix, uint64_t seed, void *expert);

/* Floats are uniform in -1..1, but i8 and e2m1 are uniform over all their codes. For e2m1, `count`
 * is in bytes, each of which holds two numbers. */
void mj_random_numbers(void *array, uint32_t type, size_t count, uint64_t *seed);

/* Scales whose magnitudes are within a factor of four of 1. */
void mj_random_scales(void *array, uint32_t type, size_t count, uint64_t *seed);
