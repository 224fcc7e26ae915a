"""Turn the difference between two sets of files into the edits of a patch."""
