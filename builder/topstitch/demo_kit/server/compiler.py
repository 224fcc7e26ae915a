"""A toy graph compiler. Like torch.compile, it cannot trace a logging call."""

from collections.abc import Callable


class UnsupportedError(Exception):
    pass


def compile_graph(forward: Callable[[list[int]], int]) -> Callable[[list[int]], int]:
    if "logger" in forward.__code__.co_names:
        raise UnsupportedError(f"cannot trace the logging call in {forward.__qualname__}")
    return forward
