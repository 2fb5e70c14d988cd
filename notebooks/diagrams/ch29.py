"""Chapter 29's diagrams."""

from rlbook.plots.diagrams import Diagram


def draw_offline() -> Diagram:
    d = Diagram(
        5.9,
        alt="Online, the agent acts in the env, and the results return to it through a replay "
        "buffer. Offline, a behaviour policy has filled a dataset, the agent learns from that, "
        "and no arrow leads back from the agent to the data.",
    )
    d.group(0.1, 0.1, 9.9, 3.0, "online: errors get tried, and corrected")
    env = d.box(1.5, 1.3, "env", "env", width=2)
    buffer = d.box(5, 1.3, "replay buffer")
    agent = d.box(8.5, 1.3, "agent", "network", width=2)
    d.arrow(env, buffer)
    d.arrow(buffer, agent)
    d.arrow(agent, env, "its own actions", via=[(8.5, 2.3), (1.5, 2.3)], side="below")

    d.group(0.1, 3.2, 9.9, 5.8, "offline: nothing comes back")
    behavior = d.box(1.6, 4.7, "behaviour\npolicy $\\mu$", "frozen")
    data = d.box(5, 4.7, "fixed dataset", "focus")
    d.arrow(behavior, data)
    d.arrow(data, d.box(8.5, 4.7, "agent", "network", width=2))
    return d


def draw_stitching() -> Diagram:
    d = Diagram(
        4.7,
        alt="From S, a short road worth −4 and a long one worth −8 lead to J. From J, a short road "
        "worth −2 and a long one worth −6 lead to G. A taxi from S is worth −8.",
    )
    start, junction = d.state(1, 2, "S"), d.state(5, 2, "J", "focus")
    goal = d.state(9, 2, "G", "env")
    d.arrow(start, junction, "short: −4")
    d.arrow(junction, goal, "short: −2")
    d.arrow(start, junction, "long: −8", via=[(1, 0.7), (5, 0.7)])
    d.arrow(junction, goal, "long: −6", via=[(5, 3.3), (9, 3.3)], side="below")
    d.arrow(start, d.state(1, 4.1, "T", "loss"), "taxi: −8")
    return d


def draw_iql() -> Diagram:
    d = Diagram(
        6.2,
        alt="The dataset's state and action go to the target critic. V is fitted to an upper "
        "expectile of its value. Q is fitted to the reward plus the discounted V of the next "
        "state, and the target critic copies Q. The advantage weighs the policy's cloning loss.",
    )
    data = d.box(1.7, 0.6, "data: $s, a$", "focus", width=2.6)
    slow = d.box(1.7, 2.6, "$Q^-(s, a)$", "frozen", width=2.6)
    q = d.box(1.7, 5.4, "$Q(s, a)$", "network", width=2.6)
    value = d.box(8.3, 5.4, "$V(s)$", "network", width=2.6)
    advantage = d.box(8.3, 2.6, "$A = Q^- - V$", width=2.6)
    policy = d.box(8.3, 0.6, r"$\pi(a \mid s)$", "network", width=2.6)
    d.arrow(data, slow)
    d.arrow(data, policy, "cloned")
    d.arrow(slow, advantage)
    d.arrow(advantage, policy, r"weight $e^{\beta A}$", side="left")
    d.arrow(advantage, value, "expectile loss", "gradient", side="left")
    d.arrow(value, q, r"target $r + \gamma V(s')$")
    d.arrow(q, slow, flow="copy")
    return d
