"""A Jupyter server extension, which saves each slider and replay as its picture.

A widget lives only as long as its kernel. JupyterLab would save a reference to it, and show an
error in its place once the notebook is reopened. The installed package switches this on.
"""

from typing import Any

WIDGET = "application/vnd.jupyter.widget-view+json"


def keep_pictures(model: dict[str, Any], **others: object) -> None:
    """Take the widget out of each output that rlbook has given a picture too."""
    if model.get("type") != "notebook":
        return
    for cell in (model.get("content") or {}).get("cells", ()):
        for output in cell.get("outputs", ()):
            data = output.get("data", {})
            if "image/png" in data and "".join(data.get("text/plain", "")).startswith("Figure: "):
                data.pop(WIDGET, None)


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    server.contents_manager.register_pre_save_hook(keep_pictures)
