"""Chapter 33's diagrams."""

from rlbook.plots.diagrams import Diagram


def draw_loop() -> Diagram:
    d = Diagram(
        5.0,
        alt="The network gives priors and values to the search. The search chooses the moves of "
        "self-play games. Their visits and outcomes are the targets of a loss, whose gradient "
        "goes to the network.",
    )
    network = d.box(1.7, 0.9, "network", "network", width=2.8)
    search = d.box(8.3, 0.9, "tree search", "focus", width=2.8)
    games = d.box(8.3, 4.2, "self-play", "env", width=2.8)
    loss = d.box(1.7, 4.2, "loss", "loss", width=2.8)
    d.arrow(network, search, "priors and values")
    d.arrow(search, games, "better moves", side="left")
    d.arrow(games, loss, "visits and outcomes")
    d.arrow(loss, network, flow="gradient")
    return d


def draw_mcts() -> Diagram:
    d = Diagram(
        9.6,
        alt="Four copies of a small tree. Selection follows the best scores down from the root. "
        "Expansion adds one node. Evaluation gives that node a value. The backup carries it to "
        "the root, with its sign changed at each level.",
    )
    for stage, title in enumerate(("1. select", "2. expand", "3. evaluate", "4. back up")):
        left, top = 0.1 + 5 * (stage % 2), 0.1 + 4.8 * (stage // 2)
        d.group(left, top, left + 4.8, top + 4.6, title)
        on_path = "focus" if stage in (0, 3) else "data"
        path = [
            d.state(left + x, top + y, role=on_path, radius=0.25)
            for x, y in ((2.6, 0.8), (1.7, 1.9), (2.4, 3.0))
        ]
        for parent, x, y in ((0, 3.9, 1.9), (1, 0.8, 3.0)):
            d.arrow(path[parent], d.state(left + x, top + y, radius=0.25), head=False)
        if stage:
            path.append(d.state(left + 1.7, top + 4.1, role="focus", radius=0.25))
        for depth in range(len(path) - 1):
            upper, lower = path[depth : depth + 2]
            if stage == 3:
                d.arrow(lower, upper)
                d.text(left + 2.75, (upper.y + lower.y) / 2, "$+v$" if depth == 1 else "$-v$")
            else:
                d.arrow(upper, lower, head=stage == 0 or (stage, depth) == (1, 2))
        if stage == 2:
            d.text(left + 3.3, top + 4.1, "its value is $v$")
    return d
