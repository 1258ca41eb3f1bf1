/* Expands the table of codebooks for the host, and looks single weights up in them. */
#include "formats/codebooks.h"

#define VECTORS(name, ...) static const uint32_t name##_vectors[] = {MJ_VECTORS_##name};
MJ_CODEBOOKS(VECTORS)

#define BITS(name, id, kind, bits, order) BITS_OF_##name = (bits),
enum { MJ_ELEMENTS(BITS) };

#define CHECK(name, vector, is_signed)                                                             \
    _Static_assert(sizeof name##_vectors == (vector) / 2 << (BITS_OF_##name - 1),                  \
                   #name ": every index must have a vector");
MJ_CODEBOOKS(CHECK)

#define ENTRY(name, vector, is_signed)                                                             \
    [MJ_ROW_OF_##                                                                                  \
        name] = {{vector, BITS_OF_##name - 1, is_signed}, name##_vectors, {MJ_LEVELS_##name}},
static const struct tables {
    mj_codebook book;
    const uint32_t *vectors;
    double levels[8];
} tables[MJ_TYPE_COUNT] = {MJ_CODEBOOKS(ENTRY)};

mj_codebook mj_codebook_of(uint32_t type)
{
    return tables[type < MJ_TYPE_COUNT ? type : MOEJIT_TYPE_NONE].book;
}

double mj_codebook_value(uint32_t type, uint32_t code, size_t column)
{
    const struct tables *t = &tables[type];
    const size_t index = code & ((1u << t->book.index_bits) - 1),
                 nibble = index * t->book.vector + column % t->book.vector;
    const uint32_t place = t->vectors[nibble / 8] >> nibble % 8 * 4 & 7;
    if (!(code >> t->book.index_bits & 1))
        return t->levels[place];
    return t->book.is_signed ? -t->levels[place] : t->levels[place + 4];
}
