"""verl's `filter_overlong_prompts` and then `check`, on 2,000 rows of distinct 1024x1024 JPEGs.

It prints the wall seconds of each. Ours are those of the whole command, with its imports.
"""

import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import datasets
import transformers
from omegaconf import OmegaConf
from parts import save_model
from verl.utils.dataset.rl_dataset import RLHFDataset

LIMIT, JOBS = 1350, len(os.sched_getaffinity(0))


def row(number, path):
    question = "<image>" + "What is this? " * random.Random(number).randint(1, 12)
    return {"id": number, "prompt": [{"role": "user", "content": question}], "images": [str(path)]}


paths = sorted(Path(sys.argv[1]).iterdir())
datasets.Dataset.from_list([row(*each) for each in enumerate(paths)]).to_parquet("rows.parquet")
processor = transformers.AutoProcessor.from_pretrained(model := save_model())
config = {"max_prompt_length": LIMIT, "filter_overlong_prompts_workers": JOBS, "cache_dir": "cache"}

started = time.perf_counter()
theirs = RLHFDataset("rows.parquet", processor.tokenizer, OmegaConf.create(config), processor)
between = time.perf_counter()
flags = f"--processor {model} --max-tokens {LIMIT} --jobs {JOBS} --good-rows good.parquet"
subprocess.run([sys.executable, "-m", "dataurl_cache", "check", "rows.parquet", *flags.split()])
ended = time.perf_counter()

good = list(datasets.Dataset.from_parquet("good.parquet", cache_dir="cache")["id"])
assert good == list(theirs.dataframe["id"]) and 0 < len(good) < len(paths)
print(json.dumps([between - started, ended - between]))
