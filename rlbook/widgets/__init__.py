"""Interactive figures. Each carries a plain picture too, for viewers that have no kernel."""

from rlbook.widgets.playback import Playback
from rlbook.widgets.player import play
from rlbook.widgets.sliders import Slider, slider

__all__ = ["Playback", "Slider", "play", "slider"]
