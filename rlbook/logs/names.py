"""What other libraries call our metrics."""

import re
from pathlib import Path

from rlbook._utils.tables import key
from rlbook.history import Series
from rlbook.logs.points import Found

# Those of Stable-Baselines3, baselines, CleanRL, RLlib and Spinning Up, in lower case.
OTHER_NAMES = {
    "episode_return": (
        "rollout/ep_rew_mean",
        "eprewmean",
        "mean_100_episode_reward",
        "rollout/return",
        "charts/episodic_return",
        "env_runners/episode_return_mean",
        "episode_reward_mean",
        "averageepret",
    ),
    "episode_length": (
        "rollout/ep_len_mean",
        "eplenmean",
        "rollout/episode_steps",
        "charts/episodic_length",
        "env_runners/episode_len_mean",
        "episode_len_mean",
        "eplen",
    ),
    "evaluation_return": (
        "eval/mean_reward",
        "evaluation/env_runners/episode_return_mean",
        "evaluation/episode_reward_mean",
        "averagetestepret",
    ),
    "evaluation_length": (
        "eval/mean_ep_length",
        "evaluation/env_runners/episode_len_mean",
        "evaluation/episode_len_mean",
        "testeplen",
    ),
    "kl": ("train/approx_kl", "loss/approxkl", "losses/approx_kl"),
    "clip_fraction": ("train/clip_fraction", "loss/clipfrac", "losses/clipfrac", "clipfrac"),
    "explained_variance": (
        "train/explained_variance",
        "misc/explained_variance",
        "losses/explained_variance",
    ),
    "entropy": ("loss/policy_entropy", "losses/entropy"),
}


def with_our_names(found: Found) -> Found:
    """The same series, and those that we know a second time under our names."""
    renamed = dict(found)
    for ours, theirs in OTHER_NAMES.items():
        for name, series in found.items():
            if key(name) in (ours, *theirs):
                renamed.setdefault(ours, series)
    if "train/entropy_loss" in found:  # Stable-Baselines3 logs the entropy's negative
        loss = found["train/entropy_loss"]
        renamed.setdefault("entropy", Series(loss.steps, -loss.values))
    return renamed


def exported_name(path: Path) -> str:
    """The metric in a file that TensorBoard calls run-RUN-tag-TAG.csv, with _ for a tag's /."""
    for ours, theirs in OTHER_NAMES.items():
        last_parts = [name.split("/")[-1] for name in theirs]
        tags = "|".join([ours, *theirs, *last_parts]).replace("/", "_")
        if re.search(f"(^|-)({tags})$", path.stem, re.IGNORECASE):
            return ours
    tag = re.search("tag-(.+)", path.stem)
    return tag[1] if tag else "value"
