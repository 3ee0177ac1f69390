/* From rows of four-byte pixels to the scanlines of an RGB PNG, and their checksum. */

#include "common.h"
#include "deflate.h"

enum { NONE, SUB, UP, AVERAGE, PAETH }; /* PNG's filters */

/* Writes 3 * width bytes, and one more that the next row overwrites. */
static void drop_fourth_bytes(uint8_t *restrict rgb, const uint8_t *restrict pixels, size_t width) {
    for (size_t x = 0; x < width; x++) {
        memcpy(rgb + 3 * x, pixels + 4 * x, 4);
    }
}

VECTORISED static void subtract(uint8_t *restrict rgb, const uint8_t *restrict pixels,
                                const uint8_t *restrict others, size_t width) {
    enum { STEP = 256 };
    uint8_t differences[4 * STEP];
    for (size_t x = 0; x < width; x += STEP) {
        size_t count = least(STEP, width - x);
        for (size_t i = 0; i < 4 * count; i++) {
            differences[i] = (uint8_t)(pixels[4 * x + i] - others[4 * x + i]);
        }
        drop_fourth_bytes(rgb + 3 * x, differences, count);
    }
}

/* Whether a filtered row has what its filter makes of an alpha of 255 in every pixel. */
VECTORISED static bool is_opaque(const uint8_t *row, size_t width, bool is_top) {
    static const uint8_t first[2][5] = {{255, 255, 0, 128, 0}, {255, 255, 255, 255, 255}};
    static const uint8_t others[2][5] = {{255, 0, 0, 0, 0}, {255, 0, 255, 128, 0}};
    if (row[0] > PAETH || row[4] != first[is_top][row[0]]) {
        return false;
    }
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
    while (length >= LANES) {
        size_t steps = least(length / LANES, MOST_STEPS);
        length -= steps * LANES;
        uint32_t sums[LANES] = {0}, sums_of_sums[LANES] = {0};
        for (size_t step = 0; step < steps; step++, bytes += LANES) {
            for (size_t lane = 0; lane < LANES; lane++) {
                sums[lane] += bytes[lane];
                sums_of_sums[lane] += sums[lane];
            }
        }
        sum_of_sums += sum * steps * LANES;
        for (size_t lane = 0; lane < LANES; lane++) {
            sum += sums[lane];
            sum_of_sums += (uint64_t)LANES * sums_of_sums[lane] - lane * sums[lane];
        }
        sum %= MODULUS;
        sum_of_sums %= MODULUS;
    }
    for (size_t i = 0; i < length; i++) {
        sum += bytes[i];
        sum_of_sums += sum;
    }
    return (uint32_t)(sum_of_sums % MODULUS << 16 | sum % MODULUS);
}
