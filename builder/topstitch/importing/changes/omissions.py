"""What a recipe or a patch does not hold of its source, and why."""

from dataclasses import dataclass, field


@dataclass(frozen=True, order=True)
class Omission:
    """Something that was left out of a recipe or a patch, and the reason."""

    name: str  # A path, a setting or a command.
    reason: str


@dataclass
class Omissions:
    """The omissions of an import, grouped by how much they matter, and notes for the user."""

    left_out: list[Omission] = field(default_factory=list)  # On purpose, such as bytecode.
    not_expressed: list[Omission] = field(default_factory=list)  # A recipe has no way to say it.
    differences: list[Omission] = field(default_factory=list)  # Other code would run.
    # All that was omitted because it holds a secret. It may be in the lists above too.
    held_back: list[Omission] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def hold_back(self, name: str, reason: str, *, changes_code: bool = False) -> None:
        """Record something that was omitted because it holds a secret."""
        self.held_back.append(Omission(name, reason))
        (self.differences if changes_code else self.not_expressed).append(self.held_back[-1])

    def extend(self, other: "Omissions") -> None:
        """Add another set's omissions and notes to these, without repeats."""
        for kind, items in vars(self).items():
            items[:] = dict.fromkeys([*items, *getattr(other, kind)])
