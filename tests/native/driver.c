/* Runs deflate_rows on standard input, for a machine whose Python cannot be run here.
 *
 * Its arguments are the width, height, stride, whether the rows are filtered, and the checksum so
 * far. It prints the new checksum and the opacity on one line, and then the blocks.
 */

#include <stdio.h>
#include <stdlib.h>

#include "deflate.h"

int main(int count, char **arguments) {
    if (count != 6) return 2;
    size_t numbers[5];
    for (int i = 0; i < 5; i++) numbers[i] = strtoul(arguments[i + 1], NULL, 10);
    size_t width = numbers[0], height = numbers[1], stride = numbers[2];
    uint8_t *bytes = malloc(height * stride);
    if (fread(bytes, stride, height, stdin) != height) return 1;
    Rows rows = {bytes, stride, width, height, numbers[3]};
    Deflated deflated = deflate_rows(rows, (uint32_t)numbers[4]);
    printf("%u %d\n", deflated.adler, deflated.is_opaque);
    fwrite(deflated.bytes, 1, deflated.length, stdout);
    return 0;
}
