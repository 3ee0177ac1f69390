"""One process of `warm --jobs`. It takes pickled batches until its standard input ends."""

import os
import pickle
import sys
from contextlib import suppress

from dataurl_cache.cache.stores.team import join_team
from dataurl_cache.tools.verbs.work import warm_batch, warming_engine


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing that a library prints is taken for a reply

    def reply(message: object) -> None:
        pickle.dump(message, replies)
        replies.flush()

    settings, team_file, place = pickle.load(sys.stdin.buffer)
    join_team(team_file, place)
    with warming_engine(settings, cpus=1) as engine, suppress(EOFError, BrokenPipeError):
        troubles = engine.cache.troubles
        troubles.quiet = True  # the parent gives each warning once, for all workers
        reply("ready")
        while True:
            reply((warm_batch(engine, pickle.load(sys.stdin.buffer)), dict(troubles.warned)))


if __name__ == "__main__":
    serve()
