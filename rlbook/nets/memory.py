"""Recurrent cells. A copy's whole memory is one vector, which the runner keeps and clears."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from rlbook._utils.checks import suggest


class Memory(nn.Module):
    """Gives each input, of the shape `inputs`, back with `width` more channels: what it remembers.

    A subclass writes `cell`, and sets `size`, the length of its memory. A memory of zeros is empty.
    """

    size: int

    def __init__(self, inputs: tuple[int, ...], width: int) -> None:
        super().__init__()
        self.inputs = inputs
        self.outputs = (inputs[0] + width, *inputs[1:])

    def cell(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """One step: the output [N, width, ...] and the new memory [N, size]."""
        raise NotImplementedError(f"{type(self).__name__} needs a method cell(self, x, memory).")

    def forward(
        self, x: Tensor, memory: Tensor | None = None, first: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The outputs, and the memory after each row.

        Without `first`, each row of x [..., *inputs] takes one step from its own row of `memory`.
        With `first` [T, B], the rows are steps in time: the memory runs on from `memory[0]`, and is
        cleared where an episode starts.
        """
        rows = x.shape[: -len(self.inputs)]
        if memory is None:
            memory = x.new_zeros(*rows, self.size)
        if first is None:
            output, after = self.cell(x.reshape(-1, *self.inputs), memory.reshape(-1, self.size))
            output = output.view(*rows, *output.shape[1:])
            after = after.view(*rows, self.size)
        else:
            output, after = self._unroll(x, memory[0], first)
        return torch.cat([x, output], len(rows)), after

    def _unroll(self, x: Tensor, memory: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        keep = (~first).unsqueeze(-1).to(x.dtype)
        outputs = []
        memories = []
        for x_t, keep_t in zip(x.unbind(), keep.unbind(), strict=True):
            output, memory = self.cell(x_t, keep_t * memory)
            outputs.append(output)
            memories.append(memory)
        return torch.stack(outputs), torch.stack(memories)


class GRU(Memory):
    """A gated recurrent unit, whose memory is its output."""

    def __init__(self, inputs: tuple[int, ...], width: int) -> None:
        super().__init__(inputs, width)
        self.size = width
        self.gates = nn.GRUCell(inputs[0], width)

    def cell(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.gates(x, memory)
        return hidden, hidden


class LSTM(Memory):
    """Long short-term memory. Its memory is h and c, end to end."""

    def __init__(self, inputs: tuple[int, ...], width: int) -> None:
        super().__init__(inputs, width)
        self.size = 2 * width
        self.gates = nn.LSTMCell(inputs[0], width)
        self.gates.bias_hh.data[width : 2 * width] += 1  # a forget gate that starts mostly open

    def cell(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = self.gates(x, memory.chunk(2, -1))
        return hidden, torch.cat([hidden, cell], -1)


class ConvLSTM(Memory):
    """An LSTM in each cell of a map, whose gates also read the cells next to it."""

    def __init__(self, inputs: tuple[int, ...], width: int) -> None:
        super().__init__(inputs, width)
        self.size = 2 * width * math.prod(inputs[1:])
        self.gates = nn.Conv2d(inputs[0] + width, 4 * width, 3, padding=1)

    def cell(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        hidden, cell = memory.unflatten(1, (-1, *self.inputs[1:])).chunk(2, 1)
        gates = self.gates(torch.cat([x, hidden], 1))
        input_gate, forget_gate, candidate, output_gate = gates.chunk(4, 1)
        kept = (forget_gate + 1).sigmoid() * cell  # with the 1, it starts mostly open
        cell = kept + input_gate.sigmoid() * candidate.tanh()
        hidden = output_gate.sigmoid() * cell.tanh()
        return hidden, torch.cat([hidden, cell], 1).flatten(1)


MEMORIES: dict[str, type[Memory]] = {"gru": GRU, "lstm": LSTM, "convlstm": ConvLSTM}
MemoryChoice = str | Callable[[tuple[int, ...], int], Memory] | None


def build_memory(choice: MemoryChoice, inputs: tuple[int, ...], width: int | None) -> Memory | None:
    """A memory by its name or class. With no `width`, it has 64 units, or 16 per cell of a map."""
    if choice is None:
        if width:
            raise ValueError(f"memory_size={width} needs a memory. Add memory='gru'.")
        return None
    is_map = len(inputs) == 3
    width = width or (16 if is_map else 64)
    if isinstance(choice, str):
        return _named(choice, is_map)(inputs, width)

    if callable(choice) and not isinstance(choice, nn.Module):
        memory = choice(inputs, width)
        if isinstance(memory, Memory):
            return memory
    raise ValueError(
        f"memory must be a name, or a subclass of rl.nets.Memory, not {choice!r}. To load an agent "
        "with a memory of your own, pass it again: rl.load(path, memory=MyMemory)."
    )


def _named(name: str, is_map: bool) -> type[Memory]:
    if name not in MEMORIES:
        raise ValueError(f"There is no memory {name!r}. {suggest(name, MEMORIES)}")
    if is_map and name != "convlstm":
        raise ValueError(
            f"This torso keeps its grid, and memory={name!r} would lose it. Use memory='convlstm'."
        )
    if name == "convlstm" and not is_map:
        raise ValueError(
            "memory='convlstm' needs a torso that keeps its grid. "
            "Use torso='fullyconv' or 'relational'."
        )
    return MEMORIES[name]
