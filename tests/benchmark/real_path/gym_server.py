"""One of Gym's servers, by its name in a configuration, without Ray or the head server."""

import importlib
import json
import sys

import uvicorn
from nemo_gym import global_config, server_utils
from nemo_gym.config_types import BaseServerConfig
from omegaconf import OmegaConf

CLASSES = {"verifier": "StringMatchResourcesServer", "agent": "SimpleAgent", "model": "VLLMModel"}

name, everything = sys.argv[1], json.loads(sys.argv[2])
[(folder, packages)] = everything[name].items()
[(package, config)] = packages.items()
address = {"host": config["host"], "port": config["port"]}
global_config._GLOBAL_CONFIG_DICT = shared = OmegaConf.create(everything)
kind = getattr(importlib.import_module(f"{folder}.{package}.app"), CLASSES[name])
server = kind(
    config=kind.model_fields["config"].annotation.model_validate(config | {"name": name}),
    server_client=server_utils.ServerClient(
        head_server_config=BaseServerConfig(**address), global_config_dict=shared
    ),
)
app = server.setup_webserver()
server.setup_exception_middleware(app)
uvicorn.run(app, **address, access_log=False, log_level="warning", timeout_keep_alive=3600)
