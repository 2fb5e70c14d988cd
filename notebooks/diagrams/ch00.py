from rlbook.plots.diagrams import Diagram


def draw_loop() -> Diagram:
    d = Diagram(
        5.2,
        alt="A loop. The agent's policy sends an action to the environment, which sends back a "
        "reward and the next observation. In CartPole these are a push, 1 for each step, and the "
        "position and speed of the cart and the pole.",
    )
    agent = d.box(1.6, 2.5, "agent:\na policy", "network", width=2.8, height=1.4)
    env = d.box(8.4, 2.5, "environment", "env", width=2.8, height=1.4)
    d.arrow(agent, env, "action\n(push left or right)", via=[(1.6, 1), (8.4, 1)])
    d.arrow((7, 2.8), (3, 2.8), "reward\n(1 for each step)")
    d.arrow(
        env,
        agent,
        "next observation\n(position and speed of cart and pole)",
        via=[(8.4, 4), (1.6, 4)],
        side="below",
    )
    return d


def draw_map() -> Diagram:
    d = Diagram(
        17.6,
        alt="Families of algorithms, with their chapters. Model-free and value-based: SARSA (02) "
        "is on-policy, and Q-learning (02), DQN (08), C51 (31) and HER (32) are off-policy. Policy "
        "gradient: REINFORCE (03) is on-policy. Actor-critic: A2C (05), PPO (06) and TRPO (07) are "
        "on-policy, and DDPG and TD3 (09), SAC (10) and ACER (11) are off-policy. Model-based: "
        "value iteration (02) and AlphaZero (33) are given a model, and MPC (23), world models "
        "(24), MBPO and Dreamer (34) learn one. Imitation: behaviour cloning and DAgger (21) and "
        "flow policies (30) copy actions, and GAIL (22) learns a reward. Offline RL (29): TD3+BC "
        "restrains the policy, and CQL and IQL the values. Language models: RLOO and GRPO (27) "
        "learn from a verifier, and RLHF and DPO (28) from preferences.",
    )
    left, right, width = 4.45, 7.95, 3.3

    d.group(0.1, 0.1, 9.9, 6.1, "Model-free: learn directly from experience")
    d.text(left, 1.1, "on-policy")
    d.text(right, 1.1, "off-policy")
    families = [
        ("value-based", 2.1, 1.5, "SARSA (02)", "Q-learning (02)\nDQN (08), C51 (31)\nHER (32)"),
        ("policy gradient", 3.45, 0.8, "REINFORCE (03)", ""),
        (
            "actor-critic",
            5.0,
            1.7,
            "A2C (05)\nPPO (06)\nTRPO (07)",
            "DDPG, TD3 (09)\nSAC (10)\nACER (11)",
        ),
    ]
    for family, y, height, on_policy, off_policy in families:
        d.text(0.3, y, family, align="left")
        for x, names in ((left, on_policy), (right, off_policy)):
            if names:
                d.box(x, y, names, "network", width=width, height=height)

    others = {
        "Model-based: predict what the env will do": [
            ("the model is given", "value iteration (02)\nAlphaZero (33)"),
            ("the model is learned", "MPC (23), MBPO (34)\nworld models (24, 34)"),
        ],
        "Imitation: learn from an expert": [
            ("copy its actions", "cloning, DAgger (21)\nflow policies (30)"),
            ("learn a reward from it", "GAIL (22)"),
        ],
        "Offline: learn from a fixed dataset": [
            ("restrain the policy", "TD3+BC (29)"),
            ("restrain the values", "CQL, IQL (29)"),
        ],
        "Language models: tune a pretrained policy": [
            ("a program checks it", "RLOO, GRPO (27)"),
            ("a judge compares", "RLHF, DPO (28)"),
        ],
    }
    for top, (title, kinds) in zip((6.3, 9.15, 12, 14.85), others.items(), strict=True):
        d.group(0.1, top, 9.9, top + 2.65, title)
        for x, (kind, names) in zip((2.65, 7.35), kinds, strict=True):
            d.text(x, top + 0.95, kind)
            d.box(x, top + 1.85, names, "network", width=4.5, height=1.15)
    return d
