"""Charts as SVG that stands alone: no script, style sheet or font is needed to show it."""

import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from cooperbench.analysis.arm_figures import Arm
from cooperbench.analysis.breakdowns import Slice
from cooperbench.analysis.difficulty import Curve
from cooperbench.analysis.estimates import Rate
from cooperbench.analysis.gaps import Gaps
from cooperbench.analysis.study import Study
from cooperbench.report.tables import CRITERIA, percent
from cooperbench.report.terminal import plain

# Okabe and Ito's colours, which stay apart for readers with colour blindness.
_SOLO, _TEAM = "#0072b2", "#d55e00"
_PARTS = ("#009e73", "#e69f00", "#d55e00", "#cc79a7", "#9aa3ad")
_INK, _MUTED, _GRID = "#1c2430", "#5d6877", "#e3e7ec"
_WIDTH, _LETTER = 560, 6.6  # pixels


@dataclass(frozen=True)
class Chart:
    title: str
    svg: str


def charts_of(study: Study) -> Iterator[Chart]:
    judged = [arm for arm in study.arms if arm.success.counts.judged]
    if judged:
        yield _success(judged)
        yield _losses(judged)
    for deficit in study.deficits:
        if len(deficit.curve.buckets) > 1:
            yield _curve(deficit.team, deficit.curve)
    yield from (_gaps(arm.name, arm.gaps) for arm in study.arms if arm.gaps)
    for by, arm in dict.fromkeys((each.by, each.arm) for each in study.breakdowns):
        slices = [each for each in study.breakdowns if (each.by, each.arm) == (by, arm)]
        if by in ("repository", "pairing") and len(slices) > 1:
            yield _breakdown(by, arm, slices)


def _tag(name: str, content: str = "", **attributes: object) -> str:
    pairs = (
        f'{key.replace("_", "-")}="{round(value, 1) if isinstance(value, float) else value}"'
        for key, value in attributes.items()
    )
    return f"<{name} {' '.join(pairs)}>{content}</{name}>"


def _escaped(text: str) -> str:
    return html.escape(plain(text).plain)


def _text(x: float, y: float, words: str, anchor: str = "start", **more: object) -> str:
    return _tag("text", _escaped(words), x=x, y=y, text_anchor=anchor, **{"fill": _INK, **more})


def _line(x1: float, y1: float, x2: float, y2: float, colour: str, width: float = 1) -> str:
    return _tag("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=colour, stroke_width=width)


def _chart(title: str, height: float, marks: Sequence[str]) -> Chart:
    content = [
        f"<title>{_escaped(title)}</title>",
        _tag("rect", width=_WIDTH, height=height, fill="#fff"),
        _text(12, 24, _clipped(title, 68), font_size=15, font_weight=600),
        *marks,
    ]
    svg = _tag(
        "svg",
        "".join(content),
        xmlns="http://www.w3.org/2000/svg",
        viewBox=f"0 0 {_WIDTH} {height}",
        role="img",
        font_family="Helvetica, Arial, sans-serif",
        font_size=12,
    )
    return Chart(title, svg)


def _clipped(label: str, length: int) -> str:
    half = length // 2
    return label if len(label) <= length else f"{label[: half - 1]}…{label[-half:]}"


def _legend(entries: Mapping[str, str]) -> list[str]:
    marks, x = [], 12.0
    for label, colour in entries.items():
        marks += [_tag("circle", cx=x + 5, cy=44, r=5, fill=colour), _text(x + 15, 48, label)]
        x += 32 + _LETTER * len(label)
    return marks


class _Rows:
    """A frame of labelled rows against a scale from 0 to 100%."""

    def __init__(self, labels: Sequence[str], step: int, right: int = 24, top: int = 62) -> None:
        labels = [_clipped(label, 32) for label in labels]
        self.left, self._right = 24 + _LETTER * max(map(len, labels)), _WIDTH - right
        self.ys = [top + step * (number + 0.5) for number in range(len(labels))]
        bottom = top + step * len(labels)
        self.height = bottom + 30
        self.marks = [
            _text(self.left - 10, y + 4, label, "end")
            for label, y in zip(labels, self.ys, strict=True)
        ]
        for tick in (0, 0.25, 0.5, 0.75, 1):
            self.marks += [
                _line(self.x(tick), top, self.x(tick), bottom, _GRID),
                _text(self.x(tick), bottom + 17, f"{tick:.0%}", "middle", fill=_MUTED),
            ]

    def x(self, share: float) -> float:
        return self.left + share * (self._right - self.left)

    def bar(self, y: float, start: float, end: float, colour: str) -> None:
        width = self.x(end) - self.x(start)
        self.marks.append(
            _tag("rect", x=self.x(start), y=y - 13, width=width, height=26, fill=colour)
        )

    def note(self, y: float, words: str) -> None:
        self.marks.append(_text(self._right + 10, y + 4, words))


def _counts(rate: Rate) -> str:
    return f"{percent(rate.rate)} ({rate.counts.passed}/{rate.counts.judged})"


def _success(arms: Sequence[Arm]) -> Chart:
    frame = _Rows([arm.name for arm in arms], 48, right=132)
    frame.marks.append(_text(12, 46, "Lines are 95% intervals, clustered by task", fill=_MUTED))
    for arm, y in zip(arms, frame.ys, strict=True):
        frame.bar(y, 0, arm.success.rate or 0, _SOLO if arm.setting == "solo" else _TEAM)
        frame.note(y, _counts(arm.success))
        if arm.success.clustered:
            low, high = map(frame.x, arm.success.clustered)
            frame.marks.append(_line(low, y, high, y, _INK, 1.5))
            frame.marks += [_line(x, y - 5, x, y + 5, _INK, 1.5) for x in (low, high)]
    return _chart("Episodes passed", frame.height, frame.marks)


def _losses(arms: Sequence[Arm]) -> Chart:
    frame = _Rows([arm.name for arm in arms], 48)
    for arm, y in zip(arms, frame.ys, strict=True):
        counts, start = arm.success.counts, 0.0
        parts = counts.passed, *arm.lost_at.values(), counts.errors
        for count, colour in zip(parts, _PARTS, strict=True):
            end = start + count / counts.judged
            frame.bar(y, start, end, colour)
            if frame.x(end) - frame.x(start) > 8 * len(str(count)) + 4:
                middle = frame.x((start + end) / 2)
                frame.marks.append(_text(middle, y + 4, str(count), "middle", font_weight=600))
            start = end
    legend = _legend(dict(zip(("Passed", *CRITERIA.values(), "Error"), _PARTS, strict=True)))
    return _chart("Where episodes are lost", frame.height, frame.marks + legend)


def _gaps(arm: str, gaps: Gaps) -> Chart:
    frame = _Rows([each.gap.capitalize() for each in gaps.counts], 36, right=110)
    total = sum(each.by_detectors + each.by_model for each in gaps.counts)
    for each, y in zip(gaps.counts, frame.ys, strict=True):
        count = each.by_detectors + each.by_model
        frame.bar(y, 0, each.by_detectors / total, _TEAM)
        frame.bar(y, each.by_detectors / total, count / total, _PARTS[3])
        frame.note(y, f"{count / total:.0%} ({count}/{total})")
    legend = {"By detectors": _TEAM} | ({"By a model": _PARTS[3]} if gaps.models else {})
    return _chart(f"Why teams fail: {arm}", frame.height, frame.marks + _legend(legend))


def _breakdown(by: str, arm: str, slices: Sequence[Slice]) -> Chart:
    frame = _Rows([each.group for each in slices], 24, right=78)
    for each, y in zip(slices, frame.ys, strict=True):
        if each.paired:
            solo, team = frame.x(each.paired.first_mean), frame.x(each.paired.second_mean)
            frame.marks.append(_line(solo, y, team, y, _PARTS[4], 2))
            frame.marks.append(_tag("circle", cx=solo, cy=y, r=6.5, fill=_SOLO))
            frame.marks.append(_tag("circle", cx=team, cy=y, r=4.5, fill=_TEAM))
        elif each.success.rate is not None:
            frame.marks.append(_tag("circle", cx=frame.x(each.success.rate), cy=y, r=5, fill=_TEAM))
        frame.note(y, f"{each.success.pairs} pair{'s' * (each.success.pairs != 1)}")
    legend = ({"solo": _SOLO} if any(each.paired for each in slices) else {}) | {arm: _TEAM}
    return _chart(f"Success by {by}", frame.height, frame.marks + _legend(legend))


def _curve(team: str, curve: Curve) -> Chart:
    left, right, top, bottom = 52, _WIDTH - 24, 66, 250

    def place(difficulty: float, rate: float) -> tuple[float, float]:
        return left + difficulty * (right - left), bottom - rate * (bottom - top)

    marks = _legend({"solo": _SOLO, team: _TEAM})
    marks.append(_text((left + right) / 2, bottom + 38, "Difficulty", "middle", fill=_MUTED))
    for tick in (0, 0.25, 0.5, 0.75, 1):
        x, y = place(tick, tick)
        marks += [
            _line(left, y, right, y, _GRID),
            _text(left - 8, y + 4, f"{tick:.0%}", "end", fill=_MUTED),
            _text(x, bottom + 20, f"{tick:g}", "middle", fill=_MUTED),
        ]
    for side, colour in (("solo", _SOLO), ("team", _TEAM)):
        dots = [place(b.midpoint, getattr(b, side).rate or 0) for b in curve.buckets]
        line = " ".join(f"{x:.1f},{y:.1f}" for x, y in dots)
        shape = f"{dots[0][0]:.1f},{bottom} {line} {dots[-1][0]:.1f},{bottom}"
        marks.append(_tag("polygon", points=shape, fill=colour, fill_opacity="0.12"))
        marks.append(_tag("polyline", points=line, fill="none", stroke=colour, stroke_width=2))
        marks += [_tag("circle", cx=x, cy=y, r=4, fill=colour) for x, y in dots]
    return _chart("Success against difficulty", bottom + 50, marks)
