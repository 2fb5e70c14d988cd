"""One episode as an animation, with an inspector for each step."""

import io
import math
import os
from fractions import Fraction
from pathlib import Path

import ipywidgets
import numpy as np
from PIL import Image

from rlbook._utils.checks import import_extra
from rlbook._utils.files import write_atomically
from rlbook.plots.canvas import Picture, display_picture
from rlbook.widgets.inspector import Inspector, StepFacts
from rlbook.widgets.view import view_of

# The animation that a saved notebook keeps.
ANIMATION_FRAMES = 60
ANIMATION_COLORS = 16

FILE_FORMATS = {".gif": "gif", ".png": "png", ".webp": "webp"}
CODECS = {".mp4": "h264", ".webm": "vp9"}
FILE_FPS = 50  # browsers slow a quicker GIF down


class Playback:
    """What `play` returns.

    `frames[t]` is a PNG of what the agent faced at `steps[t]`, and `ending` one of the outcome.
    """

    def __init__(self, title: str, frames: list[bytes], steps: list[StepFacts], fps: float) -> None:
        self.title = title
        self.frames = frames[:-1]
        self.ending = frames[-1]
        self.steps = steps
        self.fps = fps
        self.total = steps[-1]["return so far"]

    def animation(self) -> bytes:
        """An animated PNG of the episode, thinned to stay small."""
        stride = math.ceil(len(self.frames) / ANIMATION_FRAMES)
        images = self._images(stride)

        # The frames share one palette, so it is chosen from the pixels of them all.
        pixels = np.concatenate([np.asarray(image).reshape(1, -1, 3) for image in images], axis=1)
        palette = Image.fromarray(pixels).quantize(ANIMATION_COLORS, Image.Quantize.MAXCOVERAGE)
        first, *others = [x.quantize(palette=palette, dither=Image.Dither.NONE) for x in images]

        file = io.BytesIO()
        milliseconds = 1000 * stride / self.fps
        first.save(file, "png", save_all=True, append_images=others, duration=milliseconds)
        return file.getvalue()

    def save(self, path: str | os.PathLike) -> None:
        """Write the episode at the env's own pace: a .gif, .webp, .png, .mp4 or .webm file.

        The last two are videos, which need the extra "video".
        """
        path = Path(path).expanduser()
        suffix = path.suffix.lower()
        if suffix in CODECS:
            write_atomically(path, _video(self._images(stride=1), self.fps, suffix))
            return
        kind = FILE_FORMATS.get(suffix)
        if kind is None:
            raise ValueError(
                f"The file's name must end in .gif, .webp, .png, .mp4 or .webm, not {path.name!r}."
            )
        stride = math.ceil(self.fps / FILE_FPS)
        first, *others = self._images(stride)

        file = io.BytesIO()
        milliseconds = round(1000 * stride / self.fps)
        first.save(file, kind, save_all=True, append_images=others, duration=milliseconds, loop=0)
        write_atomically(path, file.getvalue())

    def widget(self) -> ipywidgets.Widget:
        """Buttons and a slider over the steps, with each step's numbers beside its frame."""
        steps = [*self.steps, {"return": self.total}]
        return Inspector([*self.frames, self.ending], steps, self.fps).widget

    def _images(self, stride: int) -> list[Image.Image]:
        """One frame in every `stride`, and the ending."""
        kept = [*self.frames[::stride], self.ending]
        return [Image.open(io.BytesIO(png)).convert("RGB") for png in kept]

    def __repr__(self) -> str:
        last = self.steps[-1]
        if last["terminated"] or last["truncated"]:
            shown = f"an episode of {len(self.steps)} steps"
        else:
            shown = f"the first {len(self.steps)} steps of an episode"
        return f"{self.title}: {shown}, with return {self.total:.4g}."

    def _ipython_display_(self) -> None:
        width = Image.open(io.BytesIO(self.frames[0])).width
        picture = Picture(self.animation(), width)
        display_picture(picture, repr(self), view=view_of(self.widget()))


def _video(images: list[Image.Image], fps: float, suffix: str) -> bytes:
    av = import_extra("av", "video")
    file = io.BytesIO()
    with av.open(file, "w", format=suffix.removeprefix(".")) as video:
        stream = video.add_stream(CODECS[suffix], rate=Fraction(fps).limit_denominator(1000))
        # Players want colours at half the resolution, which takes even sides.
        stream.pix_fmt = "yuv420p"
        stream.width, stream.height = (side + side % 2 for side in images[0].size)
        for image in images:
            video.mux(stream.encode(av.VideoFrame.from_image(image)))
        video.mux(stream.encode())  # the frames that the encoder still holds
    return file.getvalue()
