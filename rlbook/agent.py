"""The base of every agent. It holds no algorithm."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Literal, Self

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
from rlbook.options import Options
from rlbook.replay import Store
from rlbook.schedules import Scheduled, value_at
from rlbook.trees import Path, leaf_at, spell, tree_map, unflatten

Metrics = Mapping[str, Tensor | float]


class Agent(nn.Module):
    """Write `act` and `update`, and `rl.train`, `rl.evaluate`, `rl.play` and `rl.save` do the rest.

    Build networks inside `with self.seeded():`, feed them `self.encode(obs)`, and draw random numbers from
    `self.rng`. An agent may also define `value(obs)`, for plots and probes to read its critic.
    """

    options_type: ClassVar[type[Options]] = Options
    whole_episodes: ClassVar[bool] = False  # True: `update` gets complete episodes, end to end in one column
    off_policy: ClassVar[bool] = False  # True: `update` may get rows from before the last update
    parallel: ClassVar[bool] = False  # True: it can train on several processes, under torch.distributed
    actions: ClassVar[Literal["any", "discrete", "bounded"]] = "any"  # the action spaces that it can handle

    def __init__(self, env: Env | Spaces, **options: Any) -> None:
        super().__init__()
        self.options = self.options_type.parse(type(self).__name__, options)
        self.spaces, self.device = Spaces.of(env), torch.empty(0, device=self.options.device).device  # with its index
        self._require_actions()
        self.rng = torch.Generator().manual_seed(seeding.derive(self.options.seed, "agent"))
        normalized = self.options.normalize_obs and self.spaces.n_plain
        self.obs_moments = RunningMoments(self.spaces.n_plain).to(self.device) if normalized else None
        self.steps, self.history = 0, History()
        self._memory: Tensor | None = None

    def __init_subclass__(cls) -> None:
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
            return moments.forward(features)
        return torch.cat([moments.forward(features[..., :plain]), features[..., plain:].float()], -1)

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

    def random_action(self, count: int) -> Any:
        """Uniform actions for `count` copies, heedless of masks. An unbounded dimension is drawn from [−1, 1]."""
        return self.spaces.random_action(count, self.rng)

    def warmup_left(self) -> int:
        """How many more transitions the agent's replay must take in before it learns."""
        added = [store.added for store in self.attributes(Store).values()]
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
        state = self.rng.get_state()
        if seed is not None:
            self.rng.manual_seed(seed)
        try:
            with seeding.evaluating(self):
                yield
        finally:
            if seed is not None:
                self.rng.set_state(state)

    def tensors(self) -> dict[str, Tensor]:
        """The live tensors that an update changes: those of `state_dict`, and of each `rl.nets.Adam`."""
        tensors = dict(self.state_dict())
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
        found = ((place, name, x) for place, module in self.named_modules() for name, x in vars(module).items())
        return {f"{place}.{name}".lstrip("."): x for place, name, x in found if isinstance(x, Adam) and name[0] != "_"}

    def attributes(self, kind: Any) -> dict[str, Any]:
        """The public attributes of this type, other than modules, parameters and buffers."""
        return {name: x for name, x in vars(self).items() if isinstance(x, kind) and not name.startswith("_")}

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
