"""Recipes, patches and locks: from files to checked, frozen values."""
