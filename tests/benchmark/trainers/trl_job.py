"""Three steps of TRL's `GRPOTrainer`, each of two prompts with eight generations."""

import sys

import datasets
import transformers
import trl
from parts import Stopwatch, digest_of, photos, save_model, save_smolvlm

seen = []


def vowels(completions, **_):
    seen.extend(texts := [each[0]["content"] for each in completions])
    return [float(sum(letter in "aeiouAEIOU" for letter in text)) + len(text) for text in texts]


question = [{"role": "user", "content": "What is this?"}]
rows = datasets.Dataset.from_dict({"image": photos("PNG", 6), "prompt": [question] * 6})
settings = trl.GRPOConfig(
    "output",
    max_steps=3,
    num_generations=8,
    per_device_train_batch_size=8,
    gradient_accumulation_steps=2,
    max_completion_length=6,
    learning_rate=1e-3,
    logging_steps=1,
    use_cpu=True,
    bf16=False,
    gradient_checkpointing=False,
    model_init_kwargs={"dtype": "float32"},
    report_to="none",
    save_strategy="no",
    disable_tqdm=True,
)
model = save_smolvlm() if sys.argv[1] == "SmolVLM" else save_model()
trainer = trl.GRPOTrainer(model, vowels, settings, rows.cast_column("image", datasets.Image()))
watch = Stopwatch((datasets.Image, "decode_example"), (transformers.BaseImageProcessor, "__call__"))
before = digest_of(trainer.model.parameters())
trainer.train()
losses = [step["loss"] for step in trainer.state.log_history if "loss" in step]
after = digest_of(trainer.model.parameters())
assert after != before, "nothing was learnt"
watch.report(seen, losses, after)
