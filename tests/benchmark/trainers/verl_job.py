"""verl's dataset and agent loop, on 4 photos of 16 samples or on 2 videos of 8.

Its servers alone are faked.
"""

import asyncio
import pickle
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import datasets
import hydra
import transformers
import verl
from parts import Stopwatch, clips, digest_of, photos, report, save_model
from qwen_vl_utils import vision_process
from verl.experimental.agent_loop.agent_loop import AgentLoopWorker
from verl.utils.dataset.rl_dataset import RLHFDataset, collate_fn
from verl.workers.rollout.replica import TokenOutput

kind, form, *sides = sys.argv[1:]


async def generate(**_):
    return TokenOutput(token_ids=[70, 71])


async def score(_):
    return {"reward_score": 0.0, "reward_extra_info": {}}


def row(placeholder, **media):
    prompt = [{"role": "user", "content": f"{placeholder}What is this?"}]
    return {"data_source": "photos", "prompt": prompt, "extra_info": {"index": 0}, **media}


def make_rows():
    if kind == "video":
        settings = {"nframes": 16} | ({"max_pixels": int(sides[0])} if sides else {})
        return [row("<video>", videos=[{"video": path, **settings}]) for path in clips()]
    paths = photos(kind, 4, tuple(map(int, sides)))
    cells = paths if form == "paths" else [{"bytes": Path(path).read_bytes()} for path in paths]
    return [row("<image>", images=[cell]) for cell in cells]


async def on_videos(worker, batch):
    """The whole step is timed, since videos are decoded on several threads at once."""
    started = time.process_time()
    done = await worker.generate_sequences(batch)
    report(time.process_time() - started, digest_in(done, "pixel_values_videos"))


async def on_images(worker, batch):
    watch = Stopwatch(
        (vision_process, "fetch_image"), (transformers.BaseImageProcessor, "__call__")
    )
    watch.report(digest_in(await worker.generate_sequences(batch), "pixel_values"))


def digest_in(done, name):
    inputs = done.non_tensor_batch["multi_modal_inputs"]
    return digest_of([done.batch["input_ids"], *(each[name] for each in inputs)])


async def main():
    settings = {
        "actor_rollout_ref.model.path": save_model(),
        "actor_rollout_ref.rollout.name": "vllm",
        "data.max_prompt_length": 8192 if kind == "video" else 2048,
        "data.max_response_length": 8,
        "data.filter_overlong_prompts": False,
        "+data.cache_dir": Path("cache").absolute(),
    }
    with hydra.initialize_config_dir(f"{verl.__path__[0]}/trainer/config", version_base=None):
        config = hydra.compose("ppo_trainer", [f"{key}={value}" for key, value in settings.items()])
    worker = AgentLoopWorker(config, SimpleNamespace(generate=generate))
    worker.reward_loop_worker_handles = [
        SimpleNamespace(compute_score=SimpleNamespace(remote=score))
    ]
    datasets.Dataset.from_list(make_rows()).to_parquet("rows.parquet")
    rows = RLHFDataset("rows.parquet", worker.tokenizer, config.data, worker.processor)
    batch = verl.DataProto.from_single_dict(collate_fn([rows[n] for n in range(len(rows))]))
    step, samples = (on_videos, 8) if kind == "video" else (on_images, 16)
    await step(worker, pickle.loads(pickle.dumps(batch.repeat(samples))))  # as through Ray


asyncio.run(main())
