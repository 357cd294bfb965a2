"""Splits a file of JSON or YAML into documents."""

import json
import re
import sys
from contextlib import nullcontext
from pathlib import Path

import msgspec
import ryaml
import yaml

from defrag.errors import InputError

STDIN = Path("-")
MAX_BYTES = 2 * 2**30
MAX_YAML_BYTES = 256 * 2**20
MAX_CONFIG_BYTES = 2**16

_ANCHOR = re.compile(r"[\s\[{,]&[^\s&]")
_TOO_DEEP = re.compile(r"(?:[\[{][^\[\]{}]{0,40}){200}")  # YAML parsers take quadratic time over this.


def label(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def read_utf8(path: Path, limit: int) -> bytes:
    try:
        with nullcontext(sys.stdin.buffer) if path == STDIN else path.open("rb") as file:
            size = 0 if path == STDIN else path.stat().st_size
            if size > limit or len(data := file.read(size or limit + 1)) > limit:
                raise InputError(f"{label(path)}: larger than the limit of {limit:,} bytes")
        encoding = json.detect_encoding(data)
        return data if encoding == "utf-8" else data.decode(encoding).encode()
    except OSError as error:
        raise InputError(f"{label(path)}: {error.strerror}") from error
    except UnicodeError as error:
        raise InputError(f"{label(path)}: not UTF-8 or UTF-16 text, or cut short") from error


def documents(path: Path, data: bytes) -> list[msgspec.Raw]:
    """Each document as JSON, still undecoded."""
    if not re.match(rb'\s*(\{\s*"|\[\s*\{)', data):
        return _yaml_documents(path, data)
    try:
        return msgspec.json.Decoder(msgspec.Raw).decode_lines(data)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{label(path)}: truncated or malformed JSON: {error}") from error


def _yaml_documents(path: Path, data: bytes) -> list[msgspec.Raw]:
    if len(data) > MAX_YAML_BYTES:
        raise InputError(f"{label(path)}: YAML is limited to {MAX_YAML_BYTES:,} bytes; save it as JSON")
    try:
        if _TOO_DEEP.search(text := data.decode()):
            raise RecursionError("it is nested too deeply")
        loaded = [each for each in ryaml.loads_all(text) or () if each is not None]
        if _ANCHOR.search(text) and _expanded_size(loaded, {}) > max(20 * len(data), 2**22):
            raise InputError(f"{label(path)}: its aliases expand to over 20 times its size")
        if len(re.findall(r"^kind:", text, re.MULTILINE)) > len(loaded):
            raise InputError(f"{label(path)}: its documents run together; put `---` between them")
        return [msgspec.Raw(msgspec.json.encode(each)) for each in loaded]
    except (ryaml.InvalidYamlError, TypeError, ValueError, OverflowError, RecursionError) as error:
        raise InputError(f"{label(path)}: truncated or malformed YAML: {_one_line(error)}") from error


def _expanded_size(value: object, sizes: dict[int, int]) -> int:
    """Roughly, in bytes. An alias is the same object again, so each is measured once."""
    if not isinstance(value, dict | list):
        return len(value) + 1 if isinstance(value, str) else 1
    if id(value) not in sizes:
        parts = (*value, *value.values()) if isinstance(value, dict) else value
        sizes[id(value)] = 1 + sum(_expanded_size(part, sizes) for part in parts)
    return sizes[id(value)]


def read_config(path: Path) -> list[tuple[str, object]]:
    """The keys of a settings file in order, repeats included, with their values as written."""
    try:
        root = yaml.compose(read_utf8(path, MAX_CONFIG_BYTES), yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{path}: malformed YAML: {_one_line(error)}") from error
    if root is None or root.value == "":
        return []
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{path}: expected settings, one 'key: value' a line")
    return [(_scalar(path, key), _value(path, value)) for key, value in root.value]


def _value(path: Path, node: yaml.Node) -> object:
    if isinstance(node, yaml.SequenceNode):
        return [_scalar(path, each) for each in node.value]
    return _scalar(path, node)


def _scalar(path: Path, node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise InputError(f"{path}: line {node.start_mark.line + 1}: expected a value or a list of values")
    return str(node.value)


def _one_line(error: Exception) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"line {error.problem_mark.line + 1}: {error.problem}"
    return " ".join(str(error).split())
