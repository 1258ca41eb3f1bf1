/* Which formats and matrices are valid, and their packed geometry. */
#pragma once

#include "formats/layout.h"
#include "formats/types.h"

#include <moejit/format.h>

enum { MJ_MAX_DIMENSION = 1 << 24 };

static inline bool mj_has_super_scales(const moejit_format *format)
{
    const uint32_t scale = format->scale;
    return scale == MOEJIT_TYPE_U8 || scale == MOEJIT_TYPE_I8 || scale == MOEJIT_TYPE_U4 ||
           scale == MOEJIT_TYPE_ODD4 || scale == MOEJIT_TYPE_I6;
}

static inline uint32_t mj_zero_type(const moejit_format *format)
{
    if (format->zero == MOEJIT_ZERO_NONE)
        return MOEJIT_TYPE_NONE;
    return format->zero == MOEJIT_ZERO_INT ? MOEJIT_TYPE_U8 : format->scale;
}

static inline bool mj_is_packed_8bit(uint32_t layout)
{
    return layout == MOEJIT_LAYOUT_PACKED_8BIT_V1 || layout == MOEJIT_LAYOUT_PACKED_8BIT_V2;
}

/* The layout to which moejit's tools pack a format for 8-bit activations. It is the earliest that
 * has the fastest bytes, because stored winners are found by the layout's id. */
static inline uint32_t mj_8bit_layout_for(const moejit_format *format)
{
    return format->element == MOEJIT_TYPE_E2M1 ? MOEJIT_LAYOUT_PACKED_8BIT_V2
                                               : MOEJIT_LAYOUT_PACKED_8BIT_V1;
}

static inline bool mj_is_packed(uint32_t layout)
{
    return layout == MOEJIT_LAYOUT_PACKED_V1 || mj_is_packed_8bit(layout);
}

moejit_status mj_format_check(const moejit_format *format);

/* Checks the matrix and computes its layout. For a matrix that is read in place, only the sizes in
 * the layout are meaningful, not the offsets. */
moejit_status mj_matrix_layout(const moejit_matrix *matrix, mj_layout *layout);

/* A format's name by value, for use in messages. An invalid format is named "invalid". */
typedef struct mj_name {
    char text[MOEJIT_FORMAT_NAME_SIZE];
} mj_name;
mj_name mj_format_name(const moejit_format *format);
