"""The parts of `bump`: where each base moves, and what becomes of each patch."""
