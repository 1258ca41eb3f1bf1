/* Writing and parsing plan records. record.h shows the format. */
#include "api/record.h"

#include <ctype.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define VERSION "v1"
#define SPACES " \t\r\n"

/* The one field that is the record's own, and not its descriptor's. */
static const mj_desc_field own_fields[] = {
    {"disabled_families", offsetof(mj_record, disabled_families), sizeof(char *), MJ_FIELD_TEXT},
    {0}};

static void start_record(mj_record *record, mj_plan_kind kind)
{
    memset(record, 0, sizeof *record);
    record->kind = kind;
    record->desc.layer.struct_size = (uint32_t)mj_descs[kind].size; /* first in every desc */
}

moejit_status mj_record_init(mj_record *record, mj_plan_kind kind, const void *desc)
{
    char name[32];
    start_record(record, kind);
    snprintf(name, sizeof name, "moejit_%s_desc", mj_descs[kind].name);
    if (mj_descs[kind].size)
        MJ_TRY(mj_read_struct(&record->desc, mj_descs[kind].size, desc, name));
    record->desc.layer.struct_size = (uint32_t)mj_descs[kind].size;
    return MOEJIT_OK;
}

/* Floats are parsed and written in the C locale, since the host's may spell 2.5 with a comma. */
static bool parse_float(const char *text, float *value)
{
    char *end = NULL;
    const locale_t c = newlocale(LC_ALL_MASK, "C", 0);
    if (!c)
        return false;
    *value = strtof_l(text, &end, c);
    freelocale(c);
    return end != text && !*end && !isnan(*value);
}

static void write_float(float value, mj_buffer *text)
{
    char shortest[32];
    const locale_t c = newlocale(LC_ALL_MASK, "C", 0), before = uselocale(c);
    float back = NAN;
    for (int digits = 6; digits <= 9 && back != value; digits++) {
        snprintf(shortest, sizeof shortest, "%.*g", digits, value);
        parse_float(shortest, &back);
    }
    uselocale(before);
    if (c)
        freelocale(c);
    text->failed |= !c;
    mj_buffer_printf(text, "%s", shortest);
}

/* An enum or a format with no name writes nothing. Planning refuses such values, except in a linear
 * that the layer doesn't use. */
static void write_value(const mj_record *r, const mj_desc_field *f, const void *at, mj_buffer *text)
{
    char format[MOEJIT_FORMAT_NAME_SIZE];
    uint64_t number = 0;
    switch (f->type) {
    case MJ_FIELD_NUMBER:
        memcpy(&number, at, f->size);
        mj_buffer_printf(text, "%" PRIu64, number);
        break;
    case MJ_FIELD_ENUM:
        if (f->namer(*(const uint32_t *)at))
            mj_buffer_printf(text, "%s", f->namer(*(const uint32_t *)at));
        break;
    case MJ_FIELD_FLOAT: write_float(*(const float *)at, text); break;
    case MJ_FIELD_FORMAT:
        if (moejit_format_name(at, format) == MOEJIT_OK)
            mj_buffer_printf(text, "%s", format);
        break;
    case MJ_FIELD_TEXT:
        for (const unsigned char *c = *(const unsigned char *const *)at; *c; c++)
            mj_buffer_printf(text, *c <= ' ' || *c > '~' || strchr("%'", *c) ? "%%%02X" : "%c", *c);
        break;
    default:
        for (uint32_t i = 0; i < r->desc.gemm.bucket_count; i++)
            mj_buffer_printf(text, "%s%u", i ? "," : "", r->desc.gemm.buckets[i]);
    }
}

static void write_fields(const mj_record *r, const mj_desc_field *fields, const void *base,
                         const char *prefix, mj_buffer *line)
{
    for (const mj_desc_field *f = fields; f->name; f++) {
        const void *at = (const char *)base + f->offset;
        char path[64] = "";
        mj_buffer value = {0};
        mj_append(path, sizeof path, "%s%s%s", prefix, f->name, f->members ? "." : "");
        if (f->members)
            write_fields(r, f->members, at, path, line);
        else if (!mj_all_zero(at, f->size))
            write_value(r, f, at, &value);
        if (value.size)
            mj_buffer_printf(line, " %s=%s", path, value.data);
        line->failed |= value.failed;
        mj_buffer_free(&value);
    }
}

void mj_record_write(const mj_record *record, mj_buffer *line)
{
    mj_buffer_printf(line, VERSION " %s", mj_descs[record->kind].name);
    write_fields(record, mj_descs[record->kind].members, &record->desc, "", line);
    write_fields(record, own_fields, record, "", line);
}

static bool parse_text(mj_record *r, const char *value, const char **field)
{
    *field = *value ? r->texts + r->text_bytes : NULL;
    for (; r->text_bytes < sizeof r->texts; value++) {
        char c = *value;
        if (c == '%') {
            if (!isxdigit((unsigned char)value[1]) || !isxdigit((unsigned char)value[2]))
                return false;
            c = (char)strtoul((char[]){value[1], value[2], '\0'}, NULL, 16);
            value += 2;
        }
        r->texts[r->text_bytes++] = c;
        if (!c)
            return !*value;
    }
    return false;
}

static bool parse_buckets(mj_record *r, const char *value)
{
    moejit_gemm_desc *d = &r->desc.gemm;
    char item[16];
    uint64_t bound;
    d->buckets = *value ? r->buckets : NULL;
    for (d->bucket_count = 0; (value = mj_next_item(value, ",", item, sizeof item));) {
        if (d->bucket_count == MJ_MAX_BUCKETS || !mj_parse_number(item, UINT32_MAX, &bound))
            return false;
        r->buckets[d->bucket_count++] = (uint32_t)bound;
    }
    return true;
}

/* The message says what the field takes. */
static moejit_status parse_value(mj_record *r, const mj_desc_field *f, const char *value, void *at)
{
    const uint64_t most = f->size == 8 ? UINT64_MAX : UINT32_MAX;
    uint64_t number;
    switch (f->type) {
    case MJ_FIELD_NUMBER:
        if (!mj_parse_number(value, most, &number))
            return mj_fail(MOEJIT_ERR_INVALID, "give a whole number up to %" PRIu64, most);
        memcpy(at, &number, f->size);
        return MOEJIT_OK;
    case MJ_FIELD_ENUM:
        return mj_find_name(f->namer, value, at)
                   ? MOEJIT_OK
                   : mj_fail(MOEJIT_ERR_INVALID, "give %s", mj_choices_of(f->namer).text);
    case MJ_FIELD_FLOAT:
        return parse_float(value, at) ? MOEJIT_OK : mj_fail(MOEJIT_ERR_INVALID, "give a number");
    case MJ_FIELD_FORMAT: return moejit_format_parse(value, at);
    case MJ_FIELD_TEXT:
        return parse_text(r, value, at)
                   ? MOEJIT_OK
                   : mj_fail(MOEJIT_ERR_INVALID, "give a short text, with %%25 for each %%");
    default:
        return parse_buckets(r, value)
                   ? MOEJIT_OK
                   : mj_fail(MOEJIT_ERR_INVALID, "give up to %d token counts, as in 16,256",
                             MJ_MAX_BUCKETS);
    }
}

/* Follows a path such as "routed.up.config", and moves `*at` from the struct to that field. */
static const mj_desc_field *find_field(const mj_desc_field *fields, const char *path, char **at)
{
    const size_t length = strcspn(path, ".");
    for (const mj_desc_field *f = fields; f->name; f++) {
        if (strlen(f->name) == length && !strncmp(f->name, path, length) &&
            !f->members == !path[length]) {
            *at += f->offset;
            return f->members ? find_field(f->members, path + length + 1, at) : f;
        }
    }
    return NULL;
}

static moejit_status set_field(mj_record *r, char *setting)
{
    const char *name = strsep(&setting, "=");
    if (!setting)
        return mj_fail(MOEJIT_ERR_INVALID, "\"%.80s\" is not name=value", name);
    char *at = (char *)r;
    const mj_desc_field *f = find_field(own_fields, name, &at);
    if (!f) {
        at = (char *)&r->desc;
        f = find_field(mj_descs[r->kind].members, name, &at);
    }
    if (!f)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "a %s has no field \"%.80s\"",
                       mj_descs[r->kind].name, name);
    const moejit_status status = parse_value(r, f, setting, at);
    return status == MOEJIT_OK
               ? status
               : mj_fail(status, "%s=%.80s: %s", name, setting, moejit_last_error());
}

static moejit_status check_length(size_t length)
{
    return length < MJ_MAX_RECORD_BYTES
               ? MOEJIT_OK
               : mj_fail(MOEJIT_ERR_INVALID, "a plan must be under %d bytes", MJ_MAX_RECORD_BYTES);
}

moejit_status mj_record_set(mj_record *record, const char *settings)
{
    char setting[MJ_MAX_RECORD_BYTES];
    MJ_TRY(check_length(strlen(settings)));
    while ((settings = mj_next_item(settings, SPACES, setting, sizeof setting)))
        MJ_TRY(set_field(record, setting));
    return MOEJIT_OK;
}

moejit_status mj_record_parse(const char *line, mj_record *record)
{
    char version[32] = "", op[32] = "";
    uint32_t kind;
    line = mj_next_item(mj_next_item(line, SPACES, version, sizeof version), SPACES, op, sizeof op);
    if (strcmp(version, VERSION) != 0)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED,
                       "a plan begins with its format's version, " VERSION ", not \"%s\"", version);
    if (!line || !mj_find_name(mj_name_kind, op, &kind))
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "the op is \"%s\"; give %s", op,
                       mj_choices_of(mj_name_kind).text);
    start_record(record, kind);
    return mj_record_set(record, line);
}

const char *mj_records_next(const mj_records *records, const char *line)
{
    const size_t at = line ? (size_t)(line - records->lines.data) + strlen(line) + 1 : 0;
    return at < records->lines.size ? records->lines.data + at : NULL;
}

static moejit_status add_line(mj_records *records, const mj_buffer *line)
{
    MJ_TRY(mj_buffer_status(line));
    MJ_TRY(check_length(line->size));
    for (const char *old = NULL; (old = mj_records_next(records, old));)
        if (!strcmp(old, line->data))
            return MOEJIT_OK;
    if (records->count == MJ_MAX_RECORDS)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "there are over %d different plans", MJ_MAX_RECORDS);
    records->count++;
    mj_buffer_append(&records->lines, line->data, line->size + 1);
    return mj_buffer_status(&records->lines);
}

moejit_status mj_records_add(mj_records *records, const mj_record *record)
{
    mj_buffer line = {0};
    mj_record_write(record, &line);
    const moejit_status status = add_line(records, &line);
    mj_buffer_free(&line);
    return status;
}

static moejit_status parse_line(mj_records *records, const char *text, size_t length)
{
    char line[MJ_MAX_RECORD_BYTES];
    mj_record record;
    MJ_TRY(check_length(length));
    if (memchr(text, '\0', length))
        return mj_fail(MOEJIT_ERR_CORRUPT, "it holds a NUL, so the file is not UTF-8 text");
    *(char *)mempcpy(line, text, length) = '\0';
    const char first = line[strspn(line, SPACES)];
    if (!first || first == '#')
        return MOEJIT_OK;
    MJ_TRY(mj_record_parse(line, &record));
    return mj_records_add(records, &record);
}

moejit_status mj_records_parse(mj_records *records, const char *text, size_t size)
{
    if (size > MJ_MAX_RECORDS_BYTES)
        return mj_fail(MOEJIT_ERR_CORRUPT, "it is over %d bytes", MJ_MAX_RECORDS_BYTES);
    size_t at = size >= 3 && !memcmp(text, "\xef\xbb\xbf", 3) ? 3 : 0; /* a UTF-8 BOM */
    for (size_t number = 1; at < size; number++) {
        const char *end = memchr(text + at, '\n', size - at);
        const size_t length = end ? (size_t)(end - text) - at : size - at;
        const moejit_status status = parse_line(records, text + at, length);
        if (status != MOEJIT_OK)
            return mj_fail(status, "line %zu: %s", number, moejit_last_error());
        at += length + 1;
    }
    return MOEJIT_OK;
}
