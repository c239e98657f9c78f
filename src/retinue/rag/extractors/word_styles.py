"""What a Word document's styles and numbering make of its paragraphs and runs."""

import re
from typing import Any, NamedTuple

from retinue._support.marks import numeral
from retinue._support.parts import integer

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
VALUE = f"{W}val"
_RUN_PROPERTIES = {f"{W}{name}": name for name in ("strike", "dstrike", "vanish", "vertAlign")}
_HEADING = re.compile(r"heading ?([1-9])", re.IGNORECASE)
_MAX_INHERITANCE = 20
_NUMERALS = {
    "decimalZero": "01",
    "lowerLetter": "a",
    "upperLetter": "A",
    "lowerRoman": "i",
    "upperRoman": "I",
}
_ALPHABETS = {
    "russianLower": "абвгдежзиклмнопрстуфхцчшщыэюя",
    "russianUpper": "АБВГДЕЖЗИКЛМНОПРСТУФХЦЧШЩЫЭЮЯ",
    "decimalEnclosedCircle": "①②③④⑤⑥⑦⑧⑨⑩⑪⑫⑬⑭⑮⑯⑰⑱⑲⑳",
    "ideographTraditional": "甲乙丙丁戊己庚辛壬癸",
    "ganada": "가나다라마바사아자차카타파하",
    "hebrew1": "אבגדהוזחטי",
}
_HAN_DIGITS = ["", *"一二三四五六七八九"]


def value_of(parent: Any, path: str) -> str | None:
    """The `w:val` of a child. One that has none, such as <w:strike/>, means yes."""
    found = None if parent is None else parent.find(W + path.replace("/", f"/{W}"))
    return None if found is None else str(found.get(VALUE, "1"))


def is_on(value: str | None) -> bool:
    return value not in (None, "0", "false", "off")


def run_properties(properties: Any) -> dict[str, str]:
    """Those of a <w:rPr> that change what its text means."""
    found = {}
    for child in () if properties is None else properties:
        if (tag := child.tag) in _RUN_PROPERTIES:
            found[_RUN_PROPERTIES[tag]] = child.get(VALUE, "1")
        elif tag == f"{W}position" and abs(half_points := integer(child.get(VALUE))) > 4:
            # Text that is moved this far was raised or lowered by hand, and not just aligned.
            found["vertAlign"] = "superscript" if half_points > 0 else "subscript"
        elif tag == f"{W}rStyle":
            found["style"] = child.get(VALUE, "")
        elif tag == f"{W}rFonts" and (font := child.get(f"{W}ascii")):
            found["font"] = font
    return found


def paragraph_properties(properties: Any) -> dict[str, str]:
    """Those of a <w:pPr> that make it a heading or an item."""
    found = {}
    for child in () if properties is None else properties:
        if (tag := child.tag) == f"{W}numPr":
            found.update({part.tag.removeprefix(W): part.get(VALUE, "") for part in child})
        elif tag in (f"{W}pStyle", f"{W}outlineLvl"):
            found[tag.removeprefix(W)] = child.get(VALUE, "")
    return found


class Styles:
    """The styles of one document, each with what it inherits."""

    def __init__(self, root: Any) -> None:
        styles = () if root is None else root.iterchildren(f"{W}style")
        self._elements = {style.get(f"{W}styleId"): style for style in styles}
        self._resolved: dict[str, dict[str, str]] = {"": {}}

    def properties(self, id: str, depth: int = 0) -> dict[str, str]:
        """A style's run and paragraph properties."""
        if id not in self._resolved:
            style = self._elements.get(id)
            found = {}
            if style is not None and depth < _MAX_INHERITANCE:
                found.update(self.properties(value_of(style, "basedOn") or "", depth + 1))
                found.update(run_properties(style.find(f"{W}rPr")))
                found.update(paragraph_properties(style.find(f"{W}pPr")))
            if "ilvl" in found:
                found["levelOfStyle"] = found.pop("ilvl")
            name = value_of(style, "name") or id
            if heading := _HEADING.fullmatch(name):
                found["outlineLvl"] = str(int(heading[1]) - 1)
            elif name.lower() == "title":
                found["outlineLvl"] = "0"
            self._resolved[id] = found
        return self._resolved[id]


class _Level(NamedTuple):
    start: int
    format: str
    pattern: str
    style: str
    restarts_after: int
    is_legal: bool


class _List(NamedTuple):
    """`counts` is shared by the lists of one definition, as they continue each other in Word."""

    levels: dict[int, _Level]
    counts: dict[int, int]
    restarts: dict[int, int]


class Numbering:
    """Counts a document's numbered paragraphs, in the order in which it is asked."""

    def __init__(self, root: Any) -> None:
        children = () if root is None else root
        self._definitions = {
            child.get(f"{W}abstractNumId"): child
            for child in children
            if child.tag == f"{W}abstractNum"
        }
        self._instances = {c.get(f"{W}numId"): c for c in children if c.tag == f"{W}num"}
        self._counts: dict[Any, dict[int, int]] = {}
        self._lists: dict[str, _List] = {}

    def label(self, properties: dict[str, str]) -> tuple[str, int]:
        """The next number of a paragraph, or `-` for a bullet, and its depth."""
        if (id := properties["numId"]) not in self._instances:
            return "", 0
        if id not in self._lists:
            self._lists[id] = self._list(self._instances[id])
        levels, counts, restarts = self._lists[id]
        of_style = (at for at, level in levels.items() if level.style == properties.get("pStyle"))
        usual = next(of_style, integer(properties.get("levelOfStyle")))
        depth = integer(properties.get("ilvl"), usual)
        if (level := levels.get(depth)) is None:
            return "-", max(depth, 0)
        counts[depth] = restarts.pop(depth, counts.get(depth, level.start - 1) + 1)
        for at, other in levels.items():
            if at < depth:
                counts.setdefault(at, other.start)
            elif at > depth and depth < other.restarts_after:
                counts.pop(at, None)
        if level.format == "bullet":
            return "-", depth

        def number(placeholder: re.Match[str]) -> str:
            at = int(placeholder[1]) - 1
            format = "decimal" if level.is_legal or at not in levels else levels[at].format
            return _spelled(counts.get(at, 1), format)

        return re.sub(r"%([1-9])", number, level.pattern).strip(), depth

    def _list(self, instance: Any) -> _List:
        definition = self._definitions.get(value_of(instance, "abstractNumId"))
        if link := value_of(definition, "numStyleLink"):
            linked = (d for d in self._definitions.values() if value_of(d, "styleLink") == link)
            definition = next(linked, definition)
        elements = [] if definition is None else definition.findall(f"{W}lvl")
        elements += instance.iter(f"{W}lvl")
        levels = {integer(level.get(f"{W}ilvl")): _level(level) for level in elements[:18]}
        restarts = {}
        for override in instance.iterchildren(f"{W}lvlOverride"):
            if (start := value_of(override, "startOverride")) is not None:
                restarts[integer(override.get(f"{W}ilvl"))] = integer(start)
        return _List(levels, self._counts.setdefault(definition, {}), restarts)


def _level(element: Any) -> _Level:
    format: Any = next(element.iter(f"{W}numFmt"), {})
    return _Level(
        start=integer(value_of(element, "start")),
        format="decimalZero" if format.get(VALUE) == "custom" else format.get(VALUE, "decimal"),
        pattern=(value_of(element, "lvlText") or "")[:100],
        style=value_of(element, "pStyle") or "",
        restarts_after=integer(value_of(element, "lvlRestart"), 9),
        is_legal=is_on(value_of(element, "isLgl")),
    )


def _spelled(number: int, format: str) -> str:
    """A number in one of Word's formats. Those that are not known here give digits."""
    if format in ("none", "bullet"):
        return ""
    if format.endswith("Letter") and 26 < number < 800:
        # After z come aa, bb and cc.
        repeats, letter = divmod(number - 1, 26)
        return numeral(letter + 1, _NUMERALS[format]) * (repeats + 1)
    if 0 < number <= len(_ALPHABETS.get(format, "")):
        return _ALPHABETS[format][number - 1]
    if format.startswith(("chineseCounting", "japaneseCounting", "taiwaneseCounting")):
        tens, ones = divmod(number, 10)
        if 0 < number < 100:
            return _HAN_DIGITS[tens] * (tens > 1) + "十" * (tens > 0) + _HAN_DIGITS[ones]
    return numeral(number, _NUMERALS.get(format, "1"))
