"""Detect patched files that another tool's later layers replaced, despite the image's labels."""

from dataclasses import replace

from topstitch.bases.reader import BaseReader
from topstitch.files.view import read_file
from topstitch.oci.image import Image
from topstitch.oci.labels import labelled_patches


def replaced_files(image: Image, reader: BaseReader) -> list[str]:
    """The patched files whose content is changed by layers above Topstitch's last one.

    No layer is read if the image has no such layers.
    """
    steps = [
        str(step.get("created_by"))
        for step in image.config.fields.get("history") or ()
        if not step.get("empty_layer")
    ]
    ours = [count for count, step in enumerate(steps, 1) if step.startswith("topstitch: ")]
    if not ours or ours[-1] == len(steps):
        return []
    later = len(steps) - ours[-1]
    patched = reader.files(replace(image, layers=image.layers[:-later]))
    now = reader.files(image)
    files = {file for patch in labelled_patches(image.config.labels) for file in patch.files}
    return sorted(file for file in files if read_file(now, file) != read_file(patched, file))
