"""Carry the hook and the settings into a Ray job, since a running cluster has neither.

They go into the job's runtime environment, which every task and actor inherits. This is here, and
not among the integrations, so that Ray's own processes load nothing heavy.
"""

import os

from dataurl_cache_patching import falling_back

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HOOK = os.path.dirname(os.path.abspath(__file__))
_SCRIPT = os.path.join(_HOOK, "ray_worker.sh")
_THEIR_SCRIPT = "BASH_BEFORE_DATAURL_CACHE"


def patch(module: "Any") -> None:
    if module.__name__ == "ray.job_config":
        # Ray refuses a variable that both a job and its driver set, even to one value, as ours are.
        os.environ.setdefault("RAY_OVERRIDE_JOB_RUNTIME_ENV", "1")
        _carry_in_driver(module.JobConfig)
    elif module.__name__ == "ray.runtime_env.runtime_env":
        _carry_past_actors_own_path(module.RuntimeEnv)
    else:
        _carry_in_submitted_job(module.JobSubmissionClient)


def _carry_in_driver(config_class: "Any") -> None:
    theirs = config_class.set_runtime_env

    def ours(config: "Any", runtime_env: "Any", *more: "Any", **options: "Any") -> "Any":
        return theirs(config, _for_a_job(runtime_env), *more, **options)

    config_class.set_runtime_env = falling_back("Ray", ours, theirs)


def _carry_in_submitted_job(client_class: "Any") -> None:
    """Only our own step falls back here, so that no job is ever submitted twice."""
    import functools

    theirs = client_class.submit_job
    extended = falling_back("Ray", _for_a_job, lambda runtime_env: runtime_env)

    @functools.wraps(theirs)
    def submit_job(client: "Any", runtime_env: "Any" = None, **options: "Any") -> "Any":
        return theirs(client, runtime_env=extended(runtime_env), **options)

    client_class.submit_job = submit_job


def _carry_past_actors_own_path(environment_class: "Any") -> None:
    """An actor's or a task's PYTHONPATH takes the place of its job's."""
    theirs = environment_class.__init__

    def ours(environment: "Any", **options: "Any") -> None:
        if "PYTHONPATH" in (options.get("env_vars") or ()):
            options["env_vars"] = _with_hook(options["env_vars"])
        theirs(environment, **options)

    environment_class.__init__ = falling_back("Ray", ours, theirs)


def _for_a_job(runtime_env: "Any") -> "dict[str, Any]":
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


def _with_hook(variables: "dict[str, str]") -> "dict[str, str]":
    folders = [each for each in variables["PYTHONPATH"].split(os.pathsep) if each != _HOOK]
    return dict(variables, PYTHONPATH=os.pathsep.join([_HOOK, *folders]))
