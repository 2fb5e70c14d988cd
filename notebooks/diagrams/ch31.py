"""Chapter 31's diagrams."""

from rlbook.plots.diagrams import Diagram


def _bars(d: Diagram, left: float, base: float, bars: dict[float, float], role: str) -> None:
    """Probabilities by return, on an axis from 0 to 4."""
    d.arrow((left - 0.3, base), (left + 3.9, base), head=False)
    for tick in range(5):
        d.text(left + 0.9 * tick, base + 0.35, str(tick))
    for value, probability in bars.items():
        d.bar(left + 0.9 * value, base, 2.6 * probability, role, width=0.35)


def draw_backup() -> Diagram:
    d = Diagram(
        5.9,
        alt="Four bar charts. The next return is 0 or 4. Halved by the discount, it is 0 or 2. "
        "With a reward of 1 added, it is 1 or 3. Projected onto 0, 2 and 4, it has the "
        "probabilities a quarter, a half and a quarter.",
    )
    stages = (
        ("1. the next return, $Z'$", {0: 0.5, 4: 0.5}, "frozen"),
        (r"2. discounted: $0.5 \, Z'$", {0: 0.5, 2: 0.5}, "data"),
        (r"3. shifted: $1 + 0.5 \, Z'$", {1: 0.5, 3: 0.5}, "data"),
        ("4. projected onto 0, 2, 4", {0: 0.25, 2: 0.5, 4: 0.25}, "focus"),
    )
    for index, (title, bars, role) in enumerate(stages):
        left, top = 0.7 + 5 * (index % 2), 0.1 + 3 * (index // 2)
        d.text(left + 1.8, top + 0.3, title)
        _bars(d, left, top + 2.1, bars, role)
    return d


def draw_forms() -> Diagram:
    d = Diagram(
        3.7,
        alt="One distribution, stored in two ways. C51 has evenly spaced bars, and learns their "
        "heights. QR-DQN has bars of one height, and learns where they stand.",
    )
    d.text(2.5, 0.55, "C51:\nlearn the heights")
    _bars(d, 0.7, 3, {0: 0.18, 1: 0.04, 2: 0.14, 3: 0.52, 4: 0.12}, "network")
    d.text(7.5, 0.55, "QR-DQN:\nlearn the places")
    _bars(d, 5.7, 3, dict.fromkeys((0.1, 2.1, 2.7, 3.15, 3.65), 0.2), "network")
    d.arrow((1.6, 2.7), (1.6, 1.9))
    d.arrow((5.9, 2.1), (6.8, 2.1))
    return d
