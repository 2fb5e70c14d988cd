"""How a front end is told to show a widget, under ipywidgets 7 (Colab's) and 8 alike."""

import ipywidgets


def view_of(widget: ipywidgets.Widget) -> dict[str, object]:
    """The widget's display data. Both versions send this, but only 8 has a method to return it."""
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    return {"application/vnd.jupyter.widget-view+json": view}
