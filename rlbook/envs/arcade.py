"""Atari games, which are an optional extra, under the protocols that papers use."""

import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

from rlbook._utils.checks import import_extra, suggest
from rlbook.envs.factory import Recipe
from rlbook.envs.structured import ELAPSED_KEY, RAW_REWARD_KEY, StepResult
from rlbook.rules import Flag
from rlbook.trees import Tree

STACKED_FRAMES = 4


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

    Args:
        name: The game's id, such as "ALE/Pong-v5".
        protocol: "mnih2015" starts each game after idle frames. "machado2018" has sticky actions
            instead. "gymnasium" has both, and is that of neither paper.
        clip_reward: The agent learns from rewards within ±1. None leaves it to the protocol.
        life_loss: No value is carried back across a lost life. None leaves it to the protocol.
        options: Keywords for the emulator.
    """
    if protocol not in PROTOCOLS:
        raise ValueError(f"There is no Atari protocol {protocol!r}. {suggest(protocol, PROTOCOLS)}")
    rules = PROTOCOLS[protocol]
    clip_reward = rules.clip_reward if clip_reward is None else Flag("clip_reward", clip_reward)
    life_loss = rules.life_loss if life_loss is None else Flag("life_loss", life_loss)

    ale = import_extra("ale_py", "atari")
    import_extra("cv2", "atari")  # the preprocessing resizes frames with it
    ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)  # or each copy prints a banner
    # The preprocessing skips frames itself, since it must see the last two.
    game = Recipe(name, {"frameskip": 1} | rules.emulator | options)()
    frames = AtariPreprocessing(game, noop_max=rules.idle_frames, frame_skip=rules.frame_skip)
    return LearningAids(FrameStackObservation(frames, STACKED_FRAMES), clip_reward, life_loss)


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
