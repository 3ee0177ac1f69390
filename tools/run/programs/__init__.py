"""One file or folder for each outside program that `run` speeds up.

Each has a row in the hook's table, under its own name. Its function `patch(module)` is called as
soon as each module in that row has been imported.
"""
