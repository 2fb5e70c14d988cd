"""How a front end is told to show a widget, under ipywidgets 7 (Colab's) and 8 alike."""

from dataclasses import dataclass
from typing import Any

import ipywidgets


@dataclass
class View:
    """Both versions share this message, but only version 8 has a method that returns it."""

    widget: ipywidgets.Widget

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        view = {"version_major": 2, "version_minor": 0, "model_id": self.widget.model_id}
        return {"application/vnd.jupyter.widget-view+json": view}
