"""The numbers that Word shows before headings and clauses. A file stores only how to count them."""

import re
from collections import defaultdict
from typing import Any

from lxml import etree

_W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_ROMAN = (
    *((1000, "m"), (900, "cm"), (500, "d"), (400, "cd"), (100, "c"), (90, "xc"), (50, "l")),
    *((40, "xl"), (10, "x"), (9, "ix"), (5, "v"), (4, "iv"), (1, "i")),
)


def write_numbers(document: Any, numbering: Any, styles: Any) -> None:
    """Puts each paragraph's number into its text."""
    by_style = {style.get(f"{_W}styleId"): style for style in styles.iter(f"{_W}style")}
    lists = {num.get(f"{_W}numId"): num for num in numbering.iter(f"{_W}num")}
    schemes = {s.get(f"{_W}abstractNumId"): s for s in numbering.iter(f"{_W}abstractNum")}
    # Lists that share a scheme share its counters, unless one says where it starts.
    counters: dict[Any, dict[int, int]] = defaultdict(dict)
    restarted = set()
    for paragraph in document.iter(f"{_W}p"):
        chain = [paragraph, by_style.get(_value(paragraph, "pPr/pStyle"))]
        while chain[-1] is not None and len(chain) < 10:
            chain.append(by_style.get(_value(chain[-1], "basedOn")))
        name, depth = (
            next(filter(None, (_value(part, f"pPr/numPr/{key}") for part in chain)), "0")
            for key in ("numId", "ilvl")
        )
        if name not in lists or paragraph.find(f"{_W}pPr/{_W}rPr/{_W}del") is not None:
            continue
        scheme = schemes.get(_value(lists[name], "abstractNumId"))
        if link := _value(scheme, "numStyleLink"):
            scheme = next((s for s in schemes.values() if _value(s, "styleLink") == link), None)
        defined = (*([] if scheme is None else scheme), *lists[name].iter(f"{_W}lvl"))
        levels = {int(own.get(f"{_W}ilvl")): own for own in defined if own.tag == f"{_W}lvl"}
        starts = {index: int(_value(own, "start") or 0) for index, own in levels.items()}
        level, counts = int(depth), counters[scheme]
        if level not in levels:
            continue
        count = counts.get(level, starts[level] - 1) + 1
        restart = _value(lists[name], f"lvlOverride[@w:ilvl='{level}']/startOverride")
        if restart and (name, level) not in restarted:
            restarted.add((name, level))
            count = int(restart)
        counts = {n: counts.get(n, starts.get(n, 1)) for n in range(level)} | {level: count}
        counters[scheme] = counts
        if _value(levels[level], "numFmt") != "bullet" and paragraph.find(f".//{_W}t") is not None:
            label, is_legal = _value(levels[level], "lvlText"), levels[level].find(f"{_W}isLgl")
            for index, count in counts.items():
                form = _value(levels.get(index), "numFmt") if is_legal is None else ""
                label = label.replace(f"%{index + 1}", _spelled(count, form))
            run = etree.Element(f"{_W}r")
            # With a full stop "2." would be a sentence, and with nothing it would count the eggs.
            label = re.sub(r"^(\w+)\.?$", r"\1)", label).removesuffix(".")
            etree.SubElement(run, f"{_W}t").text = f"{label} "
            paragraph.insert(1, run)


def _value(element: Any, path: str) -> str:
    found = None if element is None else element.find(path, {None: _W[1:-1], "w": _W[1:-1]})
    return "" if found is None else str(found.get(f"{_W}val", ""))


def _spelled(count: int, form: str) -> str:
    text = f"{count:02}" if form == "decimalZero" else str(count) * (form != "none")
    if form.endswith("Letter") and 0 < count < 780:
        text = chr(ord("a") + (count - 1) % 26) * ((count + 25) // 26)
    elif form.endswith("Roman") and 0 < count < 4000:
        text = ""
        for value, letters in _ROMAN:
            text, count = text + letters * (count // value), count % value
    return text.upper() if form.startswith("upper") else text
