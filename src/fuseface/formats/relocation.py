"""Rewriting the paths in a dataset's text files, so that a copy does not refer to the originals."""

import json
import os
import re
from collections.abc import Callable, Iterator
from html import escape
from pathlib import Path

import yaml

from fuseface.errors import DataError
from fuseface.formats.data_yaml import DATASET_KEY, YAML_SUFFIXES, resolve_path
from fuseface.formats.split_names import parse_split

_JSON_ESCAPES = (
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
)
_ESCAPES: dict[str, tuple[Callable[[str], str], ...]] = {
    ".xml": (lambda text: escape(text, quote=False),),
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), _JSON_ESCAPES),
}
"""The ways in which a path is written, by suffix."""


class Relocator:
    """Maps the paths under the directory `source` to those under `target`. Both are absolute."""

    def __init__(self, source: Path, target: Path) -> None:
        self._source, self._target = source, target
        self._spellings = {str(source), source.as_posix(), os.path.realpath(source)}
        self._child_names = os.listdir(source)  # noqa: PTH208  Names use less memory.

    def relocate_paths(self, path: Path, content: bytes) -> bytes:
        """Return the `content` of the text file `path`, with only its paths changed.

        Raises:
            DataError: It is a `data.yaml`, and one of its splits is outside `source`.
        """
        suffix = path.suffix.lower()
        if suffix in YAML_SUFFIXES:
            content = self._relocate_dataset_file(path, content)
        for escape_text in _ESCAPES.get(suffix, (str,)):
            for spelling in self._spellings:
                content = self._replace_prefix(content, spelling, escape_text)
        return content

    def _replace_prefix(
        self, content: bytes, spelling: str, escape_text: Callable[[str], str]
    ) -> bytes:
        """Replace the directory only before one of its children: /data also starts URLs."""
        old, new = (os.fsencode(escape_text(text)) for text in (spelling, str(self._target)))
        if old not in content:
            return content
        children = tuple(os.fsencode(escape_text(name)) for name in self._child_names)
        pattern = rb"(?<![\w.-])%s(?=[/\\]+()[^/\\])" % re.escape(old)
        return re.sub(
            pattern, lambda m: new if content.startswith(children, m.start(1)) else old, content
        )

    def _relocate_dataset_file(self, path: Path, content: bytes) -> bytes:
        """Make each split relative to the file. An empty `path` means the file's directory."""
        text = content.decode(errors="surrogateescape")
        try:
            document = yaml.compose(text, yaml.BaseLoader) if DATASET_KEY.search(text) else None
        except RecursionError, yaml.YAMLError:
            return content
        if isinstance(document, yaml.MappingNode):
            edits = dict(self._iter_edits(path, document))
            for node in sorted(edits, key=lambda node: -node.start_mark.index):
                value = json.dumps(edits[node], ensure_ascii=False)
                text = text[: node.start_mark.index] + value + text[node.end_mark.index :]
        return text.encode(errors="surrogateescape")

    def _iter_edits(
        self, path: Path, document: yaml.MappingNode
    ) -> Iterator[tuple[yaml.ScalarNode, str]]:
        nodes = {str(key.value): node for key, node in document.value}
        base_node, base = nodes.get("path"), path.parent
        if isinstance(base_node, yaml.ScalarNode) and base_node.value not in ("", "~", "null"):
            base /= base_node.value.replace("\\", "/")
            yield base_node, ""
        for key in filter(parse_split, nodes):
            is_list = isinstance(nodes[key], yaml.SequenceNode)
            for node in nodes[key].value if is_list else [nodes[key]]:
                if not (isinstance(node, yaml.ScalarNode) and node.value.strip()):
                    continue
                if location := resolve_path(node.value.strip(), path.parent, base):
                    entry = self._get_relative_entry(location, path.parent)
                    if entry != node.value:
                        yield node, entry

    def _get_relative_entry(self, location: Path, directory: Path) -> str:
        if not location.is_relative_to(self._source):
            raise DataError(
                f"its split {location} is outside the inputs, so a copy would use the originals"
            )
        return location.relative_to(directory, walk_up=True).as_posix()
