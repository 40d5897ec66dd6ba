"""What a host puts around a model: batching, versions and isolation."""

from collections.abc import Callable
from typing import Any

# What loads an isolated model in its child. `import tfc` hands it over, and not the constructor,
# since stored pickles call that with a source and arguments alone.
load: Callable[..., Any]
