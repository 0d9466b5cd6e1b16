"""Draw a run's median step to scale, as an SVG.

python -m examples.grpo.figure grpo.json grpo.svg
"""

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any
from xml.etree import ElementTree

LEFT, SPAN, WIDTH, HEIGHT = 24, 672, 720, 440
COLOURS = "#7b4fb5", "#2a7fb8", "#17508c", "#b86e00"
INK, SOFT, FONT = "#1c1c1c", "#595959", "Helvetica, Arial, DejaVu Sans, sans-serif"
MARKER = 22  # the room for a phase's number


@dataclass(frozen=True)
class Median:
    steps: int
    seconds: float
    phases: dict[str, float]

    @classmethod
    def of(cls, steps: list[dict[str, Any]]) -> "Median":
        """The first step compiles the kernels, and a checked one holds the checks' time."""
        plain = [step for step in steps[1:] if not step["checks"]]
        if not plain:
            raise ValueError("it has no step but the first and a checked one: run more --steps")
        phases = {name: median(s["phases"][name] for s in plain) for name in plain[0]["phases"]}
        return cls(len(plain), median(step["seconds"] for step in plain), phases)

    @property
    def rest(self) -> float:
        """Medians do not add, so it may be negative."""
        return self.seconds - sum(self.phases.values())

    @property
    def rest_in_words(self) -> str:
        if self.rest < 0:
            return f"the phase medians add up to {duration(-self.rest)} more than the median step"
        return f"{duration(self.rest)} that the phase medians do not cover"


class Canvas:
    def __init__(self, title: str, description: str) -> None:
        root = {"xmlns": "http://www.w3.org/2000/svg", "viewBox": f"0 0 {WIDTH} {HEIGHT}"}
        root |= {"role": "img", "aria-labelledby": "title desc", "font-family": FONT}
        self.root = ElementTree.Element("svg", root, width=str(WIDTH), height=str(HEIGHT))
        self.add("title", title, id="title")
        self.add("desc", description, id="desc")
        self.add("rect", width=WIDTH, height=HEIGHT, fill="white")

    def add(self, tag: str, text: str | None = None, **attributes: Any) -> None:
        shown = {
            name.replace("_", "-"): f"{value:.2f}" if isinstance(value, float) else str(value)
            for name, value in attributes.items()
        }
        ElementTree.SubElement(self.root, tag, shown).text = text

    def text(self, x: float, y: float, words: str, **style: Any) -> None:
        self.add("text", words, x=x, y=y, **{"font_size": 13, "fill": INK} | style)

    def number(self, x: float, y: float, index: int) -> None:
        self.add("circle", cx=x, cy=y, r=9, fill=COLOURS[index % len(COLOURS)])
        self.text(x, y + 4, str(index + 1), fill="white", text_anchor="middle", font_weight="bold")

    def dashed(self, x: float, y: float, width: float, height: float, **more: Any) -> None:
        style = {"fill": "none", "stroke": INK, "stroke_dasharray": "4 3"}
        self.add("rect", x=x, y=y, width=width, height=height, **style, **more)


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.2f} s"
    return f"{1000 * seconds:.3g} ms"


def size(count: int) -> str:
    return f"{count / 1e9:.2f} GB" if count >= 0.9995e9 else f"{count / 1e6:.3g} MB"


def held(parts: dict[str, int]) -> str:
    listed = ", ".join(f"{name} {size(count)}" for name, count in parts.items())
    return f"{size(sum(parts.values()))}: {listed}"


def draw_step(canvas: Canvas, step: Median) -> None:
    scale = SPAN / max(step.seconds, step.seconds - step.rest)
    left, marker = float(LEFT), float(LEFT - MARKER)
    for index, (name, seconds) in enumerate(step.phases.items()):
        width, colour = seconds * scale, COLOURS[index % len(COLOURS)]
        canvas.add(
            "rect", x=left, y=140, width=width, height=36, fill=colour, id=f"phase{index + 1}"
        )
        # A short phase's number steps aside, within the picture.
        middle, last = left + width / 2, LEFT + SPAN - MARKER * (len(step.phases) - 1 - index)
        marker = min(max(middle, marker + MARKER), last)
        canvas.add("line", x1=marker, y1=120, x2=middle, y2=140, stroke=colour)
        canvas.number(marker, 114, index)
        x, y = LEFT + SPAN / 2 * (index % 2), 216 + 24 * (index // 2)
        canvas.number(x + 9, y - 4, index)
        canvas.text(x + 26, y, f"{name}, {duration(seconds)}")
        left += width
    end = LEFT + step.seconds * scale
    canvas.dashed(min(left, end), 136, abs(end - left), 44, id="rest")
    canvas.add("path", d=f"M{LEFT} 183v6H{end:.2f}v-6", fill="none", stroke=SOFT)
    canvas.dashed(LEFT, 253, 18, 14)
    canvas.text(LEFT + 26, 264, step.rest_in_words)


def draw_memory(canvas: Canvas, memory: dict[str, dict[str, int]]) -> None:
    canvas.text(LEFT, 308, "Memory held, without activations", font_weight="bold")
    scale = SPAN / max(sum(parts.values()) for parts in memory.values())
    for row, (holder, colour) in enumerate([("trainer", COLOURS[2]), ("sampler", COLOURS[0])]):
        left, y = float(LEFT), 332 + 50 * row
        canvas.text(LEFT, y, f"The {holder}, {held(memory[holder])}")
        for shade, count in enumerate(memory[holder].values()):
            style = {"fill": colour, "fill_opacity": 1 - 0.3 * shade}
            canvas.add("rect", x=left, y=y + 8, width=count * scale, height=16, **style)
            left += count * scale


def figure(run: dict[str, Any]) -> str:
    if run.get("version", 1) != 1:
        raise ValueError(f"its format is version {run['version']}, and this draws version 1")
    step, memory = Median.of(run["steps"]), run["memory"]
    title = f"One GRPO step to scale: {duration(step.seconds)}"
    counted = f"The median of {step.steps} step{'s' * (step.steps > 1)}"
    batch = f"{run['prompts']} × {run['group']} answers of up to {run['tokens']} tokens"
    phases = (f"{n}, {name}, {duration(t)}" for n, (name, t) in enumerate(step.phases.items(), 1))
    canvas = Canvas(
        title,
        f"{counted} takes {duration(step.seconds)}, for {batch}. Model: {run['model']}. "
        f"Hardware: {run['hardware']}. A bar shows its phases in order: {'; '.join(phases)}. "
        f"Its dashed end: {step.rest_in_words}. The trainer holds {held(memory['trainer'])}. "
        f"The sampler holds {held(memory['sampler'])}.",
    )
    canvas.text(LEFT, 34, title, font_size=18, font_weight="bold")
    canvas.text(LEFT, 58, f"{run['model']}; {batch}", fill=SOFT)
    canvas.text(LEFT, 78, f"{counted} on {run['hardware']}", fill=SOFT)
    draw_step(canvas, step)
    draw_memory(canvas, memory)
    ElementTree.indent(canvas.root)
    return ElementTree.tostring(canvas.root, "unicode") + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="the JSON file of examples.grpo.run")
    parser.add_argument("svg", type=Path, help="the file to write")
    given = parser.parse_args()
    if given.svg.resolve() == given.run.resolve():
        parser.error("the figure would overwrite the run")
    try:
        given.svg.write_text(figure(json.loads(given.run.read_bytes())), "utf-8")
    except (ArithmeticError, AttributeError, KeyError, TypeError) as error:
        parser.error(f"{given.run} is not a run's file: {error!r}")
    except (OSError, ValueError) as error:
        parser.error(f"cannot draw {given.run}: {error}")
