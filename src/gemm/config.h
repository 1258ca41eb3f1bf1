/* Configs as text: a family and its knobs, as in "hopper,rows=160,step=32". */
#pragma once

#include "gemm/family.h"

moejit_status mj_config_parse(const char *text, mj_config *config);
void mj_config_write(const mj_config *config, char text[MOEJIT_CONFIG_SIZE]);

/* Adds the knobs to the kernel's defines and its name. */
void mj_config_define(const mj_config *config, mj_spec *spec);

/* A set of families has a bit for each. */
uint32_t mj_family_bit(const mj_family *family);
moejit_status mj_families_parse(const char *names, uint32_t *set);

/* The same list may name "dependent-launch", which changes no kernel, and so is in no set. */
bool mj_disables_dependent_launch(const char *names);
