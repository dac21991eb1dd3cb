"""Finding the names of depicted people in XMP, and removing them from other metadata."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from xml.etree.ElementTree import Element

REPLACEMENT = "[redacted]"
MIN_WORD_LENGTH = 3
"""A shorter word of a name is an initial, a title or a particle."""
_PERSON_PROPERTY = re.compile(r"Person(InImage|Name|DisplayName)|People")
"""IPTC Extension, Microsoft's regions, and MediaPro's or Expression Media's lists."""
_REGION_CONTAINER = re.compile(r"(?<!World)Region|Faces?\b|FaceList")
"""MWG (Apple, Google, Lightroom, digiKam), ACDSee, IPTC and other vendors' region structures."""
_REGION_NAME_PROPERTY = re.compile(r"(Display|Full|Face)?Name|Title", re.IGNORECASE)
_PEOPLE_ROOT = r"(?:people|persons?|faces|names|personen|personnes|personas|persone|pessoas|人物)"
_PEOPLE_KEYWORD = re.compile(rf"(?:^|[|/]){_PEOPLE_ROOT}[|/](?:.*[|/])?(.+)", re.IGNORECASE)
"""A hierarchical keyword such as "People|Family|Ada", whose leaf is a name."""
_HIERARCHY_PROPERTIES = {
    "hierarchicalSubject",
    "TagsList",
    "LastKeywordXMP",
    "CatalogSets",
    "subject",
}


def get_local_name(qualified_name: str) -> str:
    """Return "title" for ElementTree's "{namespace}title"."""
    return qualified_name.rpartition("}")[2]


def find_person_names(root: Element) -> set[str]:
    """Return the names of people and regions in an XMP tree, in any vendor's schema."""
    names = set()
    for path, text in _iter_values(root, ()):
        properties = [
            name for name in path if name not in ("li", "Bag", "Seq", "Alt", "Description")
        ]
        if not properties or path[-1] in ("lang", "parseType"):
            continue
        *containers, name = properties
        is_in_region = any(map(_REGION_CONTAINER.search, containers))
        if _PERSON_PROPERTY.fullmatch(name) or (
            is_in_region and _REGION_NAME_PROPERTY.fullmatch(name)
        ):
            names.add(text)
        elif name in _HIERARCHY_PROPERTIES and (match := _PEOPLE_KEYWORD.search(text)):
            names.add(match[1].strip())
    return {name for name in names if any(map(str.isalpha, name))}


def _iter_values(element: Element, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield each attribute value and text, with the local names of its ancestors and itself."""
    path = (*path, get_local_name(element.tag))
    for name, value in element.items():
        yield (*path, get_local_name(name)), value.strip()
    if text := (element.text or "").strip():
        yield path, text
    for child in element:
        yield from _iter_values(child, path)


def _join_alternatives(texts: Iterable[str]) -> str:
    variants = {unicodedata.normalize(form, text) for text in texts for form in ("NFC", "NFD")}
    return "|".join(map(re.escape, sorted(variants, key=len, reverse=True))) or "(?!)"


class NameFilter:
    """Matches whole names in any case and either Unicode normalization form.

    With `match_words`, it also matches each capitalized word of a name, such as the surname.
    """

    def __init__(self, names: Collection[str], match_words: bool = True) -> None:
        words = (word for name in names for word in re.split(r"[\s,()]+", name) if match_words)
        words = (word for word in words if len(word) >= MIN_WORD_LENGTH and word[0].isupper())
        alternatives = f"{_join_alternatives(names)}|(?-i:{_join_alternatives(words)})"
        # `\b` would miss names in scripts that have no spaces.
        self._pattern = re.compile(rf"(?<![a-z])(?:{alternatives})(?![a-z])", re.IGNORECASE)
        self.for_credits: NameFilter = NameFilter(names, False) if match_words else self
        """For authors and rights. A photographer may have a depicted person's surname."""

    def redact_text(self, text: str) -> str:
        return self._pattern.sub(REPLACEMENT, text)

    def redact_bytes(self, content: bytes, encodings: Iterable[str] = ("utf-8", "cp1252")) -> bytes:
        """Redact text whose encoding is one of `encodings`. Text without a name is unchanged."""
        for encoding in encodings:
            try:
                text = content.decode(encoding)
            except UnicodeDecodeError:
                continue
            if self._pattern.search(text):
                return self.redact_text(text).encode(encoding)
        return content
