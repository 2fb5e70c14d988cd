"""REINFORCE (Williams 1992), with reward-to-go and a learned baseline. Chapter 03 builds it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from rlbook import estimators, losses
from rlbook.agent import Agent, Metrics, reading
from rlbook.batch import Batch
from rlbook.envs import Env
from rlbook.nets import ActorCritic, Adam
from rlbook.normalizers import RewardScaler
from rlbook.options import Options, hook
from rlbook.schedules import Scheduled


@dataclass(kw_only=True, frozen=True)
class REINFORCEOptions(Options):
    horizon: int = 64  # at least: each copy then finishes its episode
    hidden: tuple[int, ...] = (64, 64)
    lr: Scheduled = 3e-3
    gamma: float = 0.99
    baseline: bool = True
    entropy_weight: Scheduled = 0.0
    max_grad_norm: float = math.inf
    normalize_obs: bool = True
    scale_reward: bool = True
    returns: Callable[..., Tensor] = hook(estimators.reward_to_go)
    score_loss: Callable[..., Tensor] = hook(losses.score_loss)


class REINFORCE(Agent):
    """One gradient step on each batch of whole episodes.

    It never bootstraps, so it maximises the return up to the time limit. Its critic is only a baseline.
    """

    options_type = REINFORCEOptions
    options: REINFORCEOptions
    whole_episodes = True

    def __init__(self, env: Env, **options: Any) -> None:
        super().__init__(env, **options)
        o = self.options
        with self.seeded():
            self.model = ActorCritic(self.spaces, o.hidden)
            self.scaler = RewardScaler(o.gamma, active=o.scale_reward)
        self.optimizer = Adam(self.model.parameters(), max_grad_norm=o.max_grad_norm)

    def act(self, obs: Any, memory: Tensor | None = None, *, explore: bool = True) -> tuple[Tensor, None]:
        policy = self.model.policy(self.encode(obs))
        return policy.sample(self.rng) if explore else policy.mode(), None

    @reading
    def value(self, obs: Any) -> Tensor:
        """The critic's estimate, in the env's own reward units."""
        return self.model.value(self.encode(obs)).detach() * self.scaler.scale

    def update(self, batch: Batch) -> Metrics:
        o = self.options
        returns = o.returns(self.scaler(batch.reward, batch.first), batch.discount(o.gamma), batch.last)
        policy, value = self.model(self.encode(batch.obs))
        advantage = returns - value.detach() if o.baseline else returns

        policy_loss = o.score_loss(policy.log_prob(batch.action), advantage).mean()
        value_loss = 0.5 * (value - returns).square().mean()
        entropy = policy.entropy().mean()
        loss = policy_loss + value_loss - self.now(o.entropy_weight) * entropy
        grad_norm = self.optimizer.minimize(loss, self.now(o.lr))

        return {
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "grad_norm": grad_norm,
            "explained_variance": estimators.explained_variance(value.detach(), returns),
        }
