"""Trains the README's three agents, as chapters 00, 06 and 08 do, and animates them: python docs/showpieces.py"""

import io
from pathlib import Path

from PIL import Image, ImageDraw

import rlbook as rl
from rlbook.course.notebooks import from_chapter

HEIGHT = 220
CAPTION = 26
FPS = 20
SECONDS = 7


def lander() -> tuple:
    env = rl.make("LunarLander-v3", n=16, max_episode_steps=400)
    return rl.PPO(env, seed=0, **from_chapter("00", "LANDER")), env, 307_200, "PPO lands (chapter 00)"


def cheetah() -> tuple:
    env = rl.make("HalfCheetah-v5", n=16)
    return rl.PPO(env, seed=7, **from_chapter("06", "CHEETAH")), env, 245_760, "PPO runs (chapter 06)"


def breakout() -> tuple:
    env = rl.make("rlbook/Breakout-v0", n=16)
    options = from_chapter("08", "BREAKOUT") | from_chapter("08", "FOR_GAMES")
    return from_chapter("08", "MyRainbow")(env, seed=7, **options), env, 48_000, "DQN plays (08)"


def film(agent: rl.Agent, env: rl.envs.Env, steps: int, caption: str) -> list[Image.Image]:
    """The trained agent's episode from seed 1, at its own pace. It holds the last frame if it ends early."""
    rl.train(agent, env, steps)
    playback = rl.play(agent, env, seed=1, max_steps=400)
    print(playback)
    frames = [*playback.frames, playback.ending]
    panels = []
    for tick in range(FPS * SECONDS):
        frame = Image.open(io.BytesIO(frames[min(round(tick * playback.fps / FPS), len(frames) - 1)]))
        width = round(frame.width * HEIGHT / frame.height)
        panel = Image.new("RGB", (width + 8, HEIGHT + CAPTION), "white")
        panel.paste(frame.resize((width, HEIGHT), Image.Resampling.LANCZOS), (4, CAPTION))
        ImageDraw.Draw(panel).text((panel.width / 2, CAPTION / 2), caption, "black", anchor="mm", font_size=15)
        panels.append(panel)
    return panels


def side_by_side(panels: tuple[Image.Image, ...]) -> Image.Image:
    image = Image.new("RGB", (sum(panel.width for panel in panels), panels[0].height))
    left = 0
    for panel in panels:
        image.paste(panel, (left, 0))
        left += panel.width
    return image


images = [side_by_side(panels) for panels in zip(*(film(*x()) for x in (lander, cheetah, breakout)), strict=True)]
palette = images[len(images) // 4].quantize(48, Image.Quantize.MAXCOVERAGE)
first, *others = [image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images]
first.save(Path(__file__).with_suffix(".gif"), save_all=True, append_images=others, duration=1000 // FPS, loop=0)
