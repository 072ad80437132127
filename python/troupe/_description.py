"""What a script tells the runtime of its job: a `job::Script`, as JSON."""

import json
import os
import re
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from troupe._errors import InputError
from troupe._native import checked, ops
from troupe._options import overrides_in, own_options


def _as_toml(value: Any) -> str:
    if isinstance(value, Mapping):
        pairs = (f"{json.dumps(key)} = {_as_toml(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_as_toml, value)) + "]"
    if isinstance(value, bool | int | float | str):
        return json.dumps(value, ensure_ascii=False)
    return _as_toml(value.item() if hasattr(value, "item") else str(value))


class Description:
    def __init__(self, place: str) -> None:
        file = getattr(sys.modules["__main__"], "__file__", "")
        self.has_file = os.path.isfile(file)
        self.name = Path(file).name if self.has_file else "script"
        source = Path(file).read_bytes() if self.has_file else b""
        self.fields: dict[str, Any] = {"name": self.name, "checksum": f"{zlib.crc32(source):08x}"}
        self.overrides = overrides_in(own_options().given)
        self._settings: dict[str, dict[str, str]] = {}
        self._traits: list[dict[str, str]] = []
        self.set(place, {"model.kind": "script", "data.kind": "script"})

    def set(self, place: str, settings: Mapping[str, Any]) -> None:
        """Job keys. One that is None is left out."""
        for key, value in settings.items():
            if not isinstance(key, str) or not re.fullmatch(r"\w+(\.\w+)*", key, re.ASCII):
                raise InputError(f"{place}: {key!r} is not a job key, such as 'checkpoint.every'")
            if isinstance(value, Mapping):
                self.set(place, {f"{key}.{name}": item for name, item in value.items()})
            elif value is not None:
                self._settings[key] = {"name": key, "value": _as_toml(value), "place": place}

    def add_trait(self, place: str, name: str, value: str) -> None:
        self._traits.append({"name": name, "value": value, "place": place})

    def to_json(self) -> str:
        lists = {"settings": list(self._settings.values()), "traits": self._traits}
        return json.dumps(self.fields | lists)

    def read_job(self, *, before_batches: bool = False) -> dict[str, Any]:
        """The keys that the script's side needs, with defaults and overrides applied."""
        stand_ins = ["train.steps=1", "train.batch=1", "train.micro_batch=1"] * before_batches
        overrides = [*self.overrides, *stand_ins]
        return dict(json.loads(checked(ops.read_job, self.to_json(), overrides)))
