"""Start Gym's servers and vLLM's replicas on loopback, and end them again."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

HERE, HOST = Path(__file__).parent, "127.0.0.1"
QUIET = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "WANDB_MODE": "disabled",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "VLLM_HOST_IP": HOST,
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": "3600",
}
VLLM = "0.25.1"
CACHES_OFF = "--mm-processor-cache-gb", "0", "--no-enable-prefix-caching"
"""As in NeMo RL's image recipe."""
VLLM_FLAGS = f"""
    --host {HOST} --served-model-name m --trust-remote-code --max-model-len 16384
    --max-num-batched-tokens 16384 --enforce-eager
    --skip-mm-profiling --disable-log-stats --disable-uvicorn-access-log
    --chat-template-content-format openai --limit-mm-per-prompt {{"image":3,"video":0}}
"""


class Server:
    def __init__(self, name):
        self.name = name
        # While this socket is bound, no other gets the port by chance. The server still can.
        self._holder = socket.socket()
        self._holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._holder.bind((HOST, 0))
        self.port = self._holder.getsockname()[1]
        self.url = f"http://{HOST}:{self.port}"

    def start(self, servers, run_flags, *command, **variables):
        """`servers` is an `ExitStack` that ends it. With `run_flags`, it starts under `run`."""
        under = (
            [sys.executable, "-m", "dataurl_cache", "run", *run_flags, "--"] if run_flags else []
        )
        self.log = Path(f"{self.name}-{self.port}.log")
        with open(self.log, "w") as log:
            self.process = psutil.Popen(
                [*under, *command],
                env=os.environ | QUIET | variables,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        servers.callback(self._end)
        return self

    def wait_until_ready(self):
        while not any(
            each.status == "LISTEN" and each.laddr.port == self.port
            for each in self.process.net_connections()
        ):
            if self.process.poll() is not None:
                sys.exit(f"{self.name} ended:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.5)

    def cpu_seconds(self):
        return sum(self.process.cpu_times()[:2])

    def _end(self):
        self._holder.close()
        if self.process.poll() is None:
            self.process.kill()
        self.process.wait()


def installed_vllm(version):
    """The folder of that version's wheel, which is installed at need."""
    folder = Path(sys.prefix, "vllm", version)
    metadata = folder / f"vllm-{version}.dist-info/METADATA"
    install = [sys.executable, "-m", "pip", "install", "-q", "--only-binary=:all:", "-t", folder]
    if not metadata.exists():
        subprocess.run([*install, "--no-deps", f"vllm=={version}"], check=True)
    if int(version.split(".")[1]) >= 35 and not (folder / "transformers").exists():
        subprocess.run([*install, "transformers==5.27.1"], check=True)  # the venv's is too old
    # With this suffix to its version, vLLM chooses its CPU platform.
    metadata.write_text(metadata.read_text().replace(f": {version}\n", f": {version}+cpu\n", 1))
    return str(folder)


def start_vllm(servers, run_flags, *flags, version=VLLM):
    server = Server("vLLM")
    command = [sys.executable, HERE / "vllm_server.py", "--port", str(server.port)]
    command += [*VLLM_FLAGS.split(), "--model", f"{sys.prefix}/model", *flags]
    return server.start(servers, run_flags, *command, PYTHONPATH=installed_vllm(version))


def start_gym(servers, run_flags, replicas):
    """The agent, the model server and the verifier."""
    gym = agent, model, verifier = [Server(name) for name in ("agent", "model", "verifier")]

    def entry(server, folder, package, **config):
        address = {"host": HOST, "port": server.port, "entrypoint": "app.py"}
        return {server.name: {folder: {package: address | config}}}

    config = entry(verifier, "resources_servers", "string_match", domain="knowledge")
    config |= entry(
        model,
        "responses_api_models",
        "vllm_model",
        base_url=[f"{replica.url}/v1" for replica in replicas],
        api_key="none",
        model="m",
        return_token_id_information=True,
        request_prompt_and_generation_token_ids=True,
        uses_reasoning_parser=True,
    )
    config |= entry(
        agent,
        "responses_api_agents",
        "simple_agent",
        max_steps=1,
        resources_server={"type": "resources_servers", "name": "verifier"},
        model_server={"type": "responses_api_models", "name": "model"},
    )
    command = sys.executable, HERE / "gym_server.py"
    return [each.start(servers, run_flags, *command, each.name, json.dumps(config)) for each in gym]
