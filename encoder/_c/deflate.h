/* Turn four-byte pixels into the deflated scanlines of an 8-bit RGB PNG. No Python is used here. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint8_t *first_row;
    size_t stride; /* bytes from one row to the next: at least 4 * width, and 1 more if filtered */
    size_t width, height;
    bool is_filtered; /* rows of an RGBA PNG, each after its filter byte, and not plain pixels */
} Rows;

typedef struct {
    uint8_t *bytes; /* from malloc, for the caller to free; NULL if there was no memory */
    size_t length;
    uint32_t adler;
    bool is_opaque; /* whether filtered rows had an alpha of 255 throughout */
} Deflated;

/* The fourth byte of each pixel is dropped, and plain pixels get PNG's Up filter.
 *
 * The blocks end on a whole byte and none is marked as the last, so those of several calls can be
 * joined. `adler` is the checksum so far, which is 1 at the start. Neither side may be 0.
 */
Deflated deflate_rows(Rows rows, uint32_t adler);
