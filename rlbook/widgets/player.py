"""One episode as an animation, with an inspector for each step."""

import html
import io
import os
import sys
from contextlib import ExitStack, closing
from typing import Any

import gymnasium as gym
import ipywidgets
import numpy as np
import torch
from PIL import Image

from rlbook._utils import seeding
from rlbook._utils.checks import whole_number
from rlbook.agents.base.agent import Agent
from rlbook.envs.factory import Env, Recipe, Source, make
from rlbook.plots.canvas import display_png
from rlbook.runner import Runner
from rlbook.trees import flatten
from rlbook.widgets.view import View

WIDTH = 360
STILL_FRAMES = 60  # in the animation that a saved notebook keeps


class Playback:
    """What `play` returns. `frames[t]` is a PNG of what the agent faced at `steps[t]`, and `ending` of the outcome."""

    def __init__(
        self, title: str, frames: list[bytes], steps: list[dict[str, Any]], fps: float
    ) -> None:
        self.title, self.frames, self.ending, self.steps, self.fps = (
            title,
            frames[:-1],
            frames[-1],
            steps,
            fps,
        )
        self.total = steps[-1]["return so far"]

    def animation(self) -> bytes:
        """An animated PNG of the episode, thinned to stay small."""
        stride = -(-len(self.frames) // STILL_FRAMES)
        kept = [
            Image.open(io.BytesIO(x)).convert("RGB") for x in [*self.frames[::stride], self.ending]
        ]
        pixels = np.concatenate([np.asarray(frame).reshape(1, -1, 3) for frame in kept], 1)
        palette, file = (
            Image.fromarray(pixels).quantize(16, Image.Quantize.MAXCOVERAGE),
            io.BytesIO(),
        )
        first, *others = (
            frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in kept
        )
        first.save(
            file, "png", save_all=True, append_images=others, duration=1000 * stride / self.fps
        )
        return file.getvalue()

    def widget(self) -> ipywidgets.Widget:
        """A play button and a slider over the steps, with each step's numbers beside its frame."""
        last, frames, steps = (
            len(self.steps),
            [*self.frames, self.ending],
            [*self.steps, {"return": self.total}],
        )
        stride = max(1, round(self.fps / 15))  # every frame is a round trip to the kernel
        button = ipywidgets.Play(max=last, step=stride, interval=int(1000 * stride / self.fps))
        position = ipywidgets.IntSlider(max=last, description="step")
        ipywidgets.jslink((button, "value"), (position, "value"))
        image, table = (
            ipywidgets.Image(format="png", layout={"object_fit": "contain"}),
            ipywidgets.HTML(),
        )

        def show(change: Any = None) -> None:
            image.value = frames[position.value]
            cells = (
                (name, html.escape(_text(value))) for name, value in steps[position.value].items()
            )
            rows = "".join(
                f"<tr><th align=right>{html.escape(name)}&ensp;</th><td>{text}</td></tr>"
                for name, text in cells
            )
            table.value = f"<table>{rows}</table>"

        show()
        position.observe(show, "value")
        return ipywidgets.VBox(
            [ipywidgets.HBox([button, position]), ipywidgets.HBox([image, table])]
        )

    def __repr__(self) -> str:
        count, ended = len(self.steps), self.steps[-1]["terminated"] or self.steps[-1]["truncated"]
        shown = (
            f"an episode of {count} steps" if ended else f"the first {count} steps of an episode"
        )
        return f"{self.title}: {shown}, with return {self.total:.4g}."

    def _ipython_display_(self) -> None:
        width = Image.open(io.BytesIO(self.frames[0])).width
        display_png(self.animation(), width, repr(self), widget=View(self.widget()))


def _text(value: Any) -> str:
    formats: Any = {"float_kind": "{:.4g}".format}
    if np.ndim(value) > 2:
        return f"an array {list(np.shape(value))}"
    return np.array2string(np.asarray(value), separator=", ", threshold=12, formatter=formats)


def play(
    agent: Agent,
    env: Env | Source,
    *,
    seed: int | None = None,
    explore: bool = False,
    max_steps: int = 1000,
) -> Playback:
    """Play one episode, or its first `max_steps` steps. End a cell with it to watch.

    `env` is an id, an Env class, what `rl.make` returned, or an env built with render_mode="rgb_array".
    """
    max_steps, seed = whole_number("max_steps", max_steps), seeding.resolve(seed)
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        os.environ.setdefault(
            "SDL_VIDEODRIVER", "dummy"
        )  # else pygame prints errors while it looks for a screen
    steps: list[dict[str, Any]] = []
    with ExitStack() as stack:
        if isinstance(env, gym.Env) and env.render_mode == "rgb_array":
            stage = env
        else:
            stage = stack.enter_context(closing(_rendering_copy(env)))
        film = _Film(stage)
        runner, total = Runner(film, seed=seed), 0.0
        agent.spaces.require(runner.spaces, "this env")
        stack.enter_context(agent.frozen(seeding.derive(seed, "actions")))
        for row in runner.play(agent.act, 1, explore=explore, max_steps=max_steps + 1):
            total += row["reward"][0]
            obs = runner.packing.tensors(row["obs"])
            step = _named("observation", obs) | _named(
                "action", runner.spaces.to_env(row["action"])
            )
            if callable(inspect := getattr(agent, "inspect", None)):
                step |= {name: _first(x) for name, x in inspect(obs, row["memory"]).items()}
            elif callable(critic := getattr(agent, "value", None)):
                step["value"] = critic(obs).item()
            step |= {
                name: _first(x) for name, x in row["extras"].items() if name.startswith("reward/")
            }
            step |= {"reward": row["reward"][0], "return so far": total}
            steps.append(step | {name: row[name][0] for name in ("terminated", "truncated")})
            if len(steps) == max_steps:
                break
    name = stage.spec.id if stage.spec else type(stage.unwrapped).__name__
    return Playback(
        f"{type(agent).__name__} on {name}",
        film.frames,
        steps,
        stage.metadata.get("render_fps", 10),
    )


class _Film(gym.Wrapper):
    """Draws before the first step and after each, since the runner resets as soon as an episode ends."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.frames: list[bytes] = []

    def step(self, action: Any) -> Any:
        self.frames = self.frames or [_png(self.render())]
        outcome = self.env.step(action)
        self.frames.append(_png(self.render()))
        return outcome


def _first(x: Any) -> Any:
    """The one copy's entry, as a plain number if it is one."""
    entry = x[0].numpy(force=True) if isinstance(x, torch.Tensor) else x[0]
    return entry if entry.ndim else entry.item()


def _named(name: str, tree: Any) -> dict[str, Any]:
    return {" ".join([name, *map(str, path)]): _first(leaf) for path, leaf in flatten(tree).items()}


def _rendering_copy(env: Any) -> gym.Env:
    if isinstance(env, str) or callable(env):
        with closing(make(env)) as copies:
            return _rendering_copy(copies)
    build = env.env_fns[0] if hasattr(env, "env_fns") else None
    if build is None and getattr(env, "spec", None) is not None:
        build = Recipe(env.spec, {})
    stage = None
    try:
        stage = build(render_mode="rgb_array") if isinstance(build, Recipe) else None
    except TypeError as error:
        if "render_mode" not in str(error):
            raise
    if stage is None and build is not None:
        stage = build()
    if stage is None or stage.render_mode != "rgb_array":
        raise ValueError(
            f"play needs pictures, but {env} draws none. Pass one env built with render_mode='rgb_array'."
        )
    return stage


def _png(frame: Any) -> bytes:
    if not isinstance(frame, np.ndarray) or frame.ndim != 3:
        raise ValueError(
            f"render() returned {type(frame).__name__}. It must return an array [height, width, 3]."
        )
    image, file = Image.fromarray(frame.astype(np.uint8)), io.BytesIO()
    image.thumbnail((WIDTH, WIDTH), Image.Resampling.BILINEAR)
    image.save(file, "png", compress_level=1)
    return file.getvalue()
