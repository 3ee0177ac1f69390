"""What it takes to run another program's function once, and give every caller its own result.

Start at `work.py`. `calls.py` has the usual kind of task, for which `code.py` says whether a
function depends on its input alone, `content_keys.py` describes that input, and `copies.py` keeps
callers apart. What any of them cannot handle is `Unshareable`, and goes to the original function.
"""


class Unshareable(Exception):
    """A call must go to the original. The message is the reason, as `run`'s report gives it."""
