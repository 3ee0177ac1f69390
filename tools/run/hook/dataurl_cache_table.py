"""The programs that are patched. This is plain data, because any Python may have to read it.

A key names a module of `programs`. Its value is the program's name, and the modules after whose
import that module's `patch` is called.
"""

PROGRAMS = {
    "nemo_rl": (
        "NeMo RL",
        [
            "nemo_rl",
            "nemo_rl.data.multimodal_utils",
            "nemo_rl.environments.nemo_gym_multimodal",
            "nemo_rl.environments.nemo_gym_video",
            "nemo_rl.environments.nemo_gym",
        ],
    ),
    "ray": (
        "Ray",
        ["ray.job_config", "ray.runtime_env.runtime_env", "ray.dashboard.modules.job.sdk"],
    ),
    "nemo_rl_datasets": ("NeMo RL's pil_to_base64", ["nemo_rl.data.datasets.utils"]),
    "nemo_gym": ("NeMo Gym", ["nemo_gym.base_responses_api_model"]),
    "vllm": ("vLLM", ["vllm.plugins"]),
    "transformers": (
        "transformers",
        [
            "transformers.image_utils",
            "transformers.image_processing_utils",
            "transformers.image_processing_utils_fast",
            "transformers.video_processing_utils",
        ],
    ),
    "pillow": ("Pillow", ["PIL.Image", "PIL.ImageFile", "PIL.WebPImagePlugin"]),
    "qwen_vl_utils": ("qwen_vl_utils", ["qwen_vl_utils.vision_process"]),
    "torchcodec": ("torchcodec", ["torchcodec.decoders"]),
    "encoder": ("Encoder", ["dataurl_cache._stats"]),
    "slime": ("slime", ["slime.utils.processing_utils"]),
    "areal": ("AReaL", ["areal.utils.image", "areal.infra.utils.launcher"]),
    "trl": ("TRL", ["trl.generation.vllm_client"]),
    "lmms_eval": ("lmms-eval", ["lmms_eval.models.model_utils.media_encoder"]),
}
