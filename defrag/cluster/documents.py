"""Splits a file of JSON or YAML into documents."""

import json
import re
import sys
from pathlib import Path

import msgspec
import yaml

from defrag.errors import InputError

STDIN = Path("-")


def label(path: Path) -> str:
    return "standard input" if path == STDIN else str(path)


def read_text(path: Path) -> str:
    try:
        data = sys.stdin.buffer.read() if path == STDIN else path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise InputError(f"{label(path)}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{label(path)}: not UTF-8 or UTF-16 text, or cut short: {error.reason}") from error


def documents(path: Path, text: str) -> list[msgspec.Raw]:
    """Each document as JSON, still undecoded."""
    try:
        if re.match(r'\s*(\{\s*"|\[\s*\{)', text):
            return msgspec.json.Decoder(msgspec.Raw).decode_lines(text)
        loaded = yaml.load_all(text, yaml.CSafeLoader)
        return [msgspec.Raw(msgspec.json.encode(each)) for each in loaded if each is not None]
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{label(path)}: truncated or malformed JSON: {error}") from error
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"{label(path)}: truncated or malformed YAML: {_one_line(error)}") from error


def read_config(path: Path) -> list[tuple[str, object]]:
    """The keys of a settings file in order, repeats included, with their values as written."""
    try:
        root = yaml.compose(read_text(path), yaml.SafeLoader)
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
