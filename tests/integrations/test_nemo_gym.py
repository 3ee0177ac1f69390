"""Gym's model servers, as a stand-in. The benchmark of the real path runs the real ones."""

import json
import sys
from pathlib import Path

import pytest

from dataurl_cache import Encoder
from support import pixels
from support.venvs import run

FILES = {
    "__init__": "",
    "server_utils": "SESSION_ID_KEY = 'session_id'",
    "base_responses_api_model": """
class SimpleResponsesAPIModel:
    def setup_webserver(self):
        pass
""",
    "openai_utils": """
class NeMoGymAsyncOpenAI:
    async def create_response(self, **body):
        return body

    create_chat_completion = create_response
""",
}
SERVER = """
import json, os, subprocess, sys, types
from nemo_gym.base_responses_api_model import SimpleResponsesAPIModel

class VLLMModel(SimpleResponsesAPIModel):
    config, _clients, _session_id_to_client = types.SimpleNamespace(port=1), list(range(4)), {}

    def _preprocess_chat_completion_create_params(self, request, body_dict):
        return body_dict

    def replica_for(self, session, *texts):
        request = types.SimpleNamespace(session=session)
        messages = [{"role": "user", "content": text} for text in texts]
        self._preprocess_chat_completion_create_params(request, {"messages": messages})
        return self._session_id_to_client.get(session["session_id"], "Gym's own")

import dataurl_cache.cache.clock
dataurl_cache.cache.clock.now = lambda: 1e9  # so that all is one batch
server = VLLMModel()
server.setup_webserver()
"""


@pytest.fixture(autouse=True)
def gym(cache_dir):
    Path("nemo_gym").mkdir()
    for name, text in FILES.items():
        Path("nemo_gym", f"{name}.py").write_text(text)


def test_workers_share_one_router_and_a_sessions_later_turns_follow_its_cookie():
    Path("worker.py").write_text(
        SERVER
        + """
session = json.loads(sys.argv[1])
print(json.dumps([server.replica_for(session, *sys.argv[2:]), session]))
"""
    )
    script = (
        SERVER
        + """
def ask_a_new_worker(session, *texts):
    command = [sys.executable, "worker.py", json.dumps(session), *texts]
    return json.loads(subprocess.check_output(command))

server.replica_for({"session_id": "a"}, "one prompt")
replica, session = ask_a_new_worker({"session_id": "b"}, "another prompt")
print(replica, ask_a_new_worker(session, "another prompt", "a later turn")[0])
"""
    )
    done = run("--route", "prompt", sys.executable, "-c", script)
    assert done.stdout.split() == ["1", "1"]


def test_without_the_flag_gym_chooses():
    script = SERVER + "print(server.replica_for({'session_id': 'a'}, 'text'))"
    assert run(sys.executable, "-c", script).stdout == "Gym's own\n"


def test_a_version_that_cannot_be_routed_says_so_and_still_serves():
    script = SERVER.replace("_clients", "_replicas") + "print('serving')"
    done = run("--route", "prompt", sys.executable, "-c", script)
    assert "NOT patched, because this version has no _clients" in done.stderr
    assert done.stdout == "serving\n"


def test_a_providers_model_server_sends_the_picture_and_never_a_reference(image):
    reference = Encoder(send="reference").encode(image)
    script = f"""
import asyncio, json
from nemo_gym.base_responses_api_model import SimpleResponsesAPIModel
from nemo_gym.openai_utils import NeMoGymAsyncOpenAI

SimpleResponsesAPIModel().setup_webserver()
parts = [{{"type": "input_image", "image_url": url}} for url in ({reference!r}, {str(image)!r})]
sent = asyncio.run(NeMoGymAsyncOpenAI().create_response(input=[{{"content": parts}}]))
print(json.dumps([part["image_url"] for part in sent["input"][0]["content"]]))
"""
    picture, other = json.loads(run("--send", "reference", sys.executable, "-c", script).stdout)
    assert (pixels(picture), other) == (pixels(image), str(image))
