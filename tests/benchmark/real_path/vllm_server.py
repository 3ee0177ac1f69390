"""vLLM's OpenAI server, with its own flags, on a fake engine core.

The core takes each request through vLLM's msgpack, as the real one does, and answers with four
tokens. It adds a line to the file `engine-inputs` for each: this process's id, the prompt's hash
and, if `max_tokens` is 5, the request's image hashes and a digest of its token ids and tensors.
"""

import asyncio
import hashlib
import importlib
import json
import operator
import os
import types
from contextlib import suppress
from functools import partialmethod
from unittest import mock

import msgspec
import numpy as np
import torch
import uvloop
import vllm
from vllm.platforms.cpu import CpuPlatform
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1 import engine
from vllm.v1.engine import async_llm
from vllm.v1.outputs import LogprobsLists
from vllm.v1.serial_utils import MsgpackDecoder, MsgpackEncoder


def entry_point(name, *modules):
    """From the first of these modules that this version has."""
    for module in modules:
        with suppress(ModuleNotFoundError):
            return getattr(importlib.import_module(f"vllm.entrypoints.{module}"), name)
    raise ImportError(name)


make_arg_parser = entry_point(
    "make_arg_parser", "common.cli_args", "launchers.cli_args", "openai.cli_args"
)
run_server = entry_point("run_server", "launchers.api_server.entry", "openai.api_server")

TOKENS = [100, 200, 300, 400]
SECONDS = 2  # to generate them, so that a step's requests are under way together, as on a GPU


def digest_of(request):
    digest = hashlib.sha256(np.array(request.prompt_token_ids, np.int32))
    for feature in request.mm_features or ():
        digest.update(repr((feature.mm_position.offset, feature.mm_position.length)).encode())
        for name, field in sorted(feature.data.items()):
            is_tensor = torch.is_tensor(field.data)
            digest.update(repr((name, field.data.shape if is_tensor else field.data)).encode())
            if is_tensor:
                digest.update(field.data.contiguous().reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()


class Core:
    engine_ranks_managed = (0,)
    resources = types.SimpleNamespace(engine_dead=False)

    def __init__(self, **_):
        self._outputs = asyncio.Queue()
        self._encoder, self._decoder = MsgpackEncoder(), MsgpackDecoder(engine.EngineCoreRequest)

    async def add_request_async(self, sent):
        if "ndarray" in str(type(sent).__annotations__["prompt_token_ids"]):  # in newer versions
            ids = np.array(sent.prompt_token_ids, np.int32)
            sent = msgspec.structs.replace(sent, prompt_token_ids=ids)
        # The copy of each frame stands for its trip through the socket to the real core.
        request = self._decoder.decode([bytearray(frame) for frame in self._encoder.encode(sent)])
        prompt = tuple(request.prompt_token_ids)
        record = {"replica": os.getpid(), "tokens": len(prompt), "prompt": hash(prompt)}
        if request.sampling_params.max_tokens == 5:
            record["digest"] = digest_of(request)
            record["hashes"] = [each.identifier for each in request.mm_features or ()]
        with open("engine-inputs", "a") as file:
            file.write(json.dumps(record) + "\n")
        scores = np.array(TOKENS)[:, None], np.full((4, 1), -0.5), np.ones(4, int), [0, 4]
        output = engine.EngineCoreOutput(
            request.request_id, TOKENS, finish_reason=engine.FinishReason.STOP
        )
        outputs = engine.EngineCoreOutputs(outputs=[output])
        if hasattr(outputs, "packed_logprobs"):  # in newer versions
            outputs.packed_logprobs = LogprobsLists(*scores)
        else:
            output.new_logprobs = LogprobsLists(*scores[:3])
        asyncio.get_running_loop().call_later(SECONDS, self._outputs.put_nowait, outputs)

    async def get_output_async(self):
        return await self._outputs.get()

    async def get_supported_tasks_async(self):
        return ("generate",)

    async def abort_requests_async(self, _):
        pass

    async def reset_mm_cache_async(self):
        pass

    def shutdown(self, **_):
        pass


# Newer versions ask for the compiler of their CPU kernels, of which none runs here.
as_if_present = mock.patch("vllm.triton_utils.HAS_TRITON", True)
CpuPlatform.check_and_update_config = staticmethod(
    as_if_present(CpuPlatform.check_and_update_config)
)
# Older versions look for those kernels in a way that today's torch lacks, in a child process too.
CpuPlatform.import_kernels = staticmethod(lambda: None)
importlib.import_module("vllm.model_executor.models.registry")._run_in_subprocess = operator.call
if vllm.__version__.startswith("0.19."):
    # This version fails on each of our model's images, unless its processor has this method.
    from vllm.model_executor.models.nano_nemotron_vl import (
        NanoNemotronVLMultiModalProcessor as Processor,
    )

    Processor._call_hf_processor = partialmethod(Processor._call_hf_processor)
async_llm.EngineCoreClient.make_async_mp_client = Core
uvloop.run(run_server(make_arg_parser(FlexibleArgumentParser()).parse_args()))
