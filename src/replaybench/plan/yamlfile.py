"""Read YAML as DVC does: version 1.2, where `1e-3` is a number and a repeated key is an error."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError

from replaybench.errors import ReplaybenchError
from replaybench.files import decode


def read_yaml(path: Path) -> dict[str, Any]:
    value = parse_yaml(decode(path.read_bytes()), path.name)
    if not isinstance(value, dict | None):
        raise ReplaybenchError(f"{path.name} must hold `key: value` lines.")
    return value or {}


def parse_yaml(text: str, where: str) -> Any:
    try:
        return YAML(typ="safe").load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where += f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error)
        if isinstance(error, DuplicateKeyError) and (key := re.search('"(.*?)"', problem)):
            raise ReplaybenchError(f"{where}: duplicate key '{key[1]}'. Keep one.") from None
        if "escape" in problem:
            problem += ". A path with backslashes goes in single quotes, or in none"
        raise ReplaybenchError(f"{where}: {problem}. Correct the YAML.") from None
