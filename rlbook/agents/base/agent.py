"""The base of every agent. It holds no algorithm."""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, Self

import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn

from rlbook._utils import seeding
from rlbook._utils.checks import suggest
from rlbook.agents.base import defaults, refusals
from rlbook.agents.base.options import Options
from rlbook.batch import Batch
from rlbook.envs import Env, Spaces
from rlbook.history import History, Metrics
from rlbook.nets import Adam
from rlbook.nets.modes import eval_mode
from rlbook.normalizers import RunningMoments
from rlbook.runner import Runner
from rlbook.schedules import Scheduled, value_at
from rlbook.state import construction
from rlbook.state.tensors import adams_of
from rlbook.trees import Tree, leaf_at, tree_map, unflatten

# Tab completion leaves out torch's machinery, and what only describes a class.
_UNLISTED = {*dir(nn.Module()), "actions", "off_policy", "options_type", "parallel", "unsaved"}
_UNLISTED |= {"whole_episodes"}
_UNLISTED -= {"parameters", "named_parameters", "state_dict"}


class Agent(nn.Module):
    """Write `act` and `update`, and `rl.train`, `rl.evaluate`, `rl.play` and `rl.save` do the rest.

    Build networks inside `with self.seeded():`, feed them `self.encode(obs)`, and draw random
    numbers from `self.rng`. An agent may also define `value(obs)`, for plots and probes to read.

    Whatever it keeps in attributes is saved with it, and rolled back after a failed update.
    """

    options_type: ClassVar[type[Options]] = Options
    """The dataclass of its options, which the constructor's keywords fill."""
    actions: ClassVar[refusals.Actions] = "any"
    """Which actions it can take: "any", "discrete", "bounded" or "discrete or bounded"."""
    whole_episodes: ClassVar[bool] = False
    """If True, `update` gets complete episodes, end to end in one column."""
    off_policy: ClassVar[bool] = False
    """If True, `update` may get rows that were collected before the last update."""
    parallel: ClassVar[bool] = False
    """If True, it can train on several processes, under torch.distributed."""
    unsaved: ClassVar[tuple[str, ...]] = ()
    """The attributes that are neither saved nor rolled back, such as a file or an env."""

    # These are stored by other means, or belong to episodes under way.
    _UNSAVED = (
        *("options", "spaces", "device", "history"),
        *("_memory", "_uncounted", "_task", "_as_built", "_arguments"),
        *("_call", "_edition", "_by_edition", "_hindsight"),
    )
    _as_built: dict[str, Any]  # these are set by `construction`
    _arguments: dict[str, str]
    _call: construction.Call | None = None

    def __init__(self, env: Env | Spaces, **options: Any) -> None:
        super().__init__()
        name = type(self).__name__
        self.spaces = Spaces.of(env)
        setting = defaults.Setting(self.spaces, getattr(env, "num_envs", 1), given=options)
        self.options = self.options_type.parse(name, setting)
        self._edition = defaults.present_edition()
        self._by_edition = defaults.differences(self.options_type, setting)
        refusals.require_actions(name, self.actions, self.spaces)
        self.device = torch.empty(0, device=self.options.device).device  # "cuda" gains its index
        self.rng = torch.Generator().manual_seed(seeding.derive(self.options.seed, "agent"))

        self.obs_moments: RunningMoments | None = None
        size = self.spaces.n_plain  # the features that are neither images nor masks
        if self.options.normalize_obs and size:
            self.obs_moments = RunningMoments(size, unit=self.spaces.units()[:size]).to(self.device)

        self.steps = 0
        self.history = History()
        self._memory: Tensor | None = None  # what `predict` remembers
        self._task: str | None = None  # a digest of the env that it last trained on
        construction.note(self, options)

    # The two methods that an agent writes

    def act(self, obs: Tree, memory: Tensor | None, *, explore: bool) -> tuple:
        """`(action, memory)` for observations [B, ...]: sampled if `explore`, otherwise greedy."""
        raise NotImplementedError(
            f"{type(self).__name__} needs a method act(self, obs, memory, *, explore)."
        )

    def update(self, batch: Batch) -> Metrics:
        """Learn from a rollout, and return the numbers to record."""
        raise NotImplementedError(f"{type(self).__name__} needs a method update(self, batch).")

    # What it writes them with

    def encode(self, obs: Tree) -> Tensor:
        """Observations [..., *shape] as a network's input [..., n_features].

        With `normalize_obs` they are normalised, apart from images and masks.
        """
        spaces = self.spaces
        if not isinstance(obs, Tensor) or obs.device != self.device:
            obs = self._as_tensors(obs)
        features = spaces.features(obs)

        normalize = self.obs_moments
        if normalize is None:
            return features.float()
        if spaces.n_plain == spaces.n_features:
            return normalize(features)
        plain = features[..., : spaces.n_plain]
        images_and_masks = features[..., spaces.n_plain :]
        return torch.cat([normalize(plain), images_and_masks.float()], -1)

    def now(self, option: Scheduled) -> float:
        """The present value of a constant or a schedule."""
        return value_at(option, self.steps)

    def random_action(self, count: int) -> Tree:
        """Uniform actions for `count` copies, heedless of masks. With no bounds, from [−1, 1]."""
        return self.spaces.random_action(count, self.rng)

    @contextmanager
    def seeded(self) -> Iterator[None]:
        """Layers built in this block get their first weights from the agent's seed, and its device.

        torch's own random state is kept.
        """
        seed = int(torch.randint(2**31, (), generator=self.rng))
        with seeding.torch_seeded(seed, torch.device("cpu")), seeding.torch_threads(1):
            yield
        self.to(self.device)
        for adam in adams_of(self).values():  # one built in the block made its moments on the CPU
            adam.move_to(self.device)

    # What others call

    def train_on(self, batch: Batch) -> Metrics:
        """`update`, and then add the rollout to the normalisers. `rl.train` calls this.

        The normalisers move last, because the update must see the inputs that `act` saw.
        """
        if self.device.type != "cpu":
            batch = batch.map(lambda tensor: tensor.to(self.device))
        metrics = self.update(batch)
        self._count_inputs(batch.obs)
        return metrics

    def _count_inputs(self, obs: Tree) -> None:
        if self.obs_moments is not None:
            self.obs_moments.update(self.spaces.plain_features(obs))

    def _meet(self, runner: Runner) -> None:
        """`rl.train` calls this with each new runner, whose env a loaded agent has not yet seen."""

    def warmup_left(self) -> int:
        """How many more transitions it needs before it starts to learn."""
        return 0

    def predict(self, obs: Tree, *, explore: bool = False) -> Tree:
        """One observation in, one action for `env.step` out: greedy, or sampled if `explore`."""
        parts = {
            path: torch.tensor(refusals.checked_part(obs, path, part.space))[None]
            for path, part in self.spaces.parts.items()
        }
        with self.frozen(), torch.no_grad():
            action, self._memory, *_ = self.act(unflatten(parts), self._memory, explore=explore)

        arrays = tree_map(lambda x: torch.as_tensor(x).numpy(force=True), action)
        for_env = self.spaces.to_env(arrays)
        chosen = {}
        for path, part in self.spaces.actions.items():
            only = leaf_at(for_env, path)[0, ...]
            chosen[path] = int(only) if isinstance(part.space, Discrete) else only
        return unflatten(chosen)

    def reset(self) -> None:
        """Forget what `predict` has seen. Call it when an episode starts."""
        self._memory = None

    def set_options(self, **options: Scheduled) -> None:
        """Change options that can follow a schedule, such as `lr`. A watcher may call this."""
        allowed = self.options.schedulable()
        for name in options:
            if name not in allowed:
                raise TypeError(f"set_options cannot change {name!r}. {suggest(name, allowed)}")
        self.options = self.options.replaced(**options)

    @contextmanager
    def frozen(self, seed: int | None = None) -> Iterator[None]:
        """Act with dropout and the like off. Given a seed, sample from it, and keep `rng` as is."""
        with ExitStack() as stack:
            stack.enter_context(eval_mode(self))
            if seed is not None:
                stack.callback(self.rng.set_state, self.rng.get_state())
                self.rng.manual_seed(seed)
                layer_seed = seeding.derive(seed, "layers")
                stack.enter_context(seeding.torch_seeded(layer_seed, self.device))
            yield

    def _as_tensors(self, obs: Tree) -> Tree:
        parts = {path: leaf_at(obs, path) for path in self.spaces.parts}
        return unflatten(
            {path: torch.as_tensor(x, device=self.device) for path, x in parts.items()}
        )

    # Where an agent differs from any other torch module

    def train(self, mode: bool = True) -> Self:
        """torch's switch for dropout and the like. To train the agent, use `rl.train`."""
        if not isinstance(mode, bool):
            raise ValueError("To train an agent, call rl.train(agent, env, steps).")
        return super().train(mode)

    def to(self, *arguments: Any, **keywords: Any) -> Self:
        """As in torch, but an agent stays on the device that it was built for."""
        moved = torch.empty(1, 1, 1, 1, device=self.device).to(*arguments, **keywords)
        refusals.require_same_device(self.device, moved.device)
        return super().to(*arguments, **keywords)

    def cuda(self, device: int | torch.device | None = None) -> Self:
        return self.to("cuda" if device is None else device)

    def cpu(self) -> Self:
        return self.to("cpu")

    def __setattr__(self, name: str, value: Any) -> None:
        if type(self).__module__.startswith("rlbook.agents.") and "options" in vars(self):
            refusals.refuse_option_as_attribute(type(self).__name__, self.options, name, value)
        old = vars(self).get(name)
        if isinstance(value, Adam) and isinstance(old, Adam) and value.lr != old.lr:
            value.lr = value.lr  # counts as set by hand, so that a step cannot ignore it
        super().__setattr__(name, value)

    def __init_subclass__(cls) -> None:
        if "__init__" in vars(cls):
            cls.__init__ = construction.noting(cls.__init__)  # type: ignore[method-assign]
        cls.__signature__ = _signature_of(cls)  # type: ignore[attr-defined]

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name[0] != "_" and name not in _UNLISTED]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} after {self.steps:,} steps, for {self.spaces}>"


def _signature_of(kind: type[Agent]) -> inspect.Signature | None:
    """For help() and Jupyter's tooltips: the real options, in place of `**options`."""
    constructor = inspect.signature(kind.__init__).parameters
    if "options_type" not in vars(kind) or list(constructor) != ["self", "env", "options"]:
        return None
    env = inspect.Parameter("env", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    options = inspect.signature(kind.options_type).parameters.values()
    return inspect.Signature([env, *(x.replace(annotation=x.empty) for x in options)])
