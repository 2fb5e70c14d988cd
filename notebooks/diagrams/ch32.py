"""Chapter 32's diagrams."""

from rlbook.plots.diagrams import Diagram


def draw_hindsight() -> Diagram:
    d = Diagram(
        7.3,
        alt="Above, an episode of three steps misses its goal, and each step gives −1. Below, the "
        "same steps are stored with their last state as the goal, and the last step gives 0.",
    )
    for top, is_relabelled in ((0.1, False), (4.3, True)):
        title = "as it is stored again" if is_relabelled else "as it happened"
        d.group(0.1, top, 9.9, top + (2.9 if is_relabelled else 4.0), title)
        y = top + (1.7 if is_relabelled else 2.9)
        before = d.state(1, y, "$s_0$")
        for step in (1, 2, 3):
            is_goal = is_relabelled and step == 3
            after = d.state(1 + 2.3 * step, y, f"$s_{step}$", "focus" if is_goal else "data")
            d.arrow(before, after, "0" if is_goal else "−1")
            before = after
    d.state(7.9, 1.1, "$g$", "env")
    d.text(9, 1.1, "the\ngoal")
    d.text(9, 6.0, "new\ngoal")
    return d
