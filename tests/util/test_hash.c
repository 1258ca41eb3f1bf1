/* Checks SHA-256 against the published digests, and that the checksum detects damage. */
#include "support/testing.h"
#include "util/hash.h"

/* FIPS 180-2, appendix B, and the empty message. */
static const struct vector {
    const char *name, *text;
    size_t repeats;
    const char *digest;
} vectors[] = {
    {"empty", "", 1, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"},
    {"one block", "abc", 1, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"},
    {"two blocks", "abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq", 1,
     "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1"},
    {"a million", "aaaaaaaaaa", 100000,
     "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0"},
};

static void gives_the_published_digest(void **state)
{
    const struct vector *v = *state;
    char hex[65];
    mj_sha256 hash = mj_sha256_start();
    for (size_t i = 0; i < v->repeats; i++)
        mj_sha256_add(&hash, v->text, strlen(v->text));
    mj_sha256_finish(&hash, hex, sizeof hex);
    assert_string_equal(hex, v->digest);
}

static void checksum_sees_every_flip_and_cut(void **state)
{
    (void)state;
    uint8_t bytes[29] = {0};
    const uint64_t whole = mj_checksum(bytes, sizeof bytes);
    for (size_t bit = 0; bit < 8 * sizeof bytes; bit++) {
        bytes[bit / 8] ^= 1 << bit % 8;
        assert_int_not_equal(mj_checksum(bytes, sizeof bytes), whole);
        bytes[bit / 8] = 0;
        assert_int_not_equal(mj_checksum(bytes, bit / 8), whole);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(checksum_sees_every_flip_and_cut)};
    return run_table(gives_the_published_digest, vectors, NULL, NULL) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
