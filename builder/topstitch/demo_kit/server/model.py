"""A toy model with a vendor's bug: it logs inside the code that gets compiled."""

import logging

logger = logging.getLogger(__name__)


class Linear:
    def __init__(self) -> None:
        logger.info("Loading weights")
        self.weights = [3, 4, 5]

    def forward(self, inputs: list[int]) -> int:
        logger.info(
            "Using the fast kernel for %d inputs",
            len(inputs),
        )
        return sum(weight * value for weight, value in zip(self.weights, inputs, strict=True))
