"""ms-swift's `template.encode`, for 8 samples of each of 4 photos."""

from parts import Stopwatch, digest_of, photos, save_model
from swift.model import get_processor
from swift.template import get_template

template = get_template(
    get_processor(save_model(), model_type="qwen2_vl"), template_type="qwen2_vl"
)
encode, paths = (watch := Stopwatch()).timed(template.encode), photos("PNG", 4)
results = [
    encode({"messages": [{"role": "user", "content": "<image>What is this?"}], "images": [path]})
    for path in paths
    for _ in range(8)
]
watch.report(
    [each["input_ids"] for each in results], digest_of(each["pixel_values"] for each in results)
)
