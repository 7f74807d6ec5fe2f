"""A profile as HTML. It is built as a tree of elements, so that the user's text can only ever be text."""

import linecache
import math
from collections import Counter
from xml.etree.ElementTree import Element, SubElement, tostring

from hotloop.errors import printable
from hotloop.profiling.profile import Profile
from hotloop.profiling.regions import Region
from hotloop.profiling.roofline import Roofline
from hotloop.profiling.table import HEADINGS, WORDS, cells, place_of, remarks, scaled

# The lines of source that are shown before and after a region's.
_BEFORE, _AFTER = 4, 10
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 760, 420, 64, 130, 14, 44
# Smaller regions get a point on the plot, but no label.
_LABELLED = 0.03
_STYLE = """
.hotloop { font: 14px/1.45 system-ui, sans-serif }
.hotloop table { border-collapse: collapse; margin: 0.6em 0 }
.hotloop th, .hotloop td { padding: 0.15em 0.6em; text-align: right; white-space: pre }
.hotloop th { border-bottom: 1px solid #8888 }
.hotloop .words { text-align: left }
.hotloop .code { font-family: ui-monospace, monospace; font-size: 13px }
.hotloop .listing td { padding-block: 0 }
.hotloop .listing .source { white-space: pre-wrap }
.hotloop .faint { opacity: 0.65 }
.hotloop tr:target { outline: 2px solid #e8590c }
.hotloop svg { max-width: 100%; height: auto; font-size: 12px }
.hotloop text { fill: currentColor }
.hotloop .grid { stroke: #8884 }
.hotloop .roof { stroke: currentColor; stroke-width: 1.5 }
.hotloop .L1 { color: #9c6ade }
.hotloop .L2 { color: #2f9e44 }
.hotloop .L3 { color: #b08800 }
.hotloop .memory { color: #3b82c4 }
.hotloop circle { fill: #e8590c; fill-opacity: 0.8 }
"""


def _add(parent: Element, tag: str, text: str = "", kind: str = "", **attributes: object) -> Element:
    element = SubElement(parent, tag, {name.replace("_", "-"): str(value) for name, value in attributes.items()})
    element.attrib.update({"class": kind} if kind else {})
    element.text = printable(text.expandtabs(4))
    return element


def _summary(root: Element, profile: Profile, anchors: dict[tuple[str, int], str]) -> None:
    total, table = profile.seconds, _add(root, "table", kind="regions")
    heading = _add(table, "tr")
    for name in HEADINGS if profile.regions else ():
        _add(heading, "th", name, "words" * (name in WORDS))
    for region in profile.regions:
        row = _add(table, "tr")
        for name, text in zip(HEADINGS, cells(region, total), strict=True):
            cell = _add(row, "td", text, "words code" if name == "source" else "words" * (name in WORDS))
            if name == "line" and (anchor := anchors.get((region.file, region.line))):
                cell.text = ""
                _add(cell, "a", text, href=f"#{anchor}", title=printable(region.file))
    notes = _add(root, "ul")
    for line in remarks(profile):
        _add(notes, "li", line)


def _listing(
    root: Element, file: str, regions: list[Region], total: float, anchors: dict[tuple[str, int], str]
) -> None:
    seconds, lines = Counter[int](), linecache.getlines(file)
    for each in regions:
        seconds[each.line] += each.seconds  # type: ignore[assignment]
    fused = {line: each.line for each in regions for other, line in each.fused if other == file}
    _add(root, "h3", file)
    table, last = _add(root, "table", kind="listing code"), 0
    near = {k for line in (*seconds, *fused) for k in range(max(line - _BEFORE, 1), min(line + _AFTER, len(lines)) + 1)}
    for number in sorted(near | seconds.keys()):
        if last and number > last + 1:
            _add(_add(table, "tr"), "td", "...", "faint", colspan=3)
        row, share, last = _add(table, "tr"), seconds[number] / (total or 1), number
        if number in seconds:
            row.attrib.update(id=anchors[file, number], style=f"background: rgb(232 89 12 / {0.08 + 0.4 * share:.2f})")
            _add(row, "td", scaled(seconds[number], "s"))
            _add(row, "td", f"{share:.1%}")
        else:
            _add(row, "td", f"in line {fused[number]}" if number in fused else "", "faint", colspan=2)
        _add(row, "td", str(number), "faint")
        _add(row, "td", lines[number - 1].rstrip() if 0 < number <= len(lines) else "(no source)", "words source")


def _plot(root: Element, roofline: Roofline, regions: list[Region], total: float) -> None:
    """Both axes are logarithmic: operations for each byte, and operations in a second."""
    points = [(x.intensity, x.operations / x.seconds, x) for x in regions if x.intensity and x.operations and x.seconds]
    peak, bandwidths = max(roofline.operations.values()), roofline.bandwidths
    xs = [0.1, 2 * peak / min(bandwidths.values()), *(each[0] for each in points)]
    left, right = math.floor(math.log10(min(xs))), math.ceil(math.log10(max(xs)) + 0.1)
    ys = [peak, 10.0**left * min(bandwidths.values()), *(each[1] for each in points)]
    low, high = math.floor(math.log10(min(ys))), math.ceil(math.log10(max(ys)) + 0.1)

    def at(x: float, y: float) -> tuple[float, float]:
        across = _LEFT + (math.log10(x) - left) / (right - left) * (_WIDTH - _LEFT - _RIGHT)
        return round(across, 1), round(_TOP + (high - math.log10(y)) / (high - low) * (_HEIGHT - _TOP - _BOTTOM), 1)

    def line(start: tuple[float, float], end: tuple[float, float], kind: str) -> None:
        _add(plot, "line", kind=kind, x1=start[0], y1=start[1], x2=end[0], y2=end[1])

    def label(text: str, place: tuple[float, float], dx: int, dy: int, anchor: str = "start") -> Element:
        return _add(plot, "text", text, x=place[0] + dx, y=place[1] + dy, text_anchor=anchor)

    _add(root, "h2", f"Roofline of {roofline.name}")
    plot = _add(root, "svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}", width=_WIDTH, role="img", aria_label="Roofline plot")
    least, most, bottom = 10.0**left, 10.0**right, 10.0**low
    for x in (10.0**k for k in range(left, right + 1)):
        line(at(x, bottom), at(x, 10.0**high), "grid")
        label(f"{x:g}", at(x, bottom), 0, 16, "middle")
    for y in (10.0**k for k in range(low, high + 1)):
        line(at(least, y), at(most, y), "grid")
        label(scaled(y, ""), at(least, y), -6, 4, "end")
    label("flop for each byte", ((_WIDTH - _RIGHT + _LEFT) / 2, _HEIGHT), 0, -6, "middle")
    label("flop/s", (0, 0), -_HEIGHT // 2, 12, "middle").set("transform", "rotate(-90)")
    for name, rate in roofline.operations.items():
        line(at(max(rate / max(bandwidths.values()), least), rate), at(most, rate), "roof")
        label(f"{name} {scaled(rate, '')}", at(most, rate), 6, 4)
    for position, (name, rate) in enumerate(bandwidths.items()):
        line(at(least, min(rate * least, peak)), at(max(peak / rate, least), peak), f"roof {name}")
        # Roofs may be too close for labels of their own.
        corner = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM
        label(f"{name} {scaled(rate, 'B/s')}", corner, 6, 16 * (position + 1 - len(bandwidths))).set("class", name)
    for x, y, region in points:
        place, share = at(x, y), region.seconds / (total or 1)
        point = _add(plot, "circle", cx=place[0], cy=place[1], r=f"{3 + 6 * math.sqrt(share):.1f}")
        _add(point, "title", f"{place_of(region)}: {region.efficiency:.0%} of {region.bound}. {region.source}")
        if share >= _LABELLED:
            label(place_of(region), place, 0, 22, "middle")


def _report(profile: Profile, *, has_links: bool) -> Element:
    """A notebook may show several profiles, whose anchors would clash."""
    root, regions, total = Element("div", {"class": "hotloop"}), profile.regions, profile.seconds
    SubElement(root, "style").text = _STYLE
    anchors = {(each.file, each.line): f"region-{number}" for number, each in enumerate(regions)}
    _summary(root, profile, anchors if has_links else {})
    plotted: dict[tuple[str, str], list[Region]] = {}
    for each in regions:
        if each.efficiency is not None:
            plotted.setdefault((each.device, each.roofline.name), []).append(each)
    for group in plotted.values():
        _plot(root, group[0].roofline, group, total)
    if has_links and regions:
        _add(root, "h2", "Source")
        for file in dict.fromkeys(each.file for each in regions):
            _listing(root, file, [each for each in regions if each.file == file], total, anchors)
    return root


def as_fragment(profile: Profile) -> str:
    return tostring(_report(profile, has_links=False), encoding="unicode", method="html")


def as_page(profile: Profile) -> str:
    page = Element("html", lang="en", style="color-scheme: light dark")
    head, body = _add(page, "head"), _add(page, "body", style="margin: 2em; font-family: system-ui, sans-serif")
    _add(head, "meta", charset="utf-8")
    _add(head, "meta", name="viewport", content="width=device-width")
    _add(head, "meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'")
    _add(head, "title", "hotloop profile")
    _add(body, "h1", "hotloop profile")
    body.append(_report(profile, has_links=True))
    return "<!doctype html>\n" + tostring(page, encoding="unicode", method="html") + "\n"
