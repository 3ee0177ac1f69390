"""Carry the hook and the settings into a Ray job, since a running cluster has neither.

They go into the job's runtime environment, which every task and actor inherits.
"""

import os
from typing import Any

from dataurl_cache.tools.run import hook
from dataurl_cache.tools.run.patching import Original, install

_HOOK = os.path.dirname(os.path.abspath(hook.__file__))
_SCRIPT = os.path.join(_HOOK, "ray_worker.sh")
_THEIR_SCRIPT = "BASH_BEFORE_DATAURL_CACHE"


def patch(module: Any) -> None:
    if module.__name__ == "ray.job_config":
        # Ray refuses a variable that both a job and its driver set, even to one value, as ours are.
        os.environ.setdefault("RAY_OVERRIDE_JOB_RUNTIME_ENV", "1")
        install("Ray", module.JobConfig, "set_runtime_env", _set_runtime_env)
    elif module.__name__ == "ray.runtime_env.runtime_env":
        install("Ray", module.RuntimeEnv, "__init__", _make_runtime_env)
    else:
        install("Ray", module.JobSubmissionClient, "submit_job", _submit_job)


def _set_runtime_env(
    original: Original, config: Any, runtime_env: Any, *more: Any, **options: Any
) -> Any:
    original.arguments = config, _for_a_job(runtime_env), *more
    original.options = options
    return original()


def _submit_job(original: Original, client: Any, runtime_env: Any = None, **options: Any) -> Any:
    original.options = options | {"runtime_env": _for_a_job(runtime_env)}
    return original()


def _make_runtime_env(original: Original, environment: Any, **options: Any) -> Any:
    """An actor's or a task's PYTHONPATH takes the place of its job's."""
    if "PYTHONPATH" in (options.get("env_vars") or ()):
        original.options = options | {"env_vars": _with_hook(options["env_vars"])}
    return original()


def _for_a_job(runtime_env: Any) -> dict[str, Any]:
    """A PYTHONPATH that we set here would replace that of any container's image.

    So `ray_worker.sh` adds to it. Ray starts a worker with bash, unless it is in a container.
    """
    runtime_env = dict(runtime_env or {})
    variables = {key: text for key, text in os.environ.items() if key.startswith("DATAURL_CACHE_")}
    variables.update(runtime_env.get("env_vars") or {})
    if variables.get("BASH_ENV") != _SCRIPT:
        # Ray sets variables in order, be it as given or by name. It expands each on the node.
        variables[_THEIR_SCRIPT] = variables.pop("BASH_ENV", "${BASH_ENV}")
        variables["BASH_ENV"] = _SCRIPT
    runtime_env["env_vars"] = _with_hook(variables) if "PYTHONPATH" in variables else variables
    return runtime_env  # type: ignore[no-any-return]


def _with_hook(variables: dict[str, str]) -> dict[str, str]:
    folders = [each for each in variables["PYTHONPATH"].split(os.pathsep) if each != _HOOK]
    return dict(variables, PYTHONPATH=os.pathsep.join([_HOOK, *folders]))
