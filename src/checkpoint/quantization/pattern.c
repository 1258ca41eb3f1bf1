/* Each part of a pattern, as it is read, maps the set of places in the text where a match of it may
 * start to the set where one may end. So nothing is compiled, and nothing backtracks. */
#include "checkpoint/quantization/pattern.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_TEXT = 127, MAX_NESTING = 32, MAX_STEPS = 100000 };

__extension__ typedef unsigned __int128 set; /* of places, or of ASCII characters */

typedef struct matcher {
    const char *at; /* in the pattern */
    const char *text;
    unsigned length, nesting, steps;
    const char *problem;
} matcher;

static set only(unsigned member)
{
    return member < 128 ? (set)1 << member : 0;
}

static set span(unsigned first, unsigned last)
{
    return (only(last) << 1) - only(first);
}

static set refuse(matcher *m, const char *problem)
{
    m->problem = m->problem ? m->problem : problem;
    m->at = "";
    return 0;
}

/* False once there is a problem. */
static bool step(matcher *m)
{
    if (++m->steps > MAX_STEPS)
        refuse(m, "it takes over 100000 steps");
    return !m->problem;
}

static bool take(matcher *m, const char *token)
{
    const bool found = *m->at == *token && !strncmp(m->at, token, strlen(token));
    m->at += found ? strlen(token) : 0;
    return found;
}

/* A literal or an escape. `code` gets the character, or -1 for a class such as \d. */
static set read_character(matcher *m, int *code)
{
    const set digits = span('0', '9'), word = digits | span('a', 'z') | span('A', 'Z') | only('_');
    const bool escaped = take(m, "\\");
    const unsigned char c = (unsigned char)*m->at;
    *code = -1;
    if (!c || c > 127)
        return refuse(m, c ? "it is not ASCII" : "it ends too soon");
    m->at++;
    if (!escaped || c == '_' || !(word & only(c))) {
        *code = c;
        return only(c);
    }
    const set spaces = span('\t', '\r') | span(0x1c, ' ');
    const char *const letters = "dwsDWS", *letter = strchr(letters, c);
    const set classes[] = {digits, word, spaces, ~digits, ~word, ~spaces};
    return letter ? classes[letter - letters]
                  : refuse(m, "it has an escape other than \\d, \\w, \\s and their opposites");
}

static set read_brackets(matcher *m)
{
    const bool negated = take(m, "^");
    set characters = 0;
    do {
        int first, last;
        characters |= read_character(m, &first);
        if (strncmp(m->at, "-]", 2) != 0 && take(m, "-")) {
            read_character(m, &last);
            characters |= first >= 0 && first <= last ? span((unsigned)first, (unsigned)last)
                                                      : refuse(m, "it has an invalid range");
        }
    } while (step(m) && !take(m, "]"));
    return negated ? ~characters : characters;
}

/* False, with nothing read, if no quantifier follows. */
static bool read_quantifier(matcher *m, unsigned long *least, unsigned long *most)
{
    static const char digits[] = "0123456789";
    const char *c = m->at;
    *least = *c == '+';
    *most = *c == '?' ? 1 : -1ul;
    if (*c == '{') {
        const char *comma = c + 1 + strspn(c + 1, digits),
                   *end = *comma == ',' ? comma + 1 + strspn(comma + 1, digits) : comma;
        m->steps += (unsigned)(end - c);
        if (*end != '}' || end == c + 1)
            return false;
        *least = strtoul(c + 1, NULL, 10);
        *most = end == comma ? *least : end == comma + 1 ? *most : strtoul(comma + 1, NULL, 10);
        c = end;
    } else if (!*c || !strchr("*+?", *c)) {
        return false;
    }
    m->at = c + 1;
    take(m, "?"); /* laziness doesn't change whether a pattern matches */
    return *least <= *most || refuse(m, "it has an invalid range");
}

static set match_alternatives(matcher *m, set from);

static set match_group(matcher *m, set from)
{
    if (++m->nesting > MAX_NESTING)
        return refuse(m, "its groups nest over 32 deep");
    const set to = match_alternatives(m, from);
    m->nesting--;
    return take(m, ")") ? to : refuse(m, "it ends too soon");
}

static set look_ahead(matcher *m, set from, bool wanted)
{
    const char *start = m->at;
    set kept = match_group(m, 0); /* finds the group's end, even if there is no place to try */
    for (unsigned place = 0; place <= m->length && !m->problem; place++) {
        if (from & only(place)) {
            m->at = start;
            kept |= (match_group(m, only(place)) != 0) == wanted ? only(place) : 0;
        }
    }
    return kept;
}

static set match_atom(matcher *m, set from)
{
    unsigned long least, most;
    int code;
    if (!step(m))
        return 0;
    if (take(m, "(?=") || take(m, "(?!"))
        return look_ahead(m, from, m->at[-1] == '=');
    if (take(m, "(?:"))
        return match_group(m, from);
    if (take(m, "("))
        return *m->at == '?' ? refuse(m, "it has a group other than (), (?:), (?=) and (?!)")
                             : match_group(m, from);
    if (take(m, "^") || take(m, "$"))
        return from & only(m->at[-1] == '^' ? 0 : m->length);
    if (read_quantifier(m, &least, &most))
        return refuse(m, "a quantifier follows nothing that can repeat");

    const set characters = take(m, ".")   ? ~only('\n')
                           : take(m, "[") ? read_brackets(m)
                                          : read_character(m, &code);
    set to = 0;
    for (unsigned place = 0; from >> place && place < m->length; place++)
        if (from & only(place) && characters & only((unsigned char)m->text[place]))
            to |= only(place + 1);
    return to;
}

static set match_repeats(matcher *m, set from)
{
    const char *atom = m->at;
    unsigned long least, most;
    set latest = match_atom(m, from);
    if (!read_quantifier(m, &least, &most))
        return latest;
    const char *end = m->at;
    set to = least ? 0 : from;
    for (unsigned long count = 1; count <= most && latest && !m->problem; count++) {
        if (count >= least) {
            latest &= ~to;
            to |= latest;
        }
        m->at = atom;
        latest = latest && count < most ? match_atom(m, latest) : 0;
    }
    m->at = m->problem ? "" : end;
    return to;
}

static set match_alternatives(matcher *m, set from)
{
    set to = 0;
    do {
        set reached = from;
        while (*m->at && *m->at != '|' && *m->at != ')')
            reached = match_repeats(m, reached);
        to |= reached;
    } while (step(m) && take(m, "|"));
    return to;
}

moejit_status mj_pattern_matches(const char *pattern, const char *text, bool *matches)
{
    matcher m = {pattern, text, (unsigned)strnlen(text, MAX_TEXT + 1)};
    if (m.length > MAX_TEXT)
        return mj_fail(MOEJIT_ERR_UNSUPPORTED, "the name %s is too long to match", text);
    *matches = match_alternatives(&m, only(0)) != 0;
    if (*m.at)
        refuse(&m, "it has a ) too many");
    return m.problem ? mj_fail(MOEJIT_ERR_UNSUPPORTED,
                               "the pattern \"%.200s\" is not supported: %s", pattern, m.problem)
                     : MOEJIT_OK;
}
