"""What `run` puts into every process. Its files are imported there as top-level modules."""

import importlib
import sys

# The package uses one of them too. It must get the same module, or its classes would exist twice.
_NAME = "dataurl_cache_patching"
if _NAME not in sys.modules:
    sys.modules[_NAME] = importlib.import_module(f"{__name__}.{_NAME}")
sys.modules[f"{__name__}.{_NAME}"] = sys.modules[_NAME]
