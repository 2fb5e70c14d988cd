"""An agent's episode, played with a picture and a note of each step."""

import io
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing

import gymnasium as gym
import numpy as np
from PIL import Image
from torch import Tensor

from rlbook._utils import seeding
from rlbook._utils.checks import whole_number
from rlbook.agents.base.agent import Agent
from rlbook.agents.base.plain_policy import Policy, as_agent, name_of_policy
from rlbook.envs.factory import Env, Recipe, Source, make
from rlbook.runner import Runner
from rlbook.runner.rows import Row
from rlbook.trees import Tree, flatten
from rlbook.widgets.inspector import StepFacts
from rlbook.widgets.playback import Playback
from rlbook.widgets.sketch import Sketch, is_mujoco

LARGEST_FRAME = (360, 360)  # in pixels
USUAL_FPS = 10  # for an env that names none


def play(
    agent: Policy,
    env: Env | Source,
    *,
    seed: int | None = None,
    explore: bool = False,
    max_steps: int = 1000,
) -> Playback:
    """Play one episode, or its first `max_steps` steps. End a cell with it to watch.

    `agent` may be a function, as for `rl.evaluate`. `env` is an id, an Env class, what `rl.make`
    returned, or an env built with render_mode="rgb_array". A MuJoCo env is sketched, which needs no
    graphics driver. For MuJoCo's own pictures, pass one that is built in that mode.
    """
    max_steps = whole_number("max_steps", max_steps)
    seed = seeding.resolve(seed)
    _allow_for_no_screen()

    steps: list[StepFacts] = []
    total = 0.0
    with ExitStack() as stack:
        if isinstance(env, gym.Env) and env.render_mode == "rgb_array":
            stage = env
        else:
            stage = stack.enter_context(closing(_rendering_copy(env)))
        film = _Film(stage)
        runner = Runner(film, seed=seed)
        agent = as_agent(agent, runner.spaces)
        stack.enter_context(agent.frozen(seeding.derive(seed, "actions")))
        for row in runner.play(agent.act, 1, explore=explore, max_steps=max_steps + 1):
            total += row.reward[0] if row.raw_reward is None else row.raw_reward[0]
            steps.append(_facts(agent, runner, row, total))
            if len(steps) == max_steps:
                break

    env_name = stage.spec.id if stage.spec else type(stage.unwrapped).__name__
    fps = stage.metadata.get("render_fps", USUAL_FPS)
    return Playback(f"{name_of_policy(agent)} on {env_name}", film.frames, steps, fps)


def _facts(agent: Agent, runner: Runner, row: Row, total: float) -> StepFacts:
    """The numbers that are shown beside one step's frame."""
    obs = runner.packing.tensors(row.obs)
    facts = _named("observation", obs) | _named("action", runner.spaces.to_env(row.action))

    # An agent may offer either method, or neither.
    inspect = getattr(agent, "inspect", None)
    critic = getattr(agent, "value", None)
    if callable(inspect):
        facts |= {name: _first(x) for name, x in inspect(obs, row.memory).items()}
    elif callable(critic):
        facts["value"] = critic(obs).item()

    components = {name: _first(x) for name, x in row.extras.items() if name.startswith("reward/")}
    return {
        **facts,
        **components,
        "reward": row.reward[0],
        "return so far": total,
        "terminated": row.terminated[0],
        "truncated": row.truncated[0],
    }


def _first(x: Tensor | np.ndarray) -> np.ndarray | float:
    """The one copy's entry, as a plain number if it is one."""
    entry = x[0].numpy(force=True) if isinstance(x, Tensor) else x[0]
    return entry if entry.ndim else entry.item()


def _named(name: str, tree: Tree) -> StepFacts:
    """The one copy's leaves, under names such as "observation camera 0"."""
    return {" ".join([name, *map(str, path)]): _first(leaf) for path, leaf in flatten(tree).items()}


def _allow_for_no_screen() -> None:
    """Without this, pygame prints errors while it looks for one."""
    has_screen = "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    if sys.platform == "linux" and not has_screen:
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")


def _rendering_copy(env: Env | Source) -> gym.Env:
    """A new env of the same kind, whose `render` returns pictures."""
    if isinstance(env, str) or callable(env):
        with closing(make(env)) as copies:
            return _rendering_copy(copies)

    build = _builder_of(env)
    stage = None if build is None else _build_for_rendering(build)
    if stage is None or stage.render_mode != "rgb_array":
        raise ValueError(
            f"play needs pictures, but {env} draws none. "
            "Pass one env built with render_mode='rgb_array'."
        )
    return Sketch(stage) if is_mujoco(stage) else stage


def _builder_of(env: Env) -> Callable[[], gym.Env] | None:
    if hasattr(env, "env_fns"):  # a vector env keeps the functions that built its copies
        return env.env_fns[0]
    spec = getattr(env, "spec", None)
    return None if spec is None else Recipe(spec, {})


def _build_for_rendering(build: Callable[[], gym.Env]) -> gym.Env:
    """Ask for pictures where that is possible. A user's own function may set the mode itself."""
    if isinstance(build, Recipe):
        try:
            return build(render_mode="rgb_array")
        except TypeError as error:
            if "render_mode" not in str(error):
                raise
    return build()


class _Film(gym.Wrapper):
    """Draws before the first step and after each, since the runner resets at an episode's end."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.frames: list[bytes] = []

    def step(self, action: Tree) -> tuple:
        if not self.frames:
            self.frames.append(_png(self.render()))
        outcome = self.env.step(action)
        self.frames.append(_png(self.render()))
        return outcome


def _png(frame: object) -> bytes:
    if not isinstance(frame, np.ndarray) or frame.ndim != 3:
        raise ValueError(
            f"render() returned {type(frame).__name__}. It must return an array [height, width, 3]."
        )
    image = Image.fromarray(frame.astype(np.uint8))
    image.thumbnail(LARGEST_FRAME, Image.Resampling.BILINEAR)
    file = io.BytesIO()
    image.save(file, "png", compress_level=1)
    return file.getvalue()
