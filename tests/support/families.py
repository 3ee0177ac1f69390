"""The real processors of some families of models, with a small tokenizer and no download."""

import tokenizers
import transformers

TOKENS = {
    "image_token": "<|image_pad|>",
    "video_token": "<|video_pad|>",
    "vision_start_token": "<|vision_start|>",
    "vision_end_token": "<|vision_end|>",
    "boi_token": "<start>",
    "eoi_token": "<end>",
    "start_image_token": "<img>",
    "end_image_token": "</img>",
    "context_image_token": "<|image_pad|>",
}
WORDS = ("What", "is", "in", "the", "picture", "?", "\n", "\n\n", " ", "  ", "好", "1.5", "<", ">")
_TEMPLATE = (
    "{% if tools %}{{ tools | tojson }}{% endif %}"
    "{% for turn in messages %}[{{ turn.role }}]\n"
    "{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}"
    "{{ part.text if part.type == 'text' else IMAGE if part.type == 'image' else VIDEO }}"
    "{% endfor %}{% endif %}\n{% endfor %}{{ '[assistant]' if add_generation_prompt else '' }}"
)
_PATCHES = {"patch_size": 14, "vision_feature_select_strategy": "default"}
# The image processor, the video processor, and the processor's own settings.
FAMILIES = {
    "Qwen2VL": ("Qwen2VL", "Qwen2VL", {}),
    "Qwen2_5_VL": ("Qwen2VL", "Qwen2VL", {}),
    "Qwen3VL": ("Qwen2VL", "Qwen3VL", {}),
    "SmolVLM": ("SmolVLM", "SmolVLM", {}),
    "Idefics3": ("Idefics3", None, {}),
    "InternVL": ("GotOcr2", "InternVL", {}),
    "Gemma3": ("Gemma3", None, {}),
    "Pixtral": ("Pixtral", None, {"patch_size": 14, "spatial_merge_size": 2}),
    "Llava": ("CLIP", None, _PATCHES | {"num_additional_image_tokens": 1}),
    "LlavaNext": ("LlavaNext", None, _PATCHES | {"num_additional_image_tokens": 1}),
    "LlavaOnevision": ("LlavaOnevision", "LlavaOnevision", {"num_image_tokens": 729}),
    "Mllama": ("Mllama", None, {}),
}
_OWN_TOKENS = {
    "Pixtral": {"image_token": "[IMG]"},
    "Idefics3": {"image_token": "<image>"},
    "SmolVLM": {"image_token": "<image>", "video_token": "<video>"},
}
_IMAGE_SETTINGS = {
    "Qwen3VL": {"patch_size": 16},
    "Pixtral": {"patch_size": 14, "size": {"longest_edge": 1540}},
}


def saved_processor(family, folder="model"):
    """Returns it as a trainer would load it."""
    images, videos, settings = FAMILIES[family]
    image_processor = getattr(transformers, f"{images}ImageProcessor")
    parts = {"image_processor": image_processor(**_IMAGE_SETTINGS.get(family, {}))}
    if videos:
        parts["video_processor"] = getattr(transformers, f"{videos}VideoProcessor")()
    kind = getattr(transformers, f"{family}Processor")
    processor = kind(tokenizer=_tokenizer(family), **parts, **settings)
    processor.chat_template = _template_for(family, processor)
    processor.save_pretrained(folder)
    return transformers.AutoProcessor.from_pretrained(folder)


def _tokenizer(family):
    """It has merges, so that a placeholder's replacement can merge with the text beside it."""
    model = tokenizers.Tokenizer(tokenizers.models.BPE())
    model.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False)
    model.train_from_iterator([*WORDS, " ".join(WORDS), "\n\n\n\n"], trainer)
    is_old_qwen = family.startswith("Qwen") and transformers.__version__ < "5"
    kind = transformers.Qwen2TokenizerFast if is_old_qwen else transformers.PreTrainedTokenizerFast
    tokens = TOKENS | _OWN_TOKENS.get(family, {})
    tokenizer = kind(
        tokenizer_object=model, pad_token="<pad>", bos_token="<s>", extra_special_tokens=tokens
    )
    tiles = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    separators = ["[IMG_BREAK]", "[IMG_END]", "<global-img>", "<fake_token_around_image>"]
    tokenizer.add_tokens([*tiles, *separators], special_tokens=True)
    return tokenizer


def _template_for(family, processor):
    image = processor.boi_token if family == "Gemma3" else str(processor.image_token)
    video = getattr(processor, "video_token", "")
    if family.startswith("Qwen"):
        image, video = (f"<|vision_start|>{each}<|vision_end|>" for each in (image, video))
    return _TEMPLATE.replace("IMAGE", repr(image)).replace("VIDEO", repr(video))
