"""Running skills from folders, behind checks and with fallbacks. Needs the extra `runtime`."""

from skillops_sdk.loading.definitions import Definition, Fallback
from skillops_sdk.loading.library import Library
from skillops_sdk.loading.sources import Git
from skillops_sdk.runtime.params import repair
from skillops_sdk.runtime.runtime import Runtime

__all__ = ["Definition", "Fallback", "Git", "Library", "Runtime", "repair"]
