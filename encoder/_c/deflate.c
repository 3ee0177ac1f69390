/* A deflate (RFC 1951) for images. It works in bands of rows that stay in a core's cache.
 *
 * A photo has hardly any repeats, so its bytes only get Huffman codes, which is very quick. Text,
 * charts and grey pictures need matches. A sample of each band decides which of the two it gets.
 */

#include <math.h>

#include "blocks.h"
#include "scanlines.h"

enum {
    BAND_BYTES = 128 << 10,
    SAMPLE_BYTES = 6 << 10,
    WINDOW = 32 << 10, /* how far back a match may reach */
    SLACK = 8,         /* after each buffer, for the words that are loaded or stored at its end */
    HASH_BITS = 14,
    SHORTEST_MATCH = 6,       /* matches are whole pixels, which spares two searches in three */
    ITEMS_A_BLOCK = 32 << 10, /* literals and matches, after which a block ends with its band */
};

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

static void end_block(Writer *writer) {
    Block *block = &writer->block;
    /* Each scanline starts with a literal, so a block without one is empty. */
    if (!block->literal_count) {
        return;
    }
    Counts counts = {{0}, {0}};
    count_literals(&counts, block->literals, block->literal_count, 1);
    count_matches(&counts, block->matches, block->match_count);
    write_block(&writer->out, *block, &counts);
    block->literal_count = 0;
    block->match_count = 0;
}

/* ---- Matches ---- */

/* In bytes of whole pixels. This may load 7 bytes past `most`, which the band's slack allows. */
static inline size_t match_length(const uint8_t *here, size_t distance, size_t most) {
    for (size_t length = 0; length < most; length += 8) {
        uint64_t difference = load_word(here + length) ^ load_word(here + length - distance);
        if (difference) {
            return least(length + (size_t)__builtin_ctzll(difference) / 8, most) / 3 * 3;
        }
    }
    return most;
}

static inline uint64_t two_pixels_at(const uint8_t *bytes) {
    return load_word(bytes) << (64 - 8 * SHORTEST_MATCH);
}

/* Notes this place, and returns how far back the same two pixels may be, or 0. */
static inline size_t look_back(Writer *writer, size_t place) {
    uint64_t hash = two_pixels_at(writer->band + place) * 0x9E3779B97F4A7C15u >> (64 - HASH_BITS);
    uint32_t offset = writer->offset + (uint32_t)place;
    uint32_t distance = offset - writer->latest[hash];
    writer->latest[hash] = offset;
    return distance <= least(WINDOW, writer->history + place) ? distance : 0;
}

/* Adds the bytes of the band from `place` to `end`, which are whole pixels, to the block. */
VECTORISED static void add_pixels(Writer *writer, size_t place, size_t end) {
    Block block = writer->block;
    while (place < end) {
        const uint8_t *here = writer->band + place;
        size_t distance = look_back(writer, place);
        size_t most = least(LONGEST_MATCH, end - place);
        /* Both sides are always evaluated, which spares a branch that is hard to predict. */
        bool repeats = (distance != 0) & (two_pixels_at(here) == two_pixels_at(here - distance));
        if (!repeats || most < SHORTEST_MATCH) {
            memcpy(block.literals + block.literal_count, here, 4); /* the fourth is overwritten */
            block.literal_count += 3;
            place += 3;
            continue;
        }
        size_t length = match_length(here, distance, most);
        if (two_pixels_at(here) == two_pixels_at(here - 1)) { /* a run has the shortest code */
            size_t run = match_length(here, 1, most);
            if (run >= length) {
                length = run;
                distance = 1;
            }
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
    for (size_t i = 0; i < symbols; i++) {
        total += (float)counts[i];
    }
    for (size_t i = 0; i < symbols; i++) {
        if (counts[i]) {
            bits += (float)counts[i] * fmaxf(1, log2f(total / (float)counts[i]));
        }
    }
    return bits;
}

/* Such a row says everything three times, but a sample is too short to find the matches. */
static bool is_grey(const uint8_t *rgb, size_t length) {
    for (size_t i = 0; i < length; i += 3) {
        if (rgb[i] != rgb[i + 1] || rgb[i] != rgb[i + 2]) {
            return false;
        }
    }
    return true;
}

/* Tries both ways on some rows of the band. Matches are slower, so they must gain a sixth. */
static bool needs_matches(Writer *writer, size_t length) {
    size_t row_bytes = least(writer->scanline - 1, SAMPLE_BYTES);
    size_t rows = length / writer->scanline;
    size_t tried = least(SAMPLE_BYTES / row_bytes, rows);
    Block before = writer->block;
    Block *after = &writer->block;
    Counts with = {{0}, {0}}, without = {{0}, {0}};
    size_t first = (rows - tried) / 2;
    for (size_t y = first; y < first + tried; y++) {
        size_t start = y * writer->scanline + 1;
        add_pixels(writer, start, start + row_bytes);
        for (size_t i = 0; i < row_bytes; i++) {
            without.symbols[writer->band[start + i]]++;
        }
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
    /* Only a sample is counted, so any byte may come and needs a code. */
    for (size_t i = 0; i < 256; i++) {
        counts.symbols[i] = 1;
    }
    count_literals(&counts, writer->band, length, 8);
    bool is_mostly_flat = counts.symbols[0] > length / 5 * 3; /* which a sample might miss */
    if (is_mostly_flat || is_grey(writer->band + 1, writer->scanline - 1) ||
        needs_matches(writer, length)) {
        for (size_t start = 0; start < length; start += writer->scanline) {
            block->literals[block->literal_count++] = writer->band[start];
            add_pixels(writer, start + 1, start + writer->scanline);
        }
        if (block->literal_count + block->match_count >= ITEMS_A_BLOCK) {
            end_block(writer);
        }
    } else {
        end_block(writer);
        write_block(&writer->out, (Block){writer->band, NULL, length, 0}, &counts);
    }
    writer->offset += (uint32_t)length;
    writer->history = least(WINDOW, writer->history + length);
    memmove(writer->band - writer->history, writer->band + length - writer->history,
            writer->history);
}

static void write_bands(Writer *writer, Rows rows, size_t rows_a_band, Deflated *result) {
    size_t scanline = writer->scanline;
    for (size_t top = 0; top < rows.height; top += rows_a_band) {
        size_t count = least(rows_a_band, rows.height - top);
        for (size_t y = 0; y < count; y++) {
            result->is_opaque &= make_scanline(writer->band + y * scanline, rows, top + y);
        }
        memset(writer->band + count * scanline, 0,
               SLACK); /* so that equal images give equal bytes */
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
    size_t band_bytes = rows_a_band * scanline;
    size_t bands = 1 + rows.height / rows_a_band;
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
        writer->out.next = result.bytes;
        writer->band = window + WINDOW;
        writer->scanline = scanline;
        writer->block = (Block){literals, matches, 0, 0};
        write_bands(writer, rows, rows_a_band, &result);
    } else {
        free(result.bytes);
        result.bytes = NULL;
    }
    free(writer);
    free(window);
    free(literals);
    free(matches);
    return result;
}
