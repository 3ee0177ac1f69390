"""OpenRLHF's `process_prompt_with_images`, for 8 samples of each of 4 photos."""

import importlib.util
import runpy

import transformers
from parts import Stopwatch, digest_of, photos, save_model

# Its packages would import DeepSpeed, which this one file does not need.
[package] = importlib.util.find_spec("openrlhf").submodule_search_locations
functions = runpy.run_path(f"{package}/utils/vlm_utils.py")
processor = transformers.AutoProcessor.from_pretrained(save_model())
prompt, paths = "<|vision_start|><|image_pad|><|vision_end|>What is this?", photos("PNG", 4)
process = (watch := Stopwatch()).timed(functions["process_prompt_with_images"])
results = [process(processor, prompt, [path]) for path in paths for _ in range(8)]
watch.report([ids for ids, _, _ in results], digest_of(each[1]["pixel_values"] for each in results))
