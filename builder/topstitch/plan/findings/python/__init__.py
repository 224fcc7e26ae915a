"""Whether changed Python fits the rest of the image. `patches.py` is the place to start."""
