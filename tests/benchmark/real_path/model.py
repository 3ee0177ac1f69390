"""Write a model with no weights into a folder. On it, vLLM runs its real Nemotron processor."""

import json
import sys
from pathlib import Path

from transformers import AutoTokenizer

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for c in m.content %}"
    "{% if c.type == 'text' %}{{ c.text }}{% else %}<image>\n{% endif %}"
    "{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONFIG_CLASS = """
from transformers import LlamaConfig, PretrainedConfig

class Config(PretrainedConfig):
    model_type = "NemotronH_Nano_VL_V2"

    def __init__(self, text_config=None, vision_config=None, **rest):
        self.text_config = LlamaConfig(**(text_config or {}))
        self.vision_config = PretrainedConfig(**(vision_config or {}))
        super().__init__(**rest)
"""

folder = Path(sys.argv[1])
tokenizer = AutoTokenizer.from_pretrained(
    "HuggingFaceTB/SmolVLM-256M-Instruct", model_max_length=16384
)
marks = ["<img>", "</img>", "<image>", "<video>", "<so_embedding>", "<so_start>", "<so_end>"]
tokenizer.add_special_tokens({"additional_special_tokens": marks})
tokenizer.chat_template = TEMPLATE
tokenizer.save_pretrained(folder)
(folder / "configuration.py").write_text(CONFIG_CLASS)
config = {
    "architectures": ["NemotronH_Nano_VL_V2"],
    "model_type": "NemotronH_Nano_VL_V2",
    "auto_map": {"AutoConfig": "configuration.Config"},
    "dtype": "bfloat16",
    "force_image_size": 512,
    "patch_size": 16,
    "downsample_ratio": 0.5,
    "use_thumbnail": True,
    "ps_version": "v2",
    "norm_mean": [0.48145466, 0.4578275, 0.40821073],
    "norm_std": [0.26862954, 0.26130258, 0.27577711],
    "vision_config": {"args": {"min_num_patches": 1024, "max_num_patches": 13312}},
    "text_config": {
        "architectures": ["LlamaForCausalLM"],
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "vocab_size": len(tokenizer),
        "max_position_embeddings": 16384,
        # Up to version 0.19, vLLM reads these of any Nemotron.
        **dict.fromkeys(("mamba_num_heads", "mamba_head_dim", "ssm_state_size", "conv_kernel"), 4),
        "n_groups": 1,
    },
}
(folder / "config.json").write_text(json.dumps(config, indent=1))
