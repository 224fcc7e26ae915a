"""damage_gguf.py SOURCE FILE ERROR: a copy of an 8-bit GGUF file with slightly wrong weights.

In every layer's matrices, each block of 32 weights is scaled by a factor drawn from a normal
distribution around 1, with the standard deviation ERROR.
"""

import shutil
import sys

import gguf
import numpy

BLOCK = numpy.dtype([("scale", numpy.float16), ("weights", numpy.int8, 32)])


def damage(source, file, error):
    shutil.copy(source, file)
    draws = numpy.random.default_rng(0)
    for tensor in gguf.GGUFReader(file, "r+").tensors:
        if tensor.name.startswith("blk.") and tensor.tensor_type == gguf.GGMLQuantizationType.Q8_0:
            blocks = tensor.data.reshape(-1).view(BLOCK)
            blocks["scale"] = blocks["scale"] * draws.normal(1, error, len(blocks))


if __name__ == "__main__":
    damage(sys.argv[1], sys.argv[2], float(sys.argv[3]))
