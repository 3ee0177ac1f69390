"""ms-swift's `template.encode`, for 8 samples of each of 4 photos, or of 2 videos."""

import os
import sys
import time

from parts import Stopwatch, clips, digest_of, photos, save_model
from swift.model import get_processor
from swift.template import get_template

kind = sys.argv[1]
os.environ["FPS_MAX_FRAMES"] = "16"
processor = get_processor(save_model(), model_type="qwen2_vl")
watch = Stopwatch(clock=time.process_time)
encode = watch.timed(get_template(processor, template_type="qwen2_vl").encode)
paths = clips() if kind == "video" else photos("PNG", 4)
results = [
    encode({"messages": [{"role": "user", "content": f"<{kind}>What?"}], f"{kind}s": [path]})
    for path in paths
    for _ in range(8)
]
name = "pixel_values_videos" if kind == "video" else "pixel_values"
watch.report([each["input_ids"] for each in results], digest_of(each[name] for each in results))
