from typing import Any

from skillops.registry.manifest import Behaviour, Manifest


def manifest(data: Any, *, name: str = "", source: str = "") -> Manifest:
    behaviour = Behaviour(description=data.get("description", ""), risk=data.get("risk") or "unrated")
    return Manifest(name=name, behaviour=behaviour, declared_version=data.get("version", ""), source=source)
