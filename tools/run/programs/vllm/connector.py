"""vLLM's media connector, which may read our references, and decodes each image and video once."""

import functools
import os
from typing import Any

from dataurl_cache._settings import Settings
from dataurl_cache._sources.encoded import is_reference
from dataurl_cache.cache.directory import Directory
from dataurl_cache.tools.run.patching import CannotPatch, install, tolerating
from dataurl_cache.tools.run.programs.vllm.decodes import load_image, load_video


def share_decodes() -> None:
    from vllm.multimodal import media

    theirs = os.environ.get("VLLM_MEDIA_CONNECTOR", "http")
    if theirs != "http":
        raise CannotPatch(f"VLLM_MEDIA_CONNECTOR chooses another connector, {theirs}")
    settings = Settings.load()
    references = Directory(settings.cache_dir).references if settings.send == "reference" else None

    def reader_of(url: str, media_io: Any) -> Any:
        """Patch one request's `media_io`. Returns a connector if the URL is a reference."""
        with tolerating("vLLM"):
            if type(media_io) is getattr(media, "VideoMediaIO", None):
                _share(media_io, load_video)
            elif type(media_io) is media.ImageMediaIO:
                _share(media_io, load_image)
                if references and url.startswith(f"file://{references}/") and is_reference(url):
                    # Up to version 0.19, `load_file` has a decode of its own.
                    media_io.load_file = lambda path: media_io.load_bytes(path.read_bytes())
                    return media.MediaConnector(allowed_local_media_path=references)
        return None

    class Connector(media.MediaConnector):  # type: ignore[misc]
        """vLLM's own connector, but requests for one image or video share its decode."""

        def load_from_url(self, url: str, media_io: Any, *more: Any, **options: Any) -> Any:
            reader: Any = reader_of(url, media_io) or super()
            return reader.load_from_url(url, media_io, *more, **options)

        async def load_from_url_async(
            self, url: str, media_io: Any, *more: Any, **options: Any
        ) -> Any:
            reader: Any = reader_of(url, media_io) or super()
            return await reader.load_from_url_async(url, media_io, *more, **options)

    media.MEDIA_CONNECTOR_REGISTRY.register("http")(Connector)


def _share(media_io: Any, load: Any) -> None:
    if "load_bytes" not in vars(media_io):  # a caller may use one for several URLs
        install("vLLM", media_io, "load_bytes", functools.partial(load, dict(vars(media_io))))
