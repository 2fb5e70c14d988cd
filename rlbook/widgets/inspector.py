"""The controls of a replay, and the numbers of the step that it shows."""

import html
from typing import Any

import ipywidgets
import numpy as np
from numpy.typing import ArrayLike

FPS = 15  # it skips steps to stay near this, since each frame is a round trip to the kernel
TABLE_HEIGHT = "290px"  # fixed, so that nothing jumps when a step has other rows than the last

# ipywidgets gives the buttons icons alone, and no way to name them.
STYLE = """<style>
.rlbook-play { width: auto; flex: none; }
.rlbook-play button { width: 7.5em; }
.rlbook-play i::after { font-family: var(--jp-ui-font-family, sans-serif); font-weight: normal; }
.rlbook-play .fa-play::after { content: " Play"; }
.rlbook-play .fa-pause::after { content: " Pause"; }
.rlbook-play .fa-stop::after { content: " Rewind"; }
</style>"""

StepFacts = dict[str, Any]
"""What the inspector shows of a step: numbers and arrays by name. An agent may add its own."""


class Inspector:
    """Shows `frames[t]` and `steps[t]`, where t is the value of the slider `position`."""

    def __init__(self, frames: list[bytes], steps: list[StepFacts], fps: float) -> None:
        self.frames = frames
        self.steps = steps
        self.stride = max(1, round(fps / FPS))

        # The buttons only drive a clock. Tied to the slider, they would miss the last step.
        interval = int(1000 * self.stride / fps)
        self.clock = ipywidgets.Play(value=1, max=10**9, interval=interval, show_repeat=False)
        self.clock.add_class("rlbook-play")
        self.playing = "playing" if self.clock.has_trait("playing") else "_playing"  # 8, or 7
        self.position = ipywidgets.IntSlider(
            max=len(steps) - 1,
            description="step",
            style={"description_width": "initial"},
            layout={"flex": "1 1 300px", "max_width": "640px"},
        )
        self.image = ipywidgets.Image(
            format="png", layout={"object_fit": "contain", "max_width": "100%"}
        )
        self.table = ipywidgets.HTML(
            layout={"flex": "1 1 260px", "height": TABLE_HEIGHT, "overflow": "auto"}
        )

        wrapping = {"flex_flow": "row wrap", "align_items": "flex-start"}
        controls = ipywidgets.HBox([self.clock, self.position], layout=wrapping)
        scene = ipywidgets.HBox([self.image, self.table], layout=wrapping)
        style = ipywidgets.HTML(STYLE, layout={"display": "none"})
        self.widget = ipywidgets.VBox([controls, scene, style])

        self._show()
        self.position.observe(self._show, "value")
        self.clock.observe(self._tick, "value")
        self.clock.observe(self._start, self.playing)

    def _show(self, change: object = None) -> None:
        self.image.value = self.frames[self.position.value]
        self.table.value = _html_table(self.steps[self.position.value])

    def _start(self, change: Any) -> None:
        """At the end, Play starts over."""
        if change.new and self.position.value == self.position.max:
            self.position.value = 0

    def _tick(self, change: Any) -> None:
        if change.new == 0:  # Rewind has reset the clock
            self.position.value = 0
            self.clock.value = 1  # so that it can be reset again
        elif change.old > 0:
            self.position.value += self.stride * (change.new - change.old)  # it stops at its max
        if self.position.value == self.position.max:
            setattr(self.clock, self.playing, False)


def _html_table(step: StepFacts) -> str:
    rows = []
    for name, value in step.items():
        heading = f"<th align=right>{html.escape(name)}&ensp;</th>"
        rows.append(f"<tr>{heading}<td>{html.escape(_text(value))}</td></tr>")
    return f"<table style='line-height: 1.5'>{''.join(rows)}</table>"


def _text(value: ArrayLike) -> str:
    array = np.asarray(value)
    if array.ndim > 2:
        return f"an array {list(array.shape)}"
    return np.array2string(
        array, separator=", ", threshold=12, formatter={"float_kind": "{:.4g}".format}
    )
