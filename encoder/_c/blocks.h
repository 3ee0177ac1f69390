/* Write literals and matches as a block of deflate (RFC 1951), with Huffman codes of its own. */

#include "common.h"

enum {
    LONGEST_MATCH = 258,
    END_OF_BLOCK = 256,
    SYMBOLS = 286, /* literals, the end of a block, and the lengths of matches */
    DISTANCES = 30,
    LONGEST_CODE = 14, /* so that four codes and seven waiting bits fit a 64-bit word */
    BLOCK_BYTES = 200, /* the most that a block's header and end take */
};

typedef struct {
    uint8_t *next;
    uint64_t waiting; /* the bits that do not yet fill a byte */
    unsigned count;
} Bits;

typedef struct {
    uint16_t bits;
    uint16_t length;
} Code;

typedef struct {
    uint32_t literals_before; /* in its block */
    uint16_t length, distance;
} Match;

typedef struct {
    uint8_t *literals;
    Match *matches;
    size_t literal_count, match_count;
} Block;

typedef struct {
    uint32_t symbols[SYMBOLS], distances[DISTANCES];
} Counts;

static inline unsigned log2_of(unsigned number) {
    return 31u - (unsigned)__builtin_clz(number);
}

/* ---- Huffman codes ---- */

/* At most 56 bits may be added between two flushes. */
static inline void add_bits(Bits *out, uint64_t bits, unsigned count) {
    out->waiting |= bits << out->count;
    out->count += count;
}

static inline void add_code(Bits *out, Code code) {
    add_bits(out, code.bits, code.length);
}

/* Stores a whole word, of which only the full bytes count. */
static inline void flush(Bits *out) {
    memcpy(out->next, &out->waiting, sizeof out->waiting);
    out->next += out->count / 8;
    out->waiting >>= out->count & ~7u;
    out->count &= 7;
}

static inline void put_bits(Bits *out, uint64_t bits, unsigned count) {
    add_bits(out, bits, count);
    flush(out);
}

static uint16_t reversed(unsigned bits, unsigned count) {
    unsigned result = 0;
    for (; count--; bits >>= 1) {
        result = result << 1 | (bits & 1);
    }
    return (uint16_t)result;
}

static int by_value(const void *a, const void *b) {
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

/* Huffman's algorithm. `leaves` are count << 16 | symbol, at least two, from the rarest on. No
 * count is taken to be under `floor`. Returns the longest length. */
static unsigned set_lengths(Code *codes, const uint64_t *leaves, size_t count, uint64_t floor) {
    uint64_t weights[2 * SYMBOLS]; /* a tree has one inner node fewer than it has leaves */
    uint16_t parents[2 * SYMBOLS], depths[2 * SYMBOLS];
    for (size_t i = 0; i < count; i++) {
        weights[i] = leaves[i] >> 16 > floor ? leaves[i] >> 16 : floor;
    }
    size_t leaf = 0, inner = count, root = 2 * count - 2;
    for (size_t node = count; node <= root; node++) {
        weights[node] = 0;
        for (int children = 0; children < 2; children++) {
            bool is_leaf = leaf < count && (inner == node || weights[leaf] <= weights[inner]);
            size_t child = is_leaf ? leaf++ : inner++;
            weights[node] += weights[child];
            parents[child] = (uint16_t)node;
        }
    }
    depths[root] = 0;
    for (size_t node = root; node--;) {
        depths[node] = (uint16_t)(depths[parents[node]] + 1);
    }
    for (size_t i = 0; i < count; i++) {
        codes[leaves[i] & 0xFFFF].length = depths[i];
    }
    return depths[0];
}

/* The first two symbols always get a code, since a decoder may refuse a table with only one. */
static void make_codes(Code *codes, const uint32_t *counts, size_t symbols) {
    uint64_t leaves[SYMBOLS], floor = 1;
    size_t used = 0;
    for (size_t symbol = 0; symbol < symbols; symbol++) {
        codes[symbol] = (Code){0, 0};
        if (counts[symbol] || symbol < 2) {
            leaves[used++] = (uint64_t)counts[symbol] << 16 | symbol;
        }
    }
    qsort(leaves, used, sizeof *leaves, by_value);
    while (set_lengths(codes, leaves, used, floor) > LONGEST_CODE) {
        floor *= 4;
    }

    unsigned next[LONGEST_CODE + 2] = {0}; /* the next code of each length */
    for (size_t symbol = 0; symbol < symbols; symbol++) {
        if (codes[symbol].length) {
            next[codes[symbol].length + 1]++;
        }
    }
    for (size_t length = 1; length <= LONGEST_CODE; length++) {
        next[length] = 2 * (next[length] + next[length - 1]);
    }
    for (size_t symbol = 0; symbol < symbols; symbol++) {
        codes[symbol].bits = reversed(next[codes[symbol].length]++, codes[symbol].length);
    }
}

/* Makes the codes for a block, and writes its header, in which each length takes four bits. */
static void start_block(Bits *out, Counts *counts, Code *symbols, Code *distances) {
    counts->symbols[END_OF_BLOCK] = 1;
    make_codes(symbols, counts->symbols, SYMBOLS);
    make_codes(distances, counts->distances, DISTANCES);
    put_bits(out, 2 << 1, 3); /* not the last block, and with codes of its own */
    put_bits(out, (SYMBOLS - 257) | (DISTANCES - 1) << 5 | (19 - 4) << 10, 14);
    put_bits(out, 0, 3 * 3); /* the three codes that repeat a length are unused */
    for (int length = 0; length < 16; length++) {
        put_bits(out, 4, 3);
    }
    for (size_t i = 0; i < SYMBOLS; i++) {
        put_bits(out, reversed(symbols[i].length, 4), 4);
    }
    for (size_t i = 0; i < DISTANCES; i++) {
        put_bits(out, reversed(distances[i].length, 4), 4);
    }
}

/* ---- Blocks ---- */

/* A length or a distance, as a symbol and the extra bits that follow its code. */
typedef struct {
    unsigned symbol, extra, extra_count;
} Split;

static inline Split split_length(unsigned length) {
    if (length == LONGEST_MATCH) {
        return (Split){SYMBOLS - 1, 0, 0};
    }
    unsigned number = length - 3;
    unsigned count = log2_of(number | 4) - 2;
    return (Split){257 + 4 * count + (number >> count), number & ((1u << count) - 1), count};
}

static inline Split split_distance(unsigned distance) {
    unsigned number = distance - 1;
    unsigned count = log2_of(number | 2) - 1;
    return (Split){2 * count + (number >> count), number & ((1u << count) - 1), count};
}

/* Counts `stride` times the first word of every `stride`. */
static void count_literals(Counts *counts, const uint8_t *bytes, size_t length, unsigned stride) {
    uint32_t lanes[4][256] = {{0}}; /* so that equal neighbours need not wait for one counter */
    size_t start = 0;
    for (; start + 8 <= length; start += 8 * stride) {
        for (size_t i = 0; i < 8; i++) {
            lanes[i % 4][bytes[start + i]]++;
        }
    }
    for (; start < length; start++) {
        lanes[0][bytes[start]]++;
    }
    for (size_t i = 0; i < 256; i++) {
        counts->symbols[i] += stride * (lanes[0][i] + lanes[1][i] + lanes[2][i] + lanes[3][i]);
    }
}

/* Returns the number of their extra bits. */
VECTORISED static size_t count_matches(Counts *counts, const Match *matches, size_t count) {
    size_t extra_bits = 0;
    for (size_t i = 0; i < count; i++) {
        Split length = split_length(matches[i].length);
        Split distance = split_distance(matches[i].distance);
        counts->symbols[length.symbol]++;
        counts->distances[distance.symbol]++;
        extra_bits += length.extra_count + distance.extra_count;
    }
    return extra_bits;
}

/* The codes of `group` literals are joined first, so that groups hardly wait for each other. */
static inline void put_literals(Bits *out, const Code *codes, const uint8_t *next,
                                const uint8_t *end, int group) {
    for (; end - next >= group; next += group) {
        Bits joined = {NULL, 0, 0};
        for (int i = 0; i < group; i++) {
            add_code(&joined, codes[next[i]]);
        }
        put_bits(out, joined.waiting, joined.count);
    }
    for (; next < end; next++) {
        put_bits(out, codes[*next].bits, codes[*next].length);
    }
}

VECTORISED static void write_block(Bits *stream, Block block, Counts *counts) {
    Code symbols[SYMBOLS], distances[DISTANCES];
    start_block(stream, counts, symbols, distances);
    Bits out = *stream; /* a copy, which the compiler can keep in registers */
    const uint8_t *next = block.literals;
    for (size_t i = 0; i < block.match_count; i++) {
        Match match = block.matches[i];
        put_literals(&out, symbols, next, block.literals + match.literals_before, 3);
        next = block.literals + match.literals_before;
        Split length = split_length(match.length);
        Split distance = split_distance(match.distance);
        add_code(&out, symbols[length.symbol]); /* these four take at most 14 + 5 + 14 + 13 bits */
        add_bits(&out, length.extra, length.extra_count);
        add_code(&out, distances[distance.symbol]);
        put_bits(&out, distance.extra, distance.extra_count);
    }
    put_literals(&out, symbols, next, block.literals + block.literal_count, 4);
    put_bits(&out, symbols[END_OF_BLOCK].bits, symbols[END_OF_BLOCK].length);
    *stream = out;
}
