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

_MAX_DEPTH = 200  # YAML parsers take quadratic time over nested brackets.
_PLAINLY_CLOSED = re.compile(r"[\[{][\w ,.:/-]*[]}]")  # No quote, comment or tag can hide its end.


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
    """Returns each document as JSON, still undecoded."""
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
        if _may_explode(text := data.decode()):
            _refuse_explosion(path, text)
        loaded = [each for each in ryaml.loads_all(text) or () if each is not None]
        if len(re.findall(r"^kind:", text, re.MULTILINE)) > len(loaded):
            raise InputError(f"{label(path)}: its documents run together; put `---` between them")
        return [msgspec.Raw(msgspec.json.encode(each)) for each in loaded]
    except (
        ryaml.InvalidYamlError,
        yaml.YAMLError,
        TypeError,
        ValueError,
        OverflowError,
        RecursionError,
    ) as error:
        raise InputError(f"{label(path)}: truncated or malformed YAML: {_one_line(error)}") from error


def _may_explode(text: str) -> bool:
    """Spares many files a second parse. A bracket counts as open unless it is plainly closed."""
    unclosed = text.count("[") + text.count("{") - len(_PLAINLY_CLOSED.findall(text))
    aliased = set(re.findall(r"&([\w-]+)", text)).intersection(re.findall(r"\*([\w-]+)", text))
    return bool(aliased) or unclosed > _MAX_DEPTH


def _refuse_explosion(path: Path, text: str) -> None:
    """It measures the parser's events, because loading already copies what a merge key names."""
    size, sizes, unclosed = 0, dict[str | None, int](), list[tuple[str | None, int]]()
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, size))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = unclosed.pop()
            sizes[anchor] = (size := size + 1) - start
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = len(event.value) + 1
            size += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += sizes.get(event.anchor, 0)
        if len(unclosed) > _MAX_DEPTH:
            raise RecursionError("it is nested too deeply")
        if size > max(20 * len(text), 2**22):
            raise InputError(f"{label(path)}: its aliases expand to over 20 times its size")


def read_config(path: Path) -> list[tuple[str, object]]:
    """Returns the keys of a settings file in order, repeats included, with their values as written."""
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
