"""What it takes to run another program's function once, and give every caller its own result.

`code.py` says whether the function is known to depend on its input alone, `keys.py` describes that
input, `batches.py` puts a batch's result together from its parts, and `copies.py` keeps callers
apart. What any of them cannot handle is `Unshareable`, and goes to the original function.
"""


class Unshareable(Exception):
    """A call must go to the original. The message is the reason, as `run`'s report gives it."""
