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
    def __init__(self, base_url, answer=lambda body: body):
        self.base_url, self.answer, self.sent = base_url, answer, 0

    async def create_response(self, **body):
        self.sent += 1
        answer = self.answer(body)
        return await answer if hasattr(answer, "__await__") else answer

    create_chat_completion = create_tokenize = create_response
""",
}
SERVER = """
import asyncio, json, os, subprocess, sys, types
from nemo_gym.base_responses_api_model import SimpleResponsesAPIModel
from nemo_gym.openai_utils import NeMoGymAsyncOpenAI as Client

class VLLMModel(SimpleResponsesAPIModel):
    config, _session_id_to_client = types.SimpleNamespace(port=1), {}
    _clients = [Client(n, lambda body: asyncio.Event().wait()) for n in range(4)]

    def _preprocess_chat_completion_create_params(self, request, body_dict):
        return body_dict

    def replica_for(self, session, *texts):
        request = types.SimpleNamespace(session=session)
        messages = [{"role": "user", "content": text} for text in texts]
        self._preprocess_chat_completion_create_params(request, {"messages": messages})
        return self._session_id_to_client.get(session["session_id"], Client("Gym's own")).base_url

server = VLLMModel()
server.setup_webserver()
"""


@pytest.fixture(autouse=True)
def gym(cache_dir):
    Path("nemo_gym").mkdir()
    for name, text in FILES.items():
        Path("nemo_gym", f"{name}.py").write_text(text)


def routed(script):
    return run("--route", "prompt", sys.executable, "-c", SERVER + script)


def test_workers_share_one_router_and_a_sessions_later_turns_follow_its_cookie():
    Path("worker.py").write_text(
        SERVER
        + """
session = json.loads(sys.argv[1])
print(json.dumps([server.replica_for(session, *sys.argv[2:]), session]))
"""
    )
    done = routed("""
def ask_a_new_worker(session, *texts):
    command = [sys.executable, "worker.py", json.dumps(session), *texts]
    return json.loads(subprocess.check_output(command))

server.replica_for({"session_id": "a"}, "one prompt")
replica, session = ask_a_new_worker({"session_id": "b"}, "another prompt")
print(replica, ask_a_new_worker(session, "another prompt", "a later turn")[0])
""")
    assert done.stdout.split() == ["1", "1"]


def test_a_prompt_stays_with_its_replica_and_only_requests_under_way_are_load():
    done = routed("""
def replicas_for(*texts):
    return [server.replica_for({"session_id": "a"}, text) for text in texts]

async def main():
    def send(*clients):
        return [asyncio.create_task(each.create_chat_completion()) for each in clients]

    others, more = send(*server._clients * 20), send(*server._clients[:3] * 9)
    await asyncio.sleep(0)
    print(replicas_for("a", "b", "c"))
    for task in more:
        task.cancel()
    await asyncio.wait(more)
    print(replicas_for("a", "d", "e", "d", "e"))

asyncio.run(main())
""")
    assert done.stdout.splitlines() == ["[3, 3, 3]", "[3, 0, 1, 0, 1]"]


def test_without_the_flag_gym_chooses():
    script = SERVER + "print(server.replica_for({'session_id': 'a'}, 'text'))"
    assert run(sys.executable, "-c", script).stdout == "Gym's own\n"


def test_if_the_router_fails_gym_chooses():
    done = routed("""
from dataurl_cache.tools.run.programs.nemo_gym.router import Router
Router._locked = None
for _ in range(2):
    print(server.replica_for({"session_id": "a"}, "text"))
server._clients[0].answer = print
asyncio.run(server._clients[0].create_chat_completion())
""")
    assert done.stdout == "Gym's own\nGym's own\n{}\n"
    assert done.stderr.count("our patch of NeMo Gym failed") == 1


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
sent = asyncio.run(NeMoGymAsyncOpenAI("provider").create_response(input=[{{"content": parts}}]))
print(json.dumps([part["image_url"] for part in sent["input"][0]["content"]]))
"""
    picture, other = json.loads(run("--send", "reference", sys.executable, "-c", script).stdout)
    assert (pixels(picture), other) == (pixels(image), str(image))


def test_only_an_answer_about_the_reference_turns_references_off_and_only_for_a_while(image):
    reference = Encoder(send="reference").encode(image)
    script = f"""
import time
from dataurl_cache.cache import clock

def refusing(status, words, refuses, times):
    left = iter(range(times, -99, -1))
    def answer(body):
        url = body["messages"][0]["content"][0]["image_url"]["url"]
        tried.append(url[0])
        if url.startswith(refuses) and next(left) > 0:
            error = OSError()
            error.status, error.response_content = status, words
            raise error
    return answer

def ask(client, method="create_chat_completion"):
    content = [{{"type": "image_url", "image_url": {{"url": {reference!r}}}}}]
    try:
        asyncio.run(getattr(client, method)(messages=[{{"content": content}}]))
    except OSError:
        tried.append("!")
    tried.append(" ")

for number, case in enumerate([
    (400, b"Cannot load local files", "file:", 9),
    (500, b"", "file:", 9),
    (500, b"backend failed", "", 1),
    (409, b"no healthy generation backend", "", 1),
    (400, b"maximum context length", "", 9),
    (500, b"", "", 9),
]):
    client, tried, clock.now = Client(f"server {{number}}", refusing(*case)), [], time.time
    ask(client), ask(client, "create_tokenize"), ask(client)
    clock.now = lambda: time.time() + 601
    ask(client)
    print("".join(tried).strip())
"""
    done = run("--send", "reference", sys.executable, "-c", SERVER + script)
    # For each request: f for a try with the file, d for one with a data URL, and ! for an error.
    assert done.stdout.splitlines() == [
        "fd d d fd",
        "fd fd d fd",
        "fd f f f",
        "f! f f f",
        "f! f! f! f!",
        "fd! fd! fd! fd!",
    ]
    refused = [line for line in done.stderr.splitlines() if "refused a reference" in line]
    assert [line.split()[2] for line in refused] == ["0", "1"]
    assert "Megatron" in refused[0]


def test_behind_one_url_nothing_is_routed_and_the_user_is_told():
    script = SERVER.replace("range(4)", "range(1)") + "server.replica_for({'session_id': 'a'}, '')"
    stderr = run("--route", "prompt", sys.executable, "-c", script).stderr
    assert "--route prompt does nothing" in stderr
    assert "sessions routed" not in stderr
