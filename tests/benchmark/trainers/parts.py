"""What the jobs share: a Qwen2-VL with no download, photos, and a stopwatch for image work."""

import json
import sys
import threading
import time
from pathlib import Path

import tokenizers
import torch
import transformers
import xxhash
from PIL import Image

sys.path.append(str(Path(__file__).parent.parent))

import films
import images

PLACEHOLDERS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
TEMPLATE = (
    "{% for turn in messages %}[{{ turn.role }}]"
    "{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}"
    "{% if part.type == 'video' %}<|vision_start|><|video_pad|><|vision_end|>{% else %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|image_pad|><|vision_end|>' }}"
    "{% endif %}"
    "{% endfor %}{% endif %}<|end|>{% endfor %}{{ '[assistant]' if add_generation_prompt else '' }}"
)


def photos(kind, count, size=None):
    make = images.png_photos if kind == "PNG" else images.jpeg_photos
    paths = make(Path(kind).absolute(), count)
    for path in paths if size else ():
        Image.open(path).resize(size).save(path)
    return paths


def clips():
    return films.clips(Path(sys.prefix, "clips"))


def save_model(folder="model"):
    """Its image processor is the stock one. Each byte is a token, and its weights are random."""
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {letter: number for number, letter in enumerate(letters)}
    tokenizer = transformers.Qwen2Tokenizer(vocab=vocabulary, merges=[], eos_token="<|end|>")
    tokenizer.add_tokens(list(PLACEHOLDERS.values()), special_tokens=True)
    tokenizer.chat_template = TEMPLATE
    transformers.Qwen2VLProcessor(
        transformers.Qwen2VLImageProcessor(),
        tokenizer,
        transformers.Qwen2VLVideoProcessor(),
        chat_template=TEMPLATE,
    ).save_pretrained(folder)
    text = {
        **dict.fromkeys(("hidden_size", "intermediate_size"), 32),
        **dict.fromkeys(("num_hidden_layers", "num_attention_heads", "num_key_value_heads"), 1),
        **dict.fromkeys(("bos_token_id", "eos_token_id"), tokenizer.eos_token_id),
        "vocab_size": len(tokenizer),
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [4, 6, 6]},
    }
    config = transformers.Qwen2VLConfig(
        text_config=text,
        vision_config={"depth": 0, "embed_dim": 8, "hidden_size": 32, "num_heads": 1},
        **{name: tokenizer.convert_tokens_to_ids(mark) for name, mark in PLACEHOLDERS.items()},
    )
    torch.manual_seed(0)
    transformers.Qwen2VLForConditionalGeneration(config).save_pretrained(folder)
    return str(Path(folder).absolute())


def save_smolvlm(folder="model"):
    """The same for SmolVLM, whose processor cuts a photo into 17 tiles, and pads across a batch."""
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {letter: number for number, letter in enumerate(letters)}
    tokenizer = transformers.Qwen2Tokenizer(vocab=vocabulary, merges=[], eos_token="<|end|>")
    marks = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
    tiles = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    tokenizer.add_tokens([*marks, *tiles], special_tokens=True)
    template = TEMPLATE.replace("<|vision_start|><|image_pad|><|vision_end|>", "<image>")
    transformers.SmolVLMProcessor(
        transformers.SmolVLMImageProcessor(),
        tokenizer,
        transformers.SmolVLMVideoProcessor(),
        image_seq_len=1,
        chat_template=template,
    ).save_pretrained(folder)
    small = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.SmolVLMConfig(
        text_config=small
        | {"model_type": "llama", "num_hidden_layers": 1, "num_key_value_heads": 1}
        | {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id},
        vision_config=small | {"num_hidden_layers": 0, "image_size": 364, "patch_size": 182},
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
    )
    torch.manual_seed(0)
    transformers.SmolVLMForConditionalGeneration(config).save_pretrained(folder)
    return str(Path(folder).absolute())


class Stopwatch:
    """Adds up the CPU time in some functions, with all that `run` has put around them."""

    def __init__(self, *functions, clock=time.thread_time):
        """A video is decoded on several threads, so it needs the clock of the whole process."""
        self._seconds, self._lock, self._clock = 0, threading.Lock(), clock
        for owner, name in functions:
            setattr(owner, name, self.timed(getattr(owner, name)))

    def timed(self, function):
        def timed(*arguments, **options):
            started = self._clock()
            result = function(*arguments, **options)
            with self._lock:
                self._seconds += self._clock() - started
            return result

        return timed

    def report(self, *results):
        report(self._seconds, *results)


def report(seconds, *results):
    print(json.dumps({"seconds": seconds, "results": results}))


def digest_of(tensors):
    digest = xxhash.xxh3_128()
    for tensor in tensors:
        digest.update(repr((tensor.dtype, tensor.shape)).encode())
        digest.update(tensor.detach().contiguous().numpy())
    return digest.hexdigest()
