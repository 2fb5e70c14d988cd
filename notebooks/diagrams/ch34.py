"""Chapter 34's diagrams."""

from rlbook.plots.diagrams import Diagram


def draw_dyna() -> Diagram:
    d = Diagram(
        5.0,
        alt="The policy acts in the env, whose few real steps train a model. The policy also acts "
        "in the model, whose many imagined steps train the policy.",
    )
    policy = d.box(1.7, 0.9, "policy", "network", width=2.8)
    env = d.box(8.3, 0.9, "env", "env", width=2.8)
    model = d.box(8.3, 4.2, "model", "network", width=2.8)
    imagined = d.box(1.7, 4.2, "imagined\nexperience", "focus", width=2.8)
    d.arrow(policy, env, "a few real steps")
    d.arrow(env, model, "fit", "gradient", side="left")
    d.arrow(model, imagined, "many steps\nof the policy")
    d.arrow(imagined, policy, "learn", "gradient")
    return d


def draw_branches() -> Diagram:
    d = Diagram(
        5.4,
        alt="A real episode runs from left to right. One long imagined rollout from its start "
        "drifts ever further from it. Short rollouts that branch from several of its states all "
        "stay near it.",
    )
    real = [d.state(0.7 + 1.4 * step, 3.1, role="env", radius=0.22) for step in range(7)]
    before = real[0]
    for step in range(1, 7):
        d.arrow(real[step - 1], real[step])
        after = d.state(real[step].x, 2.65 - 0.062 * step**2, role="loss", radius=0.16)
        d.arrow(before, after)
        before = after
    for start in real[0:5:2]:
        before = start
        for step in (1, 2):
            after = d.state(start.x + 1.1 * step, 3.65 + 0.3 * step, role="focus", radius=0.16)
            d.arrow(before, after)
            before = after
    d.text(3.2, 1.2, "one long rollout", role="loss")
    d.text(8.3, 2.6, "real episode", role="env")
    d.text(5, 4.95, "short branches", role="focus")
    return d


def draw_dream() -> Diagram:
    d = Diagram(
        6.3,
        alt="The actor turns a model state into an action. The frozen world model turns both into "
        "the next state and a reward, and the critic values that state. The λ-return's gradient "
        "runs back through the critic and the model to the actor.",
    )
    state = d.box(1.3, 0.7, "$s_t$", width=1.6)
    actor = d.box(1.3, 2.9, "actor", "network", width=2)
    model = d.box(5.2, 2.9, "world\nmodel", "frozen", width=2)
    critic = d.box(8.8, 2.9, "critic", "network", width=2)
    total = d.box(7, 5.5, r"$\lambda$-return $G_t$", "loss", width=5.6)
    d.arrow(state, actor)
    d.arrow(state, model, via=[(5.2, 0.7)])
    for left, right, label in ((2.3, 4.2, "$a_t$"), (6.2, 7.8, "$s_{t+1}$")):
        d.arrow((left, 2.7), (right, 2.7), label)
        d.arrow((right, 3.1), (left, 3.1), flow="gradient")
    for node, label in ((model, r"$r_t, \gamma_t$"), (critic, "$V$")):
        bottom, top = node.y + node.height / 2, total.y - total.height / 2
        d.arrow((node.x - 0.25, bottom), (node.x - 0.25, top), label, side="left")
        d.arrow((node.x + 0.25, top), (node.x + 0.25, bottom), flow="gradient")
    return d
