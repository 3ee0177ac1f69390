/* A deflate (RFC 1951) for images. It works in bands of rows that stay in a core's cache.
 *
 * A photo has hardly any repeats, so its bytes only get Huffman codes, which is very quick. Text,
 * charts and grey pictures need matches. A sample of each band decides which of the two it gets.
 */

#include "deflate.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "words are loaded and stored as they lie in memory"
#endif
#if defined(__x86_64__) && defined(__GLIBC__) && __GNUC__ >= 12 /* AVX2, and quicker shifts too */
#define VECTORISED __attribute__((target_clones("arch=x86-64-v3", "default")))
#elif defined(__x86_64__) && defined(__GLIBC__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

enum {
    BAND_BYTES = 128 << 10,
    SAMPLE_BYTES = 6 << 10,
    WINDOW = 32 << 10, /* how far back a match may reach */
    SLACK = 8,         /* after each buffer, for the words that are loaded or stored at its end */
    HASH_BITS = 14,
    SHORTEST_MATCH = 6, /* matches are whole pixels, which spares two searches in three */
    LONGEST_MATCH = 258,
    ITEMS_A_BLOCK = 32 << 10, /* literals and matches, after which a block ends with its band */
    END_OF_BLOCK = 256,
    SYMBOLS = 286, /* literals, the end of a block, and the lengths of matches */
    DISTANCES = 30,
    LONGEST_CODE = 14, /* so that four codes and seven waiting bits fit a 64-bit word */
    BLOCK_BYTES = 200, /* the most that a block's header and end take */
};
enum { NONE, SUB, UP, AVERAGE, PAETH }; /* PNG's filters */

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

typedef struct {
    Bits out;
    uint8_t *band; /* the `history` bytes before it are the end of the earlier bands */
    size_t history;
    uint32_t offset;                 /* of the band in the whole stream; it may wrap around */
    uint32_t latest[1 << HASH_BITS]; /* the offset at which each hash was last seen */
    size_t scanline;                 /* its length in bytes */
    Block block;                     /* the one that is not written yet */
} Writer;

static inline uint64_t load_word(const uint8_t *bytes) {
    uint64_t word;
    memcpy(&word, bytes, sizeof word);
    return word;
}

static inline size_t least(size_t a, size_t b) { return a < b ? a : b; }

static inline unsigned log2_of(unsigned number) { return 31u - (unsigned)__builtin_clz(number); }

/* ---- Rows ---- */

/* Writes 3 * width bytes, and one more that the next row overwrites. */
static void drop_fourth_bytes(uint8_t *restrict rgb, const uint8_t *restrict pixels, size_t width) {
    for (size_t x = 0; x < width; x++) memcpy(rgb + 3 * x, pixels + 4 * x, 4);
}

VECTORISED static void subtract(uint8_t *restrict rgb, const uint8_t *restrict pixels,
                                const uint8_t *restrict others, size_t width) {
    enum { STEP = 256 };
    uint8_t differences[4 * STEP];
    for (size_t x = 0; x < width; x += STEP) {
        size_t count = least(STEP, width - x);
        for (size_t i = 0; i < 4 * count; i++)
            differences[i] = (uint8_t)(pixels[4 * x + i] - others[4 * x + i]);
        drop_fourth_bytes(rgb + 3 * x, differences, count);
    }
}

/* Whether a filtered row has what its filter makes of an alpha of 255 in every pixel. */
VECTORISED static bool is_opaque(const uint8_t *row, size_t width, bool is_top) {
    static const uint8_t first[2][5] = {{255, 255, 0, 128, 0}, {255, 255, 255, 255, 255}};
    static const uint8_t others[2][5] = {{255, 0, 0, 0, 0}, {255, 0, 255, 128, 0}};
    if (row[0] > PAETH || row[4] != first[is_top][row[0]]) return false;
    uint32_t expected = (uint32_t)others[is_top][row[0]] << 24, differences = 0;
    for (size_t x = 1; x < width; x++) {
        uint32_t pixel;
        memcpy(&pixel, row + 1 + 4 * x, 4);
        differences |= pixel ^ expected;
    }
    return differences >> 24 == 0;
}

/* Writes a scanline of 1 + 3 * width bytes. Returns false if its row is known not to be opaque. */
static bool make_scanline(uint8_t *scanline, Rows rows, size_t y) {
    const uint8_t *row = rows.first_row + y * rows.stride;
    if (rows.is_filtered) { /* filters work on each channel alone, so the other three stay valid */
        scanline[0] = row[0];
        drop_fourth_bytes(scanline + 1, row + 1, rows.width);
        return is_opaque(row, rows.width, y == 0);
    }
    if (y == 0) { /* the row above may be another call's, so this one refers to its left */
        scanline[0] = SUB;
        memcpy(scanline + 1, row, 3);
        subtract(scanline + 4, row + 4, row, rows.width - 1);
    } else {
        scanline[0] = UP;
        subtract(scanline + 1, row, row - rows.stride, rows.width);
    }
    return true;
}

/* Each lane sums every 32nd byte. 2,048 steps keep its sum of sums within 32 bits. */
VECTORISED static uint32_t adler32(uint32_t adler, const uint8_t *bytes, size_t length) {
    enum { LANES = 32, MOST_STEPS = 2048, MODULUS = 65521 };
    uint64_t sum = adler & 0xFFFF, sum_of_sums = adler >> 16;
    for (size_t steps; (steps = least(length / LANES, MOST_STEPS)); length -= steps * LANES) {
        uint32_t sums[LANES] = {0}, sums_of_sums[LANES] = {0};
        for (size_t step = 0; step < steps; step++, bytes += LANES)
            for (size_t lane = 0; lane < LANES; lane++)
                sums_of_sums[lane] += sums[lane] += bytes[lane];
        sum_of_sums += sum * steps * LANES;
        for (size_t lane = 0; lane < LANES; lane++) {
            sum += sums[lane];
            sum_of_sums += (uint64_t)LANES * sums_of_sums[lane] - lane * sums[lane];
        }
        sum %= MODULUS, sum_of_sums %= MODULUS;
    }
    while (length--) sum_of_sums += sum += *bytes++;
    return (uint32_t)(sum_of_sums % MODULUS << 16 | sum % MODULUS);
}

/* ---- Huffman codes ---- */

/* At most 56 bits may be added between two flushes. */
static inline void add_bits(Bits *out, uint64_t bits, unsigned count) {
    out->waiting |= bits << out->count;
    out->count += count;
}

static inline void add_code(Bits *out, Code code) { add_bits(out, code.bits, code.length); }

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
    for (; count--; bits >>= 1) result = result << 1 | (bits & 1);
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
    for (size_t i = 0; i < count; i++) weights[i] = leaves[i] >> 16 > floor ? leaves[i] >> 16 : floor;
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
    for (size_t node = root; node--;) depths[node] = (uint16_t)(depths[parents[node]] + 1);
    for (size_t i = 0; i < count; i++) codes[leaves[i] & 0xFFFF].length = depths[i];
    return depths[0];
}

/* The first two symbols always get a code, since a decoder may refuse a table with only one. */
static void make_codes(Code *codes, const uint32_t *counts, size_t symbols) {
    uint64_t leaves[SYMBOLS], floor = 1;
    size_t used = 0;
    for (size_t symbol = 0; symbol < symbols; symbol++) {
        codes[symbol] = (Code){0, 0};
        if (counts[symbol] || symbol < 2) leaves[used++] = (uint64_t)counts[symbol] << 16 | symbol;
    }
    qsort(leaves, used, sizeof *leaves, by_value);
    while (set_lengths(codes, leaves, used, floor) > LONGEST_CODE) floor *= 4;

    unsigned next[LONGEST_CODE + 2] = {0}; /* the next code of each length */
    for (size_t symbol = 0; symbol < symbols; symbol++)
        if (codes[symbol].length) next[codes[symbol].length + 1]++;
    for (size_t length = 1; length <= LONGEST_CODE; length++)
        next[length] = 2 * (next[length] + next[length - 1]);
    for (size_t symbol = 0; symbol < symbols; symbol++)
        codes[symbol].bits = reversed(next[codes[symbol].length]++, codes[symbol].length);
}

/* Makes the codes for a block, and writes its header, in which each length takes four bits. */
static void start_block(Bits *out, Counts *counts, Code *symbols, Code *distances) {
    counts->symbols[END_OF_BLOCK] = 1;
    make_codes(symbols, counts->symbols, SYMBOLS);
    make_codes(distances, counts->distances, DISTANCES);
    put_bits(out, 2 << 1, 3); /* not the last block, and with codes of its own */
    put_bits(out, (SYMBOLS - 257) | (DISTANCES - 1) << 5 | (19 - 4) << 10, 14);
    put_bits(out, 0, 3 * 3); /* the three codes that repeat a length are unused */
    for (int length = 0; length < 16; length++) put_bits(out, 4, 3);
    for (size_t i = 0; i < SYMBOLS; i++) put_bits(out, reversed(symbols[i].length, 4), 4);
    for (size_t i = 0; i < DISTANCES; i++) put_bits(out, reversed(distances[i].length, 4), 4);
}

/* ---- Blocks ---- */

/* A length or a distance, as a symbol and the extra bits that follow its code. */
typedef struct {
    unsigned symbol, extra, extra_count;
} Split;

static inline Split split_length(unsigned length) {
    if (length == LONGEST_MATCH) return (Split){SYMBOLS - 1, 0, 0};
    unsigned number = length - 3, count = log2_of(number | 4) - 2;
    return (Split){257 + 4 * count + (number >> count), number & ((1u << count) - 1), count};
}

static inline Split split_distance(unsigned distance) {
    unsigned number = distance - 1, count = log2_of(number | 2) - 1;
    return (Split){2 * count + (number >> count), number & ((1u << count) - 1), count};
}

/* Counts `stride` times the first word of every `stride`. */
static void count_literals(Counts *counts, const uint8_t *bytes, size_t length, unsigned stride) {
    uint32_t lanes[4][256] = {{0}}; /* so that equal neighbours need not wait for one counter */
    size_t start = 0;
    for (; start + 8 <= length; start += 8 * stride)
        for (size_t i = 0; i < 8; i++) lanes[i % 4][bytes[start + i]]++;
    for (; start < length; start++) lanes[0][bytes[start]]++;
    for (size_t i = 0; i < 256; i++)
        counts->symbols[i] += stride * (lanes[0][i] + lanes[1][i] + lanes[2][i] + lanes[3][i]);
}

/* Returns the number of their extra bits. */
VECTORISED static size_t count_matches(Counts *counts, const Match *matches, size_t count) {
    size_t extra_bits = 0;
    for (size_t i = 0; i < count; i++) {
        Split length = split_length(matches[i].length), distance = split_distance(matches[i].distance);
        counts->symbols[length.symbol]++, counts->distances[distance.symbol]++;
        extra_bits += length.extra_count + distance.extra_count;
    }
    return extra_bits;
}

/* The codes of `group` literals are joined first, so that groups hardly wait for each other. */
static inline void put_literals(Bits *out, const Code *codes, const uint8_t *next,
                                const uint8_t *end, int group) {
    for (; end - next >= group; next += group) {
        Bits joined = {NULL, 0, 0};
        for (int i = 0; i < group; i++) add_code(&joined, codes[next[i]]);
        put_bits(out, joined.waiting, joined.count);
    }
    for (; next < end; next++) put_bits(out, codes[*next].bits, codes[*next].length);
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
        Split length = split_length(match.length), distance = split_distance(match.distance);
        add_code(&out, symbols[length.symbol]); /* these four take at most 14 + 5 + 14 + 13 bits */
        add_bits(&out, length.extra, length.extra_count);
        add_code(&out, distances[distance.symbol]);
        put_bits(&out, distance.extra, distance.extra_count);
    }
    put_literals(&out, symbols, next, block.literals + block.literal_count, 4);
    put_bits(&out, symbols[END_OF_BLOCK].bits, symbols[END_OF_BLOCK].length);
    *stream = out;
}

static void end_block(Writer *writer) {
    Block *block = &writer->block;
    if (!block->literal_count) return; /* each scanline starts with one */
    Counts counts = {{0}, {0}};
    count_literals(&counts, block->literals, block->literal_count, 1);
    count_matches(&counts, block->matches, block->match_count);
    write_block(&writer->out, *block, &counts);
    block->literal_count = block->match_count = 0;
}

/* ---- Matches ---- */

/* In bytes of whole pixels. This may load 7 bytes past `most`, which the band's slack allows. */
static inline size_t match_length(const uint8_t *here, size_t distance, size_t most) {
    for (size_t length = 0; length < most; length += 8) {
        uint64_t difference = load_word(here + length) ^ load_word(here + length - distance);
        if (difference) return least(length + (size_t)__builtin_ctzll(difference) / 8, most) / 3 * 3;
    }
    return most;
}

static inline uint64_t two_pixels_at(const uint8_t *bytes) {
    return load_word(bytes) << (64 - 8 * SHORTEST_MATCH);
}

/* Notes this place, and returns how far back the same two pixels may be, or 0. */
static inline size_t look_back(Writer *writer, size_t place) {
    uint64_t hash = two_pixels_at(writer->band + place) * 0x9E3779B97F4A7C15u >> (64 - HASH_BITS);
    uint32_t offset = writer->offset + (uint32_t)place, distance = offset - writer->latest[hash];
    writer->latest[hash] = offset;
    return distance <= least(WINDOW, writer->history + place) ? distance : 0;
}

/* Adds the bytes of the band from `place` to `end`, which are whole pixels, to the block. */
VECTORISED static void add_pixels(Writer *writer, size_t place, size_t end) {
    Block block = writer->block;
    while (place < end) {
        const uint8_t *here = writer->band + place;
        size_t distance = look_back(writer, place), most = least(LONGEST_MATCH, end - place);
        if (!((distance != 0) & (two_pixels_at(here) == two_pixels_at(here - distance))) ||
            most < SHORTEST_MATCH) {
            memcpy(block.literals + block.literal_count, here, 4); /* the fourth is overwritten */
            block.literal_count += 3, place += 3;
            continue;
        }
        size_t length = match_length(here, distance, most);
        if (two_pixels_at(here) == two_pixels_at(here - 1)) { /* a run has the shortest code */
            size_t run = match_length(here, 1, most);
            if (run >= length) length = run, distance = 1;
        }
        block.matches[block.match_count++] =
            (Match){(uint32_t)block.literal_count, (uint16_t)length, (uint16_t)distance};
        place += length;
        look_back(writer, place - 3);
    }
    writer->block = block;
}

/* ---- The choice between them ---- */

/* About what Huffman codes would take for these counts. No code is shorter than a bit. */
static float bits_for(const uint32_t *counts, size_t symbols) {
    float total = 0, bits = 0;
    for (size_t i = 0; i < symbols; i++) total += (float)counts[i];
    for (size_t i = 0; i < symbols; i++)
        if (counts[i]) bits += (float)counts[i] * fmaxf(1, log2f(total / (float)counts[i]));
    return bits;
}

/* Such a row says everything three times, but a sample is too short to find the matches. */
static bool is_grey(const uint8_t *rgb, size_t length) {
    for (size_t i = 0; i < length; i += 3)
        if (rgb[i] != rgb[i + 1] || rgb[i] != rgb[i + 2]) return false;
    return true;
}

/* Tries both ways on some rows of the band. Matches are slower, so they must gain a sixth. */
static bool needs_matches(Writer *writer, size_t length) {
    size_t row_bytes = least(writer->scanline - 1, SAMPLE_BYTES), rows = length / writer->scanline;
    size_t tried = least(SAMPLE_BYTES / row_bytes, rows);
    Block before = writer->block, *after = &writer->block;
    Counts with = {{0}, {0}}, without = {{0}, {0}};
    for (size_t y = (rows - tried) / 2; tried--; y++) {
        size_t start = y * writer->scanline + 1;
        add_pixels(writer, start, start + row_bytes);
        for (size_t i = 0; i < row_bytes; i++) without.symbols[writer->band[start + i]]++;
    }
    count_literals(&with, after->literals + before.literal_count,
                   after->literal_count - before.literal_count, 1);
    size_t extra_bits = count_matches(&with, after->matches + before.match_count,
                                      after->match_count - before.match_count);
    *after = before;
    float bits = bits_for(with.symbols, SYMBOLS) + bits_for(with.distances, DISTANCES);
    return bits + (float)extra_bits < 0.83f * bits_for(without.symbols, 256);
}

static void write_band(Writer *writer, size_t length) {
    Block *block = &writer->block;
    Counts counts = {{0}, {0}};
    for (size_t i = 0; i < 256; i++) counts.symbols[i] = 1; /* a byte that is not counted may come */
    count_literals(&counts, writer->band, length, 8);
    bool is_mostly_flat = counts.symbols[0] > length / 5 * 3; /* which a sample might miss */
    if (is_mostly_flat || is_grey(writer->band + 1, writer->scanline - 1) || needs_matches(writer, length)) {
        for (size_t start = 0; start < length; start += writer->scanline) {
            block->literals[block->literal_count++] = writer->band[start];
            add_pixels(writer, start + 1, start + writer->scanline);
        }
        if (block->literal_count + block->match_count >= ITEMS_A_BLOCK) end_block(writer);
    } else {
        end_block(writer);
        write_block(&writer->out, (Block){writer->band, NULL, length, 0}, &counts);
    }
    writer->offset += (uint32_t)length;
    writer->history = least(WINDOW, writer->history + length);
    memmove(writer->band - writer->history, writer->band + length - writer->history, writer->history);
}

static void write_bands(Writer *writer, Rows rows, size_t rows_a_band, Deflated *result) {
    size_t scanline = writer->scanline;
    for (size_t top = 0; top < rows.height; top += rows_a_band) {
        size_t count = least(rows_a_band, rows.height - top);
        for (size_t y = 0; y < count; y++)
            result->is_opaque &= make_scanline(writer->band + y * scanline, rows, top + y);
        memset(writer->band + count * scanline, 0, SLACK); /* so that equal images give equal bytes */
        result->adler = adler32(result->adler, writer->band, count * scanline);
        write_band(writer, count * scanline);
    }
    end_block(writer);
    put_bits(&writer->out, 0, 3); /* an empty stored block, which ends on a whole byte */
    put_bits(&writer->out, 0, (8 - writer->out.count) % 8);
    put_bits(&writer->out, 0xFFFF0000, 32);
    result->length = (size_t)(writer->out.next - result->bytes);
}

Deflated deflate_rows(Rows rows, uint32_t adler) {
    size_t scanline = 1 + 3 * rows.width;
    size_t rows_a_band = least(1 + BAND_BYTES / scanline, rows.height);
    size_t band_bytes = rows_a_band * scanline, bands = 1 + rows.height / rows_a_band;
    /* A literal takes at most 14 bits, and a match at most 46 for six bytes: under two bytes a
     * byte. No block is shorter than a band, and the empty one at the end takes 5 bytes. */
    size_t most_bytes = 2 * scanline * rows.height + BLOCK_BYTES * bands + 5 + SLACK;
    Deflated result = {malloc(most_bytes), 0, adler, true};
    Writer *writer = calloc(1, sizeof *writer);
    uint8_t *window = malloc(WINDOW + band_bytes + SLACK);
    /* Fewer than a block's items are left over when a band starts. */
    uint8_t *literals = malloc(ITEMS_A_BLOCK + band_bytes + SLACK);
    Match *matches = malloc((ITEMS_A_BLOCK + band_bytes / SHORTEST_MATCH) * sizeof *matches);
    if (result.bytes && writer && window && literals && matches) {
        writer->out.next = result.bytes, writer->band = window + WINDOW, writer->scanline = scanline;
        writer->block = (Block){literals, matches, 0, 0};
        write_bands(writer, rows, rows_a_band, &result);
    } else {
        free(result.bytes);
        result.bytes = NULL;
    }
    free(writer), free(window), free(literals), free(matches);
    return result;
}
