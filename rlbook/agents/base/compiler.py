"""`compile=True`: a gradient step as one graph, from the loss to the new weights.

A small network's step is a few hundred tensor operations, each of which takes longer to call than
to compute. `torch.compile` traces the step's own source, and fuses them. Tracing the loss alone
would gain nothing, since the gradient and Adam make most of the calls.
"""

import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any, NoReturn, TypeVar, cast
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from rlbook._utils import progress, ranks
from rlbook.nets import optimizer
from rlbook.state.tensors import adams_of
from rlbook.trees import tree_map

Method = TypeVar("Method", bound=Callable[..., Any])

OPT_OUT = "use compile=False, which rl.load also takes."

# Kept beside the agents, not in them, so that an agent can be copied or pickled.
_steps: WeakKeyDictionary[Any, dict[Callable, Callable]] = WeakKeyDictionary()


def compilable(method: Method) -> Method:
    """Decorates an agent's method that takes a gradient step, for `compile=True` to compile.

    The method may not draw from `self.rng`, call `self.now`, or branch on a tensor's value. So the
    caller passes such things in, by position. Compiled, it gets each float as a tensor, so that a
    new value needs no new graph. It must return detached tensors, or tuples or dicts of them.
    """

    @functools.wraps(method)
    def call(agent: Any, *arguments: object) -> object:
        if not agent.options.compile:
            return method(agent, *arguments)
        return _call_compiled(agent, method, arguments)

    return cast(Method, call)


def _call_compiled(agent: Any, method: Callable, arguments: tuple) -> object:
    if ranks.in_step:
        raise ValueError(f"A compiled step cannot be shared among processes. Here, {OPT_OUT}")
    steps = _steps.setdefault(agent, {})
    if method not in steps:
        progress.announce("compiling")
        steps[method] = _compiled(agent, method)

    inputs = [_as_input(argument, agent.device) for argument in arguments]
    try:
        result = steps[method](agent, *inputs)
    except Exception as error:  # torch wraps whatever goes wrong in errors of its own
        method(agent, *arguments)  # if the fault is not the compiler's, this says what it is
        _refuse(agent, error)
    optimizer.check_compiled_steps()

    if agent.device.type == "cuda":  # a CUDA graph writes each result over the last
        return tree_map(Tensor.clone, result)
    return result


def _compiled(agent: Any, method: Callable) -> Callable:
    from torch import _dynamo as dynamo  # it takes a second to import

    if not hasattr(dynamo.config, "trace_autograd_ops"):
        raise ValueError(
            f"torch {torch.__version__} cannot compile a gradient. Upgrade torch, or {OPT_OUT}"
        )
    settings = {"cpp_wrapper": True}  # the kernels are then called from C++, and not from Python
    if agent.device.type == "cuda":
        settings = {"triton.cudagraphs": True}  # one launch replays all the kernels
        for adam in adams_of(agent).values():
            for tensor in adam.tensors().values():
                dynamo.mark_static_address(tensor)  # or a CUDA graph could not write to it

    # torch allows each function only a few graphs, so each agent compiles a copy of its own.
    own = FunctionType(method.__code__.replace(), method.__globals__, closure=method.__closure__)
    own.__defaults__ = method.__defaults__
    step = torch.compile(own, fullgraph=True, dynamic=False, options=cast(Any, settings))
    return dynamo.config.patch(trace_autograd_ops=True)(step)


def _as_input(argument: object, device: torch.device) -> object:
    if isinstance(argument, float):
        return torch.full((), argument, device=device)
    return argument


def _refuse(agent: Any, error: Exception) -> NoReturn:
    from torch._inductor.exc import InvalidCxxCompiler

    build_error = getattr(error, "inner_exception", None)  # None if the tracing failed
    if isinstance(build_error, InvalidCxxCompiler):
        raise ValueError(
            "compile=True needs a C++ compiler, and torch finds none. Install g++ on Linux, "
            f"Xcode's command line tools on macOS or Visual Studio's on Windows. Or {OPT_OUT}"
        ) from None
    reason = str(build_error or error).strip().partition("\n")[0]
    if build_error is not None:
        raise ValueError(
            "torch traced this agent's gradient step, but could not build it: "
            f"{type(build_error).__name__}: {reason}. Check the C++ compiler and Python's header "
            "files, and that nothing has imported pip, which breaks the setuptools that torch "
            f"builds with. Or {OPT_OUT}"
        ) from error
    hooks = agent.options.replaced_hooks().values()
    suspects = "".join(f"the hook {hook}, and " for hook in hooks)
    raise ValueError(
        f"torch cannot compile this agent's gradient step: {reason}. Look in {suspects}any network "
        "of your own, for NumPy, `print`, `item` or an `if` on a tensor. Options that can follow "
        f"a schedule reach a hook as tensors. Or {OPT_OUT}"
    ) from error
