"""Write patches and recipes for the user: work trees, three-way merges, edits of YAML text."""
