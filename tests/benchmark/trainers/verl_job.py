"""verl's dataset and agent loop on 4 prompts of 16 samples. Its servers alone are faked."""

import asyncio
import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import datasets
import hydra
import transformers
import verl
from parts import Stopwatch, digest_of, photos, save_model
from qwen_vl_utils import vision_process
from verl.experimental.agent_loop.agent_loop import AgentLoopWorker
from verl.utils.dataset.rl_dataset import RLHFDataset, collate_fn
from verl.workers.rollout.replica import TokenOutput

kind, form, *sides = sys.argv[1:]


async def generate(**_):
    return TokenOutput(token_ids=[70, 71])


async def score(_):
    return {"reward_score": 0.0, "reward_extra_info": {}}


def row(number, path):
    return {
        "data_source": "photos",
        "prompt": [{"role": "user", "content": "<image>What is this?"}],
        "images": [path if form == "paths" else {"bytes": Path(path).read_bytes()}],
        "extra_info": {"index": number},
    }


async def main():
    settings = {
        "actor_rollout_ref.model.path": save_model(),
        "actor_rollout_ref.rollout.name": "vllm",
        "data.max_prompt_length": 2048,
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
    datasets.Dataset.from_list(
        [row(*each) for each in enumerate(photos(kind, 4, tuple(map(int, sides))))]
    ).to_parquet("rows.parquet")
    rows = RLHFDataset("rows.parquet", worker.tokenizer, config.data, worker.processor)
    batch = verl.DataProto.from_single_dict(collate_fn([rows[index] for index in range(4)]))
    batch = pickle.loads(pickle.dumps(batch.repeat(16)))  # as it would come through Ray
    watch = Stopwatch(
        (vision_process, "fetch_image"), (transformers.BaseImageProcessor, "__call__")
    )
    done = await worker.generate_sequences(batch)
    inputs = done.non_tensor_batch["multi_modal_inputs"]
    watch.report(digest_of([done.batch["input_ids"], *(each["pixel_values"] for each in inputs)]))


asyncio.run(main())
