"""The small tasks of the later chapters.

Each needs one feature of an agent, and is registered as rlbook/NAME-v0.
"""

import gymnasium as gym

# Each task's class, and the module that holds it. They are registered without a time limit, since
# each ends or truncates its own episodes.
TASKS = {
    "Breakout": "breakout",
    "Maze": "maze",
    "Snake": "snake",
    "Catch": "catch",
    "Rooms": "rooms",
    "Forest": "forest",
    "BlindCartPole": "blind_cartpole",
    "MetaBandit": "meta_bandit",
    "Muster": "muster",
    "Beacon": "beacon",
    "Pairs": "pairs",
    "Altitude": "altitude",
    "GoalAndFire": "goal_and_fire",
    "Cutting": "cutting",
    "Orchard": "orchard",
    "Reacher": "reacher",
    "Lane": "lane",
    "Autoscaling": "autoscaling",
    "Slalom": "slalom",
    "BitFlip": "bit_flip",
}

for _name, _module in TASKS.items():
    gym.register(f"rlbook/{_name}-v0", f"{__name__}.{_module}:{_name}")
