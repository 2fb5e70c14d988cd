"""Atari games, which are an optional extra, under the protocols that papers use."""

import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from rlbook._utils.checks import import_extra, suggest
from rlbook.envs.factory import Recipe
from rlbook.envs.structured import ELAPSED_KEY, RAW_REWARD_KEY, StepResult
from rlbook.rules import Flag
from rlbook.trees import Tree

STACKED_FRAMES = 4
FRAMES_A_SECOND = 60  # of the console


class Protocol(NamedTuple):
    """How a game is played. Scores under two protocols cannot be compared."""

    emulator: dict[str, Any]  # keywords for it, over those that the game's id stands for
    idle_frames: int  # the most that a game starts with
    frame_skip: int
    clip_reward: bool
    life_loss: bool


PROTOCOLS = {
    # Sticky actions as the id has them, and idle frames too. It is gymnasium's own default.
    "gymnasium": Protocol({}, idle_frames=30, frame_skip=4, clip_reward=False, life_loss=False),
    "mnih2015": Protocol(
        {
            "repeat_action_probability": 0.0,
            "full_action_space": False,
            "max_num_frames_per_episode": 108_000,
        },
        idle_frames=30,
        frame_skip=4,
        clip_reward=True,
        life_loss=True,
    ),
    "machado2018": Protocol(
        {
            "repeat_action_probability": 0.25,
            "full_action_space": True,
            "max_num_frames_per_episode": 18_000,
        },
        idle_frames=0,
        frame_skip=5,
        clip_reward=True,
        life_loss=False,
    ),
}


def atari(
    name: str,
    *,
    protocol: str = "gymnasium",
    clip_reward: bool | None = None,
    life_loss: bool | None = None,
    **options: Any,
) -> gym.Env:
    """An Atari game as [4, 84, 84] uint8 stacks of grey frames.

    An episode is always a whole game, and its reported return is always the game's own score.
    With `rl.make(rl.envs.atari, n, backend="batched", ...)`, ale-py steps the copies on all cores.

    Args:
        name: The game's id, such as "ALE/Pong-v5".
        protocol: "mnih2015" starts each game after idle frames. "machado2018" has sticky actions
            instead. "gymnasium" has both, and is that of neither paper.
        clip_reward: The agent learns from rewards within ±1. None leaves it to the protocol.
        life_loss: No value is carried back across a lost life. None leaves it to the protocol.
        options: Keywords for the emulator.
    """
    rules = _rules(protocol, clip_reward, life_loss)
    _import_emulator()
    import_extra("cv2", "atari")  # the preprocessing resizes frames with it
    # The preprocessing skips frames itself, since it must see the last two.
    game = Recipe(name, {"frameskip": 1} | rules.emulator | options)()
    frames = AtariPreprocessing(game, noop_max=rules.idle_frames, frame_skip=rules.frame_skip)
    stacks = FrameStackObservation(frames, STACKED_FRAMES)
    stacks.metadata = stacks.metadata | {"render_fps": FRAMES_A_SECOND / rules.frame_skip}
    return LearningAids(stacks, rules.clip_reward, rules.life_loss)


def _batched_atari(
    n: int,
    *,
    name: str,
    protocol: str = "gymnasium",
    clip_reward: bool | None = None,
    life_loss: bool | None = None,
    **options: Any,
) -> VectorEnv:
    rules = _rules(protocol, clip_reward, life_loss)
    _import_emulator()
    if "max_episode_steps" in options:
        raise ValueError(
            "The batched emulator counts frames, and not steps. Give max_num_frames_per_episode."
        )
    games = gym.make_vec(
        name,
        n,
        vectorization_mode="vector_entry_point",
        autoreset_mode=AutoresetMode.SAME_STEP,
        stack_num=STACKED_FRAMES,
        frameskip=rules.frame_skip,
        noop_max=rules.idle_frames,
        use_fire_reset=False,
        reward_clipping=False,  # its own clipping would lose the score
        **rules.emulator | options,
    )
    single = {"name": name, "protocol": protocol} | options
    single |= {"clip_reward": clip_reward, "life_loss": life_loss}
    single.pop("num_threads", None)
    return BatchedLearningAids(games, rules, Recipe(atari, single))


atari.batched = _batched_atari  # type: ignore[attr-defined]


def _rules(protocol: str, clip_reward: bool | None, life_loss: bool | None) -> Protocol:
    if protocol not in PROTOCOLS:
        raise ValueError(f"There is no Atari protocol {protocol!r}. {suggest(protocol, PROTOCOLS)}")
    rules = PROTOCOLS[protocol]
    if clip_reward is not None:
        rules = rules._replace(clip_reward=Flag("clip_reward", clip_reward))
    if life_loss is not None:
        rules = rules._replace(life_loss=Flag("life_loss", life_loss))
    return rules


def _import_emulator() -> None:
    ale = import_extra("ale_py", "atari")
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # or each copy prints a banner


class LearningAids(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Changes what an agent learns from, and leaves the game and its score as they are."""

    def __init__(self, env: gym.Env, clip_reward: bool, life_loss: bool) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, clip_reward=clip_reward, life_loss=life_loss)
        super().__init__(env)
        self.clip_reward = clip_reward
        self.life_loss = life_loss
        self._lives = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tree, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._lives = info["lives"]
        return obs, info

    def step(self, action: Tree) -> StepResult:
        obs, raw_reward, terminated, truncated, info = self.env.step(action)
        reward = float(raw_reward)
        info[RAW_REWARD_KEY] = reward  # also for any clipping that a user puts around this
        if self.clip_reward:
            reward = float(np.clip(reward, -1, 1))
        if self.life_loss:
            # γ to the power of infinity is 0. So targets stop here, although the game goes on.
            info[ELAPSED_KEY] = math.inf if info["lives"] < self._lives else 1.0
        self._lives = info["lives"]
        return obs, reward, terminated, truncated, info


class BatchedLearningAids(VectorWrapper):
    """`LearningAids` for ale-py's vector env."""

    def __init__(self, env: VectorEnv, rules: Protocol, single: Recipe) -> None:
        super().__init__(env)
        self.rules = rules
        self.env_fns = [single] * env.num_envs  # for `rl.play`, which shows one game
        self._lives = np.zeros(env.num_envs, int)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tree, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._lives = info["lives"]
        return obs, info

    def step(self, actions: Tree) -> tuple:
        obs, raw_reward, terminated, truncated, info = self.env.step(actions)
        reward = raw_reward.astype(float)
        everyone = np.ones(self.num_envs, bool)  # gymnasium's mask of the copies that give a key
        info |= {RAW_REWARD_KEY: reward, f"_{RAW_REWARD_KEY}": everyone}
        if self.rules.clip_reward:
            reward = reward.clip(-1, 1)
        if self.rules.life_loss:
            elapsed = np.where(info["lives"] < self._lives, math.inf, 1.0)
            info |= {ELAPSED_KEY: elapsed, f"_{ELAPSED_KEY}": everyone}
        self._lives = info["lives"]
        return obs, reward, terminated, truncated, info
