"""Chapter 31: quantiles on the cliff, against the exact ones, and C51 and Rainbow on Breakout."""

from rlbook.course.notebooks import from_chapter


def own(*names):
    return (from_chapter("31", name) for name in names)


walker, inspected, exact_returns, OneToOne = own("walker", "inspected", "exact_returns", "OneToOne")
Rainbow, BREAKOUT, ADDITIONS = own("Rainbow", "BREAKOUT", "ADDITIONS")
PLAIN_DQN = from_chapter("08", "BREAKOUT") | {
    "agent": from_chapter("08", "MyRainbow"),
    "network": from_chapter("08", "dense_network"),
    "lr": BREAKOUT["lr"],
}


def on_cliff(seed, share, **options):
    """The score is the greedy policy's exact discounted return."""
    policy, learned, exact = inspected(walker(seed, share, **options))
    values, probs = exact_returns(policy)
    return {
        "score": (values @ probs).item(),
        "falls": probs[values < 0].sum(),
        "error": (learned - exact).abs().mean(),
        "spread": learned[-1] - learned[0],
    }


STUDIES = {
    "31_cliff": {
        "agent": on_cliff,
        "arms": {
            "on the mean": {"share": 1.0},
            "on CVaR": {"share": 0.2},
            "one to one": {"share": 0.2, "kind": OneToOne},
        },
        "floors": {"on the mean": 0.25, "on CVaR": 0.1, "one to one": 0.1},
    },
    "31_breakout": {
        "agent": Rainbow,
        "env": "rlbook/Breakout-v0",
        "n": 16,
        "steps": 48_000,
        "arms": {"DQN, same learning rate": PLAIN_DQN, "C51": BREAKOUT, "Rainbow": BREAKOUT | ADDITIONS},
        "floors": {"DQN, same learning rate": 0.5, "C51": 2, "Rainbow": 6},
    },
}
