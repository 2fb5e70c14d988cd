"""Chapter 24: what a world model keeps and dreams, with and without a video, and controllers that read it."""

import numpy as np

import rlbook as rl
from rlbook._utils.seeding import derive
from rlbook.course.notebooks import from_chapter


def own(*names):
    return (from_chapter("24", name) for name in names)


lane, blinking_lane, Distracted, make_video = own("lane", "blinking_lane", "Distracted", "make_video")
datasets, overtaker, seeded, Memory, Copying = own("datasets", "overtaker", "seeded", "Memory", "Copying")
fit_vision, fit_memory, train_controller = own("fit_vision", "fit_memory", "train_controller")
road_kept, probes, dream_errors = own("road_kept", "probes", "dream_errors")


def world_model(seed, video=None, size=8):
    """The score is the share of the road that the code keeps."""
    drives, held = datasets(Distracted(lane(), make_video(), video == "shuffled") if video else lane(), seed)
    vision = fit_vision(drives, seed, size=size)
    memory, history = fit_memory(vision, drives, held, seed)
    found = {"score": road_kept(vision, held).item(), "M's loss": history["held_out_loss"].values[-1]}
    found |= probes(vision, memory, drives, held, seed)
    if video:
        return found
    for name, error in dream_errors(vision, memory, held, seed).items():
        found[name] = rl.Series(np.arange(1, 21), error.numpy())
    copying, history = fit_memory(vision, drives, held, seed, kind=Copying)
    return found | {
        "copying, loss": history["held_out_loss"].values[-1],
        "copying, memory": probes(vision, copying, drives, held, seed)["memory"],
        "overtaker, code": probes(vision, memory, *datasets(lane(), seed, steer=overtaker), seed)["code"],
    }


def controllers(seed, task):
    """Three policies on one world model. The score is the returns of the one that reads code and memory."""
    drives, held = datasets(task(), seed)
    vision = fit_vision(drives, seed)
    memory, _ = fit_memory(vision, drives, held, seed)
    found = {"speed": probes(vision, memory, drives, held, seed)["memory"]}
    for name, model, remember in (
        ("code and memory", memory, True),
        ("code", memory, False),
        ("code and untrained memory", seeded(Memory, seed, 8).requires_grad_(False), True),
    ):
        agent, env = train_controller(task, vision, model, seed, remember)
        result = rl.evaluate(agent, env, 100, seed=derive(seed, "evaluation"))
        found.setdefault("score", result.returns)
        found[name] = result.mean
        found[f"curve, {name}"] = agent.history["episode_return"].binned(np.arange(1000, 16_001, 1000))
    return found


STUDIES = {
    "24_models": {
        "agent": world_model,
        "arms": {
            "clear": {},
            "ordered video": {"video": "ordered"},
            "shuffled video": {"video": "shuffled"},
            "ordered video, code of 24": {"video": "ordered", "size": 24},
        },
        "floors": {"clear": 0.85, "ordered video": 0.6, "shuffled video": 0.6, "ordered video, code of 24": 0.7},
    },
    "24_controllers": {
        "agent": controllers,
        "arms": {"clear": {"task": lane}, "blinking": {"task": blinking_lane}},
        "floors": {"clear": 85, "blinking": 45},
    },
}
