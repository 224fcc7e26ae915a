"""From the difference between two sets of files to the edits of a patch."""
