from .compiler import compile_graph
from .model import Linear


def serve() -> None:
    print("The answer is", compile_graph(Linear().forward)([2, 4, 4]))
