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

MAX_BYTES = 2_000_000
MAX_LEVELS = 50
MAX_VALUES = 1_000_000  # with every alias written out


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML file that holds a mapping. An empty file gives an empty dict."""
    if path.stat().st_size > MAX_BYTES:
        raise ReplaybenchError(f"{path.name} is over {MAX_BYTES / 1e6:.0f} MB. Shorten it.")
    value = parse_yaml(path.read_bytes(), path.name)
    if not isinstance(value, dict | None):
        raise ReplaybenchError(f"{path.name} must hold `key: value` lines.")
    return value or {}


def read_yaml_cached(path: Path) -> dict[str, Any]:
    """Read a YAML file through a JSON cache. The papers' files take half a second to parse."""
    key = hashlib.sha256(path.read_bytes()).hexdigest()[:24]
    cached = cache_folder() / "yaml" / f"{key}.json"
    with contextlib.suppress(OSError, ValueError):
        return json.loads(cached.read_bytes())
    value = read_yaml(path)
    with contextlib.suppress(OSError, TypeError):
        text = json.dumps(value)
        if json.loads(text) == value:  # JSON cannot hold every YAML value
            write_bytes(cached, text.encode())
    return value


def parse_yaml(content: str | bytes, where: str) -> Any:
    """Parse YAML text. An error names `where` as its source, with the line and the fix."""
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(content)
        if root is None:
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
        if level > MAX_LEVELS:
            raise _too_deep(where)
        count += 1
        if count > MAX_VALUES:
            raise ReplaybenchError(
                f"{where} has over {MAX_VALUES:,} values once its aliases are written out. "
                "Use fewer aliases within aliases."
            )
        if isinstance(node, SequenceNode):
            pending += [(child, level + 1) for child in node.value]
        elif isinstance(node, MappingNode):
            pending += [(child, level + 1) for pair in node.value for child in pair]


def _too_deep(where: str) -> ReplaybenchError:
    return ReplaybenchError(f"{where} is nested over {MAX_LEVELS} levels deep. Flatten it.")
