"""All that a processor's result depends on, besides its images or videos."""

import os
from collections.abc import Hashable
from typing import Any

from dataurl_cache.tools.run import tally, unused_settings
from dataurl_cache.tools.run.sharing import Unshareable
from dataurl_cache.tools.run.sharing.calls import flattened
from dataurl_cache.tools.run.sharing.code import Code, code_of
from dataurl_cache.tools.run.sharing.content_keys import is_pil_image, key_of

_SHARE = "DATAURL_CACHE_SHARE"


class Conditions:
    """The processor's code and settings, and the other arguments of one call of `function`.

    Looking at them takes a fraction of a millisecond, which a new image is spared.
    """

    def __init__(
        self, function: Any, processor: Any, more: tuple[Any, ...], options: dict[str, Any]
    ) -> None:
        self.processor = processor
        self.more = more
        self.options = options
        self.result_type = options.get("return_tensors")
        """Calls that are known to give the same type may have the same value here."""
        self._function = function

    def key(self) -> Hashable:
        return self.key_for_any_result_type(), key_of(self.result_type)

    def key_for_any_result_type(self) -> Hashable:
        code = self.code()
        self._refuse_other_inputs()
        classes = type(self.processor).__mro__[:-1]
        inherited = [item for kind in classes for item in vars(kind).items() if _is_setting(*item)]
        options = [item for item in self.options.items() if item[0] != "return_tensors"]
        return code, key_of(vars(self.processor), inherited, self.more, options)

    def code(self) -> Code:
        """Raises `Unshareable` unless it depends on nothing but its input."""
        kind = type(self.processor)
        vouched = set()
        if name := self.name_in_share_flag():
            tally.add(tally.SETTINGS, {unused_settings.share_flag(name): 1})
            modules = {each.__module__ for each in kind.__mro__[:-1]}
            vouched = {module for module in modules if not module.startswith("transformers.")}
        code = code_of(self._function, kind, vouched)
        if code.unknown == f"{kind.__module__}.{kind.__qualname__}":
            raise Unshareable(
                f"{kind.__name__} is not a class of transformers. If its result depends on nothing "
                f"but its input, give `run` the flag --share {kind.__name__}"
            )
        return code.known()

    def name_in_share_flag(self) -> str | None:
        kind = type(self.processor)
        names = kind.__name__, f"{kind.__module__}.{kind.__name__}"
        listed = os.environ.get(_SHARE, "").replace(",", " ").split()
        return next((name for name in listed if name in names), None)

    def setting(self, name: str) -> Any:
        """The call's option, or else the processor's own setting."""
        value = self.options.get(name)
        return getattr(self.processor, name, None) if value is None else value

    def _refuse_other_inputs(self) -> None:
        if self.options.get("videos") is not None:
            raise Unshareable("an image processor is given a video")
        if str(self.setting("device") or "cpu") != "cpu":
            raise Unshareable("the processor works on a GPU")
        if any(map(is_pil_image, flattened([*self.more, *self.options.values()]))):
            raise Unshareable("images, such as segmentation maps, come in a second argument too")


def _is_setting(name: str, value: object) -> bool:
    return not (name.startswith("_") or callable(value) or hasattr(value, "__get__"))
