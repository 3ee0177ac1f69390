"""The integrations. This is plain data, because any Python may have to read it.

A key names a module of `dataurl_cache._integrations`. Its value is the program's name, and the
modules after whose import that integration is called.
"""

INTEGRATIONS = {
    "nemo_rl": (
        "NeMo RL",
        [
            "nemo_rl",
            "nemo_rl.data.multimodal_utils",
            "nemo_rl.environments.nemo_gym_multimodal",
            "nemo_rl.environments.nemo_gym",
        ],
    ),
    "nemo_gym": ("NeMo Gym", ["nemo_gym.base_responses_api_model"]),
    "vllm": ("vLLM", ["vllm.plugins"]),
}
