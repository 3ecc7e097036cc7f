"""Read YAML as DVC does: version 1.2, where `1e-3` is a number and a repeated key is an error."""

import contextlib
import hashlib
import json
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode
from ruamel.yaml.reader import ReaderError

from replaybench.errors import ReplaybenchError
from replaybench.util.files import cache_folder, write_bytes

MOST_BYTES = 2_000_000
MOST_LEVELS = 50
MOST_VALUES = 1_000_000  # with every alias written out


def read_yaml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MOST_BYTES:
        raise ReplaybenchError(f"{path.name} is over {MOST_BYTES / 1e6:.0f} MB. Shorten it.")
    value = parse_yaml(path.read_bytes(), path.name)
    if not isinstance(value, dict | None):
        raise ReplaybenchError(f"{path.name} must hold `key: value` lines.")
    return value or {}


def read_yaml_cached(path: Path) -> dict[str, Any]:
    """For the papers' files, which every command reads and which take half a second to parse."""
    kept = cache_folder() / "yaml" / f"{hashlib.sha256(path.read_bytes()).hexdigest()[:24]}.json"
    with contextlib.suppress(OSError, ValueError):
        return json.loads(kept.read_bytes())
    value = read_yaml(path)
    with contextlib.suppress(OSError, TypeError):
        if json.loads(text := json.dumps(value)) == value:
            write_bytes(kept, text.encode())
    return value


def parse_yaml(content: str | bytes, where: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    try:
        if (root := yaml.compose(content)) is None:
            return None
        _check_size(root, where)
        return yaml.constructor.construct_document(root)
    except RecursionError:
        raise _too_deep(where) from None
    except ReaderError as error:
        raise ReplaybenchError(
            f"{where} is not UTF-8 text, at byte {error.position}. Save it as UTF-8."
        ) from None
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where += f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error)
        if isinstance(error, DuplicateKeyError) and (key := re.search('"(.*?)"', problem)):
            raise ReplaybenchError(f"{where}: duplicate key '{key[1]}'. Keep one.") from None
        if "escape" in problem:
            problem += ". A path with backslashes goes in single quotes, or in none"
        raise ReplaybenchError(f"{where}: {problem}. Correct the YAML.") from None


def _check_size(root: Node, where: str) -> None:
    pending, count = [(root, 0)], 0
    while pending:
        node, level = pending.pop()
        if level > MOST_LEVELS:
            raise _too_deep(where)
        if (count := count + 1) > MOST_VALUES:
            raise ReplaybenchError(
                f"{where} has over {MOST_VALUES:,} values once its aliases are written out. "
                "Use fewer aliases within aliases."
            )
        if isinstance(node, SequenceNode):
            pending += [(child, level + 1) for child in node.value]
        elif isinstance(node, MappingNode):
            pending += [(child, level + 1) for pair in node.value for child in pair]


def _too_deep(where: str) -> ReplaybenchError:
    return ReplaybenchError(f"{where} is nested over {MOST_LEVELS} levels deep. Flatten it.")
