"""Places that are no plain dict or list, each read and written as if it were one."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import pybase64

Place = tuple[int, Any]
"""The `id` of an object in the payload, and a key of it."""


class Holder(ABC):
    """Lets `holder[key] = url` write into something that is no plain dict or list."""

    def __init__(self, thing: Any) -> None:
        self.thing = thing

    def place(self, key: Any) -> Place:
        return place_of(self.thing, key)

    def __getitem__(self, key: Any) -> Any:
        return self.thing[key]

    @abstractmethod
    def __setitem__(self, key: Any, value: Any) -> None: ...


def place_of(holder: Any, key: Any) -> Place:
    is_plain = type(holder) is dict or not isinstance(holder, Holder)
    return (id(holder), key) if is_plain else holder.place(key)


class Attributes(Holder):
    """An object, such as a pydantic model."""

    def get(self, key: str) -> Any:
        return getattr(self.thing, key, None)

    def __getitem__(self, key: str) -> Any:
        return getattr(self.thing, key)

    def __setitem__(self, key: str, value: object) -> None:
        setattr(self.thing, key, value)


def fields_of(thing: object) -> Any:
    return thing if isinstance(thing, Mapping | Attributes) else Attributes(thing)


class Rebuilt(Holder):
    """A tuple or an array at `thing[key]`. Writing an item puts a changed copy in its place."""

    def __init__(self, thing: Any, key: Any) -> None:
        self.thing = thing
        self._key = key

    def place(self, key: int) -> Place:
        return id(self.thing[self._key]), key

    def __getitem__(self, index: int) -> object:
        return self.thing[self._key][index]

    def __setitem__(self, index: int, value: object) -> None:
        old = self.thing[self._key]
        if isinstance(old, tuple):
            self.thing[self._key] = (*old[:index], value, *old[index + 1 :])
        else:
            new = old.astype(object)  # an array of strings would cut the URL short
            new[index] = value
            self.thing[self._key] = new


class Frames(Holder):
    """The name of a folder at `thing[key]`. Writing a frame puts the list of them in its place."""

    def __init__(self, thing: Any, key: Any, paths: list[str]) -> None:
        self.thing = thing
        self._key = key
        self._frames = paths

    def place(self, key: int) -> Place:
        return place_of(self.thing, self._key)

    def __getitem__(self, index: int) -> str:
        return self._frames[index]

    def __setitem__(self, index: int, url: str) -> None:
        self._frames[index] = url
        self.thing[self._key] = self._frames


class PillowPart(Holder):
    """vLLM's `image_pil` part, which cannot hold a URL, and so becomes an `image_url` part."""

    def __setitem__(self, key: str, url: str) -> None:
        self.thing.pop(key, None)
        self.thing.update(type="image_url", image_url={"url": url})


class Base64Holder(Holder):
    """A place that takes no URL. It must be given a data URL, of which it keeps the parts."""

    def __setitem__(self, key: Any, url: str) -> None:
        header, _, text = url.partition(";base64,")
        self.write(key, header.removeprefix("data:"), text)

    def write(self, key: Any, media_type: str, text: str) -> None:
        self.thing[key] = text


class AnthropicBlock(Base64Holder):
    """An image block of Anthropic's, which takes a base64 `source`."""

    def write(self, key: str, media_type: str, text: str) -> None:
        self.thing[key] = {"type": "base64", "media_type": media_type, "data": text}


class McpBlock(Base64Holder):
    """An image block of MCP's, which takes `data` and a `mimeType`."""

    def write(self, key: str, media_type: str, text: str) -> None:
        self.thing[key] = text
        self.thing["mimeType"] = media_type


class OumiItem(Base64Holder):
    """An item of Oumi's, which becomes an `image_binary`."""

    def write(self, key: str, media_type: str, text: str) -> None:
        self.thing.pop("content", None)
        self.thing.update(type="image_binary", binary=text)


class GeminiPart(Base64Holder):
    """A part of Gemini's, whose file becomes inline data."""

    def write(self, key: str, media_type: str, text: str) -> None:
        part = self.thing
        if isinstance(part, Attributes):  # the SDK's own `Part`
            made = part.thing.from_bytes(data=pybase64.b64decode(text), mime_type=media_type)
            part[key] = None
            part["inline_data"] = made.inline_data
        else:
            new, label = ("inline_data", "mime_type") if "_" in key else ("inlineData", "mimeType")
            part.pop(key, None)
            part[new] = {label: media_type, "data": text}
