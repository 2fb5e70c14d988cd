"""One file per algorithm. No agent imports another."""

from rlbook.agents.a2c import A2C
from rlbook.agents.acer import ACER
from rlbook.agents.base.agent import Agent
from rlbook.agents.bc import BC
from rlbook.agents.ddpg import DDPG
from rlbook.agents.discrete_sac import DiscreteSAC
from rlbook.agents.dqn import DQN
from rlbook.agents.iql import IQL
from rlbook.agents.mpc import MPC
from rlbook.agents.ppo import PPO
from rlbook.agents.qrdqn import QRDQN
from rlbook.agents.random import RandomAgent
from rlbook.agents.reinforce import REINFORCE
from rlbook.agents.sac import SAC
from rlbook.agents.td3 import TD3
from rlbook.agents.trpo import TRPO

__all__ = [
    "A2C",
    "ACER",
    "AGENTS",
    "BC",
    "DDPG",
    "DQN",
    "IQL",
    "MPC",
    "PPO",
    "QRDQN",
    "REINFORCE",
    "SAC",
    "TD3",
    "TRPO",
    "DiscreteSAC",
    "RandomAgent",
]

AGENTS: dict[str, type[Agent]] = {
    agent.__name__: agent
    for agent in (
        RandomAgent,
        REINFORCE,
        A2C,
        PPO,
        TRPO,
        DQN,
        QRDQN,
        DDPG,
        TD3,
        SAC,
        DiscreteSAC,
        ACER,
        BC,
        IQL,
        MPC,
    )
}
