"""Read recipes, patches and locks into validated, frozen values."""
