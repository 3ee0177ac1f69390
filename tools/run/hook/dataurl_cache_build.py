"""For the build alone: put `dataurl_cache.pth` at the top of the wheel, editable or not."""

import os

from setuptools.command.build_py import build_py


class BuildWithHook(build_py):
    """The build step that puts the hook's `.pth` file at the top of the wheel."""

    def run(self) -> None:
        super().run()
        top = (
            self.get_finalized_command("install").install_lib
            if self.editable_mode
            else self.build_lib
        )
        self.copy_file(os.path.join(os.path.dirname(__file__), "dataurl_cache.pth"), top)
