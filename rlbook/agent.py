"""The base of every agent. It holds no algorithm."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from typing import Any, ClassVar, Literal, Self, TypeVar, cast

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete
from torch import Tensor, nn

from rlbook import seeding
from rlbook.batch import Batch
from rlbook.envs import Env, Spaces
from rlbook.envs.checked import can_hold
from rlbook.history import History
from rlbook.nets import Adam
from rlbook.normalizers import RunningMoments
from rlbook.options import RULES, Options
from rlbook.replay import Store
from rlbook.schedules import Scheduled, value_at
from rlbook.state import attributes
from rlbook.trees import Path, leaf_at, spell, tree_map, unflatten
from rlbook.validation import suggest

Metrics = Mapping[str, Tensor | float]
Method = TypeVar("Method", bound=Callable[..., Any])


def reading(method: Method) -> Method:
    """Marks a method that only reads the networks: it draws no dropout, and moves no batch norm's statistics."""

    @functools.wraps(method)
    def read(self: nn.Module, *arguments: Any, **keywords: Any) -> Any:
        with seeding.evaluating(self):
            return method(self, *arguments, **keywords)

    return cast(Method, read)


class Agent(nn.Module):
    """Write `act` and `update`, and `rl.train`, `rl.evaluate`, `rl.play` and `rl.save` do the rest.

    Build networks inside `with self.seeded():`, feed them `self.encode(obs)`, and draw random numbers from
    `self.rng`. An agent may also define `value(obs)`, for plots and probes to read its critic.

    Whatever it keeps in attributes is saved with it, and rolled back after a failed update. Name in `unsaved` those
    that should be neither, such as a file or an env.
    """

    options_type: ClassVar[type[Options]] = Options
    whole_episodes: ClassVar[bool] = False  # True: `update` gets complete episodes, end to end in one column
    off_policy: ClassVar[bool] = False  # True: `update` may get rows from before the last update
    parallel: ClassVar[bool] = False  # True: it can train on several processes, under torch.distributed
    actions: ClassVar[Literal["any", "discrete", "bounded"]] = "any"  # the action spaces that it can handle
    unsaved: ClassVar[tuple[str, ...]] = ()
    # These are stored by other means, or belong to episodes under way.
    _UNSAVED = ("options", "spaces", "device", "history", "_memory", "_unscaled", "_task", "_as_built", "_arguments")

    def __init__(self, env: Env | Spaces, **options: Any) -> None:
        super().__init__()
        self.options = self.options_type.parse(type(self).__name__, options)
        self.spaces, self.device = Spaces.of(env), torch.empty(0, device=self.options.device).device  # with its index
        self._require_actions()
        self.rng = torch.Generator().manual_seed(seeding.derive(self.options.seed, "agent"))
        self.obs_moments: RunningMoments | None = None
        if self.options.normalize_obs and (plain := self.spaces.n_plain):
            self.obs_moments = RunningMoments(plain, unit=self.spaces.units()[:plain]).to(self.device)
        self.steps, self.history = 0, History()
        self._memory: Tensor | None = None
        self._task: str | None = None  # a digest of the env that it last trained on, where one can be had
        self._note_construction(options)

    def _note_construction(self, arguments: dict[str, Any]) -> None:
        """What the constructor was given and what it set. By these, `rl.load` tells a setting from what was learned."""
        given = {name: x for name, x in arguments.items() if name not in ("seed", "device")}
        self._arguments = {
            name: attributes.argument_of(x) for name, x in given.items() if not isinstance(x, Env | Spaces)
        }
        self._as_built = attributes.outlines(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Adam) and isinstance(old := vars(self).get(name), Adam) and value.lr != old.lr:
            value.lr = value.lr  # a new rate through a new optimiser must not be ignored either
        if type(self).__module__.startswith("rlbook.agents.") and _is_option(self, name):
            raise AttributeError(f"{type(self).__name__} would ignore agent.{name}. {_how_to_set(self, name, value)}")
        super().__setattr__(name, value)

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls):
            cls.__init__ = _noted(cls.__init__)  # type: ignore[method-assign]
        # Show the real options in help() and in Jupyter's tooltips, in place of **options.
        signature = None
        if "options_type" in vars(cls):
            env = inspect.Parameter("env", inspect.Parameter.POSITIONAL_OR_KEYWORD)
            known = inspect.signature(cls.options_type).parameters.values()
            signature = inspect.Signature([env, *(option.replace(annotation=option.empty) for option in known)])
        cls.__signature__ = signature  # type: ignore[attr-defined]

    def _require_actions(self) -> None:
        spaces = self.spaces
        if self.actions == "any":
            return
        if spaces.masks:
            raise ValueError(f"{type(self).__name__} cannot keep to this env's action_mask. Use rl.PPO or rl.A2C.")
        if spaces.discrete if self.actions == "discrete" else spaces.bounded:
            return
        needed = "Discrete actions" if self.actions == "discrete" else "Box actions with finite bounds"
        able = "rl.DQN, rl.DiscreteSAC or rl.PPO" if spaces.discrete else "rl.SAC, rl.TD3 or rl.PPO"
        mend = able if spaces.discrete or spaces.bounded else "rl.PPO or rl.TRPO"
        mend += ", or give the space finite bounds" if isinstance(spaces.action, Box) and not spaces.bounded else ""
        raise ValueError(f"{type(self).__name__} needs {needed}, but this env has {spaces.action}. Use {mend}.")

    def act(self, obs: Any, memory: Tensor | None, *, explore: bool) -> tuple:
        """`(action, memory)` for observations [B, ...]: sampled if `explore`, otherwise greedy."""
        raise NotImplementedError(f"{type(self).__name__} needs a method act(self, obs, memory, *, explore).")

    def update(self, batch: Batch) -> Metrics:
        """Learn from a batch, and return the numbers to record."""
        raise NotImplementedError(f"{type(self).__name__} needs a method update(self, batch).")

    def encode(self, obs: Any) -> Tensor:
        """Observations [..., *shape] as a network's input [..., n_features].

        With `normalize_obs` they are normalised, apart from images and masks.
        """
        spaces, moments = self.spaces, self.obs_moments
        if not isinstance(obs, Tensor) or obs.device != self.device:
            obs = unflatten({path: torch.as_tensor(leaf_at(obs, path), device=self.device) for path in spaces.parts})
        features, plain = spaces.features(obs), spaces.n_plain
        if moments is None:
            return features.float()
        if plain == spaces.n_features:
            return moments(features)
        return torch.cat([moments(features[..., :plain]), features[..., plain:].float()], -1)

    def take_in(self, batch: Batch) -> Metrics:
        """`update`, and only then move the normaliser: the update must see the inputs that `act` saw."""
        if self.device.type != "cpu":
            batch = batch.map(lambda tensor: tensor.to(self.device))
        metrics = self.update(batch)
        if self.obs_moments is not None:
            self.obs_moments.update(self.spaces.plain_features(batch.obs))
        return metrics

    def now(self, option: Scheduled) -> float:
        """The present value of a constant or a schedule."""
        return value_at(option, self.steps)

    def set_options(self, **options: Scheduled) -> None:
        """Change options that can follow a schedule, such as `lr`, from the next update on. A watcher may call this."""
        for name in options:
            if name not in _scheduled_options(self):
                raise TypeError(f"set_options cannot change {name!r}. {suggest(name, _scheduled_options(self))}")
        checked = {name: RULES[name](name, value) for name, value in options.items()}
        self.options = replace(self.options, **checked)

    def steady_layers(self) -> list[nn.Module]:
        """The layers that are in evaluation mode while the agent collects. The copies' one step is no batch to norm."""
        return [module for module in self.modules() if getattr(module, "track_running_stats", False)]

    def random_action(self, count: int) -> Any:
        """Uniform actions for `count` copies, heedless of masks. An unbounded dimension is drawn from [−1, 1]."""
        return self.spaces.random_action(count, self.rng)

    def warmup_left(self) -> int:
        """How many more transitions the agent's replay must take in before it learns."""
        added = [store.added for store in vars(self).values() if isinstance(store, Store)]
        return max(getattr(self.options, "warmup", 0) - min(added), 0) if added else 0

    def predict(self, obs: Any, *, explore: bool = False) -> Any:
        """One observation in, one action for `env.step` out: greedy, or sampled if `explore`."""
        given = unflatten({path: _one(obs, path, part.space) for path, part in self.spaces.parts.items()})
        with self.frozen(), torch.no_grad():
            action, self._memory, *_ = self.act(given, self._memory, explore=explore)
        chosen = self.spaces.to_env(tree_map(lambda x: torch.as_tensor(x).numpy(force=True), action))
        first = {path: leaf_at(chosen, path)[0, ...] for path in self.spaces.actions}
        parts = self.spaces.actions
        return unflatten({path: int(x) if isinstance(parts[path].space, Discrete) else x for path, x in first.items()})

    def reset(self) -> None:
        """Forget what `predict` has seen. Call it when an episode starts."""
        self._memory = None

    @contextmanager
    def seeded(self) -> Iterator[None]:
        """Layers built in this block get their first weights from the agent's seed. torch's own state is kept."""
        with torch.random.fork_rng(devices=[]), seeding.torch_threads(1):
            torch.default_generator.manual_seed(int(torch.randint(2**31, (), generator=self.rng)))
            yield
        self.to(self.device)
        for adam in self.adams().values():  # one that was built in the block made its moments on the CPU
            adam._move(self.device)

    @contextmanager
    def frozen(self, seed: int | None = None) -> Iterator[None]:
        """Act with dropout and the like switched off. Given a seed, sample from it and leave `rng` as it was."""
        with ExitStack() as stack:
            stack.enter_context(seeding.evaluating(self))
            if seed is not None:
                stack.callback(self.rng.set_state, self.rng.get_state())
                self.rng.manual_seed(seed)
                stack.enter_context(seeding.torch_seeded(seeding.derive(seed, "layers"), self.device))
            yield

    def tensors(self) -> dict[str, Tensor]:
        """The live tensors that an update changes: those of `state_dict`, and of each `rl.nets.Adam`."""
        tensors = {name: x for name, x in self.state_dict().items() if isinstance(x, Tensor)}
        for name, adam in self.adams().items():
            tensors |= {f"{name}.{key}": tensor for key, tensor in adam.tensors().items()}
        return tensors

    def conventions(self) -> dict[str, Any]:
        """What the weights take for granted and their shapes do not show, as JSON data. `rl.load` compares it."""
        parts = self.spaces.parts.items()
        return {
            "features": [f"obs{spell(path)} / {part.scale:g} ({part.kind})" for path, part in parts],
            "actions": [f"action{spell(path)}" for path in self.spaces.actions],
            "scale_reward": getattr(self.options, "scale_reward", None),
        }

    def adams(self) -> dict[str, Adam]:
        """Each `rl.nets.Adam` that is a public attribute of the agent, or of a module in it."""
        return {prefix[:-1]: x for prefix, x in attributes.holders(self).items() if isinstance(x, Adam)}

    def train(self, mode: bool = True) -> Self:
        """torch's switch for dropout and the like. To train the agent, use `rl.train`."""
        if not isinstance(mode, bool):
            raise ValueError("To train an agent, call rl.train(agent, env, steps).")
        return super().train(mode)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # `to`, `cuda` and `cpu` come here. They would move the weights, and leave the rest of the agent behind.
        if (wanted := fn(torch.empty(0, device=self.device)).device) != self.device:
            raise ValueError(
                f"This agent was built for {self.device}, and stays there. Build it with device='{wanted}', "
                f"or save it and call rl.load(path, device='{wanted}')."
            )
        return super()._apply(fn, recurse)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} after {self.steps:,} steps, for {self.spaces}>"


def _noted(constructor: Callable[..., None]) -> Any:
    """A subclass's constructor, after which the agent notes how it was built. The outermost call has the last word."""

    @functools.wraps(constructor)
    def construct(self: Agent, *arguments: Any, **keywords: Any) -> None:
        constructor(self, *arguments, **keywords)
        if "options" not in vars(self):
            raise ValueError(f"{type(self).__name__}.__init__ must start with super().__init__(env).")
        names = list(inspect.signature(constructor).parameters)[1:]
        self._note_construction(dict(zip(names, arguments, strict=False)) | keywords)

    return construct


def _is_option(agent: Agent, name: str) -> bool:
    """A few options share their name with the attribute that is built from them."""
    return name in agent.options_type.__dataclass_fields__ and name not in ("device", "model", "rewards")


def _scheduled_options(agent: Agent) -> list[str]:
    return [option.name for option in fields(agent.options) if option.type == Scheduled]


def _how_to_set(agent: Agent, name: str, value: Any) -> str:
    if name in _scheduled_options(agent):
        return f"Call agent.set_options({name}={value!r})."
    return f"Give it when you build the agent, or save it and call rl.load(path, {name}={value!r})."


def _one(obs: Any, path: Path, space: Any) -> Tensor:
    """One part of the observation that `predict` was given, checked, as [1, ...]."""
    try:
        given = np.asarray(leaf_at(obs, path))
    except (IndexError, KeyError, TypeError, ValueError):
        lacks = f" It needs obs{spell(path)}." if path else ""
        raise ValueError(
            f"predict takes one observation, not {obs!r}.{lacks} Unpack `obs, info = env.reset()`."
        ) from None
    if given.shape != space.shape or given.dtype.kind not in "biuf":
        raise ValueError(f"predict takes one observation from {space}, but got shape {given.shape}: {obs!r}.")
    if not np.isfinite(given).all():
        raise FloatingPointError(f"predict got an observation that is not finite: {obs!r}. Check the env.")
    if not can_hold(space, given):
        raise ValueError(f"predict takes an observation from {space}, and {obs!r} is not one.")
    return torch.tensor(given.astype(space.dtype))[None]
