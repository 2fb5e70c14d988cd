"""Chapter 30's diagrams."""

import numpy as np
from rlbook.plots.diagrams import ROLES, Diagram


def draw_flow() -> Diagram:
    d = Diagram(
        7.4,
        alt="In training, noise and a recorded action are mixed into a point, and the network's "
        "velocity there is compared with the action minus the noise. In acting, the network moves "
        "noise by several small steps, until it is an action.",
    )
    d.group(0.1, 0.1, 9.9, 4.3, "training: one pass")
    noise = d.box(1.5, 1.3, r"noise $\xi$", width=2.2)
    action = d.box(1.5, 3.4, "action $a$", width=2.2)
    point = d.box(4.5, 2.35, "point $x_t$", "focus")
    network = d.box(8, 1.3, r"$v_\theta(s, x_t, t)$", "network", width=3)
    loss = d.box(8, 3.4, "squared error\nfrom $a - \\xi$", "loss", width=3)
    d.arrow(noise, point)
    d.arrow(action, point)
    d.arrow(point, network)
    d.arrow((7.6, network.y + network.height / 2), (7.6, loss.y - loss.height / 2))
    d.arrow((8.4, loss.y - loss.height / 2), (8.4, network.y + network.height / 2), flow="gradient")

    d.group(0.1, 4.5, 9.9, 7.3, "acting: $K$ passes")
    before = d.box(1.3, 6.2, r"noise $\xi$")
    for x, text in ((3.9, "$x_{1/3}$"), (6.2, "$x_{2/3}$"), (8.8, "action")):
        after = d.box(x, 6.2, text, "focus" if text == "action" else "data")
        d.arrow(before, after)
        d.text((before.x + x) / 2, 5.5, r"$+\, v_\theta / 3$", role="network")
        before = after
    return d


def draw_paths() -> Diagram:
    d = Diagram(
        5.6,
        alt="On the left, straight lines join draws of noise to the actions +1 and −1, and cross. "
        "On the right, the same draws follow the mean velocity. They first bend towards 0, never "
        "cross, and end on +1 or −1 by their sign.",
    )
    noise, middle = np.array([-2.0, -1.3, -0.7, -0.2, 0.2, 0.7, 1.3, 2.0]), 2.8
    time = np.linspace(0, 1, 201)
    straight = noise + time[:, None] * (np.array([1, -1, 1, -1, -1, 1, 1, -1]) - noise)
    curved = [noise]
    for t in time[:-1]:
        x = curved[-1]
        curved.append(x + (np.tanh(t * x / (1 - t) ** 2) - x) / (1 - t) / 200)
    panels = (0.6, "lines of training", straight, "data"), (5.6, "paths of $v$", curved, "network")
    for left, title, paths, role in panels:
        d.ax.plot(left + 3.3 * time, middle - np.array(paths), color=ROLES[role], linewidth=1.2)
        d.text(left + 1.65, 0.35, title)
        d.text(left + 0.1, 5.25, "$t = 0$")
        d.text(left + 3.3, 5.25, "$t = 1$")
        for action, text in ((1, "+1"), (-1, "−1")):
            d.action(left + 3.3, middle - action)
            d.text(left + 3.85, middle - action, text)
    return d
