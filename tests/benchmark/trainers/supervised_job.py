"""One pass over 128 photos, as in supervised training. Each goes through all three functions."""

import datasets
import transformers
from parts import Stopwatch, digest_of, photos
from qwen_vl_utils import vision_process

rows = datasets.Dataset.from_dict({"image": photos("JPEG", 128)}).cast_column(
    "image", datasets.Image()
)
processor = transformers.Qwen2VLImageProcessor()
watch = Stopwatch(
    (datasets.Image, "decode_example"),
    (vision_process, "fetch_image"),
    (transformers.BaseImageProcessor, "__call__"),
)
results = (processor(vision_process.fetch_image(row), return_tensors="pt") for row in rows)
watch.report(digest_of(each["pixel_values"] for each in results))
