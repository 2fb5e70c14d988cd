"""An agent's greedy policy as a file that runs without rlbook."""

import copy
import io
import os
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from rlbook._utils.checks import import_extra
from rlbook._utils.files import write_atomically
from rlbook.agents.base.agent import Agent
from rlbook.envs import Spaces
from rlbook.envs.structured import leaves_of
from rlbook.trees import Tree, flatten, leaf_at, spell, tree_map, unflatten

TRACED_ROWS = 3  # torch would take a size of 0 or 1 to be fixed
CHECKED_ROWS = 16


def export(agent: Agent, path: str | os.PathLike) -> None:
    """Write a program from a batch of the env's observations to greedy actions in the env's units.

    It holds the normaliser, takes any batch size, and is checked against the agent before it is
    written. A recurrent agent's program goes from `(obs, memory)` to `(action, memory)`, and an
    episode's first memory is all zeros.

    Args:
        agent: Any `rl.Agent` whose greedy action is computed by torch, with no random draw.
        path: A ".pt2" file, for `torch.export.load`, or a ".onnx" file, with the extra "onnx".
    """
    if not isinstance(agent, Agent):
        raise ValueError(
            f"export takes the agent first, as in rl.export(agent, 'policy.pt2'), not {agent!r}."
        )
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if suffix not in (".pt2", ".onnx"):
        raise ValueError(f"Give a file name that ends in .pt2 or .onnx, not {path.name!r}.")
    if suffix == ".onnx":
        import_extra("onnxscript", "onnx")

    with agent.frozen(seed=0), torch.no_grad():
        inputs = _example(agent, TRACED_ROWS)
        program = _trace(agent, inputs)
        _require_same_actions(agent, program)

    if suffix == ".onnx":
        write_atomically(path, _as_onnx(program, inputs, agent.spaces))
    else:
        file = io.BytesIO()
        torch.export.save(program, file)
        write_atomically(path, file.getvalue())


class GreedyPolicy(nn.Module):
    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent = agent

    def forward(self, obs: Tree, memory: Tensor | None = None) -> Any:
        action, next_memory, *_ = self.agent.act(obs, memory, explore=False)
        parts = self.agent.spaces.actions.items()
        for_env = unflatten(
            {path: x.tensor_to_env(leaf_at(action, path).detach()) for path, x in parts}
        )
        return for_env if memory is None else (for_env, next_memory.detach())


def _example(agent: Agent, rows: int) -> tuple:
    """The program's arguments: random observations, and a memory if the agent keeps one."""
    parts = {}
    for path in leaves_of(agent.spaces.observation):  # a program takes a dict's keys in one order
        part = agent.spaces.parts[path]
        space = copy.deepcopy(part.space)  # so that the env's own space draws as it would have
        space.seed(rows)
        drawn = torch.tensor(np.array([space.sample() for _ in range(rows)]), device=agent.device)
        parts[path] = torch.ones_like(drawn) if part.kind == "mask" else drawn
    obs = unflatten(parts)
    _, memory, *_ = agent.act(obs, None, explore=False)
    return (obs,) if memory is None else (obs, memory.contiguous())


def _trace(agent: Agent, inputs: tuple) -> ExportedProgram:
    batch = Dim("batch")
    shapes = tree_map(lambda _: {0: batch}, inputs)
    try:
        with redirect_stderr(io.StringIO()):  # a trace that fails prints all its graph
            program = torch.export.export(
                GreedyPolicy(agent), inputs, {}, dynamic_shapes=shapes, strict=False
            )
    except Exception as error:  # the tracer has many types of its own
        raise _refusal(agent, f"torch cannot trace it ({str(error).splitlines()[0]})") from error
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # it has the paths of this machine's files
    return program


def _require_same_actions(agent: Agent, program: ExportedProgram) -> None:
    """A trace takes whatever Python or NumPy worked out for a constant, and says nothing."""
    inputs = _example(agent, CHECKED_ROWS)
    obs, memory, *_ = *inputs, None
    action, *_ = agent.act(obs, memory, explore=False)
    wanted = agent.spaces.to_env(tree_map(lambda x: x.numpy(force=True), action))

    result = program.module()(*inputs)
    given = result if memory is None else result[0]
    for path, part in flatten(wanted).items():
        if not np.allclose(leaf_at(given, path).numpy(force=True), part, rtol=1e-4, atol=1e-5):
            raise _refusal(agent, "its trace chooses other actions than it does")


def _refusal(agent: Agent, cause: str) -> ValueError:
    return ValueError(
        f"{type(agent).__name__} cannot be exported: {cause}. With explore=False, `act` must use "
        "torch alone, draw nothing at random, and not branch on a tensor's values. Or clone the "
        "agent with rl.demonstrate and rl.BC, and export that."
    )


def _as_onnx(program: ExportedProgram, inputs: tuple, spaces: Spaces) -> bytes:
    input_names = [f"obs{spell(path)}" for path in flatten(inputs[0])]
    output_names = [f"action{spell(path)}" for path in spaces.actions]
    if len(inputs) > 1:
        input_names.append("memory")
        output_names.append("next_memory")
    converted = torch.onnx.export(
        program, input_names=input_names, output_names=output_names, dynamo=True, verbose=False
    )
    assert converted is not None
    for node in converted.model.graph:
        node.metadata_props.clear()  # as above
    return converted.model_proto.SerializeToString()
