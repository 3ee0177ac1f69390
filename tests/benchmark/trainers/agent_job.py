"""A zooming agent: 3 prompts of 8 samples and 4 turns, each of which adds a crop of its own."""

import transformers
from parts import Stopwatch, digest_of, photos
from PIL import Image

processor = transformers.Qwen2VLImageProcessor()
watch = Stopwatch((transformers.BaseImageProcessor, "__call__"))
firsts = [Image.open(path).convert("RGB") for path in photos("JPEG", 3, (1316, 728))]
histories = [[first.copy()] for first in firsts for _ in range(8)]
digests = []
for turn in range(4):
    for sample, history in enumerate(histories):
        digests.append(digest_of([processor(history, return_tensors="pt")["pixel_values"]]))
        left, top = 37 * sample, 90 * turn
        history.append(history[0].crop((left, top, left + 392, top + 392)))
watch.report(digests)
