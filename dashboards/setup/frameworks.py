"""The tested snippet that connects each agent framework, from the files in `snippets/`."""

import shlex
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

FOLDER = Path(__file__).parent / "snippets"


@dataclass(frozen=True)
class Snippet:
    key: str
    title: str
    install: str  # the shell command that installs its packages
    code: str
    language: str  # "python" or "javascript"


@cache
def snippets() -> list[Snippet]:
    """Return the snippets in the order of their titles."""
    found = []
    for key, entry in tomllib.loads((FOLDER / "index.toml").read_text("utf-8")).items():
        language, installer = ("javascript", "npm") if entry["file"].endswith(".mjs") else ("python", "pip")
        install = shlex.join([installer, "install", *entry["packages"]])
        code = (FOLDER / entry["file"]).read_text("utf-8").rstrip()
        found.append(Snippet(key, entry["title"], install, code, language))
    return sorted(found, key=lambda snippet: snippet.title.lower())
