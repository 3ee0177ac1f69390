"""One pass over 128 photos, as in supervised training, where `run` can only cost time.

The cost is smaller than the noise between two processes. So this runs under `run`, and does each
photo both with our patches and with the originals put back. It prints both sums of CPU seconds.
"""

import gc
import json
import sys
import time
from pathlib import Path

import datasets
import transformers
from parts import digest_of
from PIL import Image, ImageFile
from qwen_vl_utils import vision_process

processor = transformers.Qwen2VLImageProcessor()
PLACES = (
    (ImageFile.ImageFile, "load"),
    (Image.Image, "resize"),
    (transformers.BaseImageProcessor, "__call__"),
)
PATCHED = [getattr(owner, name) for owner, name in PLACES]
WAYS = {"plain": [each.__wrapped__ for each in PATCHED], "ours": PATCHED}


def one_photo(rows, number, way):
    for (owner, name), function in zip(PLACES, WAYS[way], strict=True):
        setattr(owner, name, function)
    started = time.process_time()
    result = processor(vision_process.fetch_image(rows[number]), return_tensors="pt")
    return time.process_time() - started, digest_of([result["pixel_values"]])


paths = sorted(map(str, Path(sys.argv[1]).iterdir()))
rows = datasets.Dataset.from_dict({"image": paths}).cast_column("image", datasets.Image())
one_photo(rows, 0, "plain")  # the libraries' own first call is slow
gc.collect()  # or the garbage of their imports is charged to whichever side comes upon it
seconds = dict.fromkeys(WAYS, 0)
for number in range(len(rows)):
    digests = set()
    for way in sorted(WAYS, reverse=number % 2):
        spent, digest = one_photo(rows, number, way)
        seconds[way] += spent
        digests.add(digest)
    assert len(digests) == 1
print(json.dumps(list(seconds.values())))
