/* Configs as text: a family and its knobs, as in "hopper,rows=160,step=32". */
#pragma once

#include "gemm/family.h"

moejit_status mj_config_parse(const char *text, mj_config *config);
void mj_config_write(const mj_config *config, char text[MOEJIT_CONFIG_SIZE]);

/* Adds the knobs to the kernel's defines and its name. */
void mj_config_define(const mj_config *config, mj_spec *spec);

/* A set of families is a mask, whose bits follow the order of MJ_FAMILIES. */
uint32_t mj_family_bit(const mj_family *family);
moejit_status mj_families_parse(const char *names, uint32_t *set);

/* A list of disabled families may also name "dependent-launch", to turn PDL off. That changes no
 * kernel and no winner, so it has no bit in the mask. */
bool mj_disables_dependent_launch(const char *names);
