"""Which of a recipe's publications a reference should get."""

from dataclasses import dataclass

from topstitch.deploy.pinning.uses import ImageUse, UnsafeError, is_same_repository, split_reference
from topstitch.errors import CheckError, InputError, Place
from topstitch.oci.reference import DaemonReference, Reference, parse_reference
from topstitch.recipe.lock import Publication, read_lock
from topstitch.recipe.recipe import Recipe


@dataclass(frozen=True)
class ReleaseTrack:
    """The publications on one of the recipe's bases and the bases it replaced, newest first."""

    base: str
    publications: tuple[Publication, ...]


class Releases:
    """A recipe's publications as its lock records them, grouped by base."""

    def __init__(
        self, recipe: Recipe, *, to: str | None, previous: bool, repository: str | None = None
    ):
        """`repository` is the one that deployments pull from, if it is not the recipe's."""
        self.lock = read_lock(recipe.lock_file)
        self._repository = repository
        self._place = Place(recipe.lock_file)
        self._previous = previous
        image = recipe.destination.name
        self._all = [each for each in self.lock.published if each.image == image]
        if not self._all:
            raise CheckError(
                f"the lock records nothing published to {image}",
                f"Run `topstitch publish {recipe.file}` first.",
                self._place,
            )
        self.tags = {tag for each in self._all for tag in each.tags}
        names = [_without_digest(str(base)) for base in recipe.bases]
        self._tracks = [
            ReleaseTrack(name, tuple(each for each in self._all if _base_for(each, names) == name))
            for name in names
        ]
        self._chosen = self._track_named(to) if to else None
        known = [*map(str, recipe.bases), *(each.base for each in self._all)]
        parsed = [parse_reference(base, recipe.file.parent) for base in known]
        unwrapped = [each.image if isinstance(each, DaemonReference) else each for each in parsed]
        self.bases = [each for each in unwrapped if isinstance(each, Reference)]

    def choose(self, use: ImageUse) -> Publication:
        """The publication to pin: the newest on the base, unless `to` or `previous` is set."""
        track = self._chosen or self._track_of(use)
        if self._previous and (promoted := self._promoted(track)):
            return self._promoted_before(promoted, track, use)
        if len(track.publications) > self._previous:
            return track.publications[self._previous]
        if track.publications:
            raise CheckError(
                f"the lock records nothing before {track.publications[0].tags[0]}",
                "There is no earlier digest to go back to.",
                self._place,
            )
        raise CheckError(
            f"the lock records nothing published on {track.base}",
            "Run `topstitch publish` first.",
            self._place,
        )

    def newest(self) -> list[Publication]:
        """The publication that `to` names, or else the newest on each of the recipe's bases."""
        tracks = [self._chosen] if self._chosen else self._tracks
        if found := [track.publications[0] for track in tracks if track.publications]:
            return found
        raise CheckError(
            f"the lock records nothing published on {', '.join(each.base for each in tracks)}",
            "Run `topstitch publish` first.",
            self._place,
        )

    def moved_to(self, publication: Publication) -> str | None:
        """The base that the recipe has moved to since this publication, if it has.

        None too for a publication that `to` names, since the user knows its age.
        """
        now = _base_for(publication, [track.base for track in self._tracks])
        return None if self._chosen or now == _without_digest(publication.base) else now

    def series(self, publication: Publication) -> set[str]:
        """The digests of all publications on the same track as this one, including its own."""
        own = next((each for each in self._tracks if publication in each.publications), None)
        return {each.digest for each in (own.publications if own else [publication])}

    def _promoted(self, track: ReleaseTrack) -> list[Publication]:
        """The track's publications that were promoted to the repository, newest first."""
        known = {each.digest: each for each in track.publications}
        history = self.lock.promoted_to(self._repository) if self._repository else []
        return [known[digest] for digest in history if digest in known]

    def _promoted_before(
        self, promoted: list[Publication], track: ReleaseTrack, use: ImageUse
    ) -> Publication:
        """The promoted publication to roll back to, normally the one before the latest."""
        last, age = promoted[0], track.publications.index
        newer = {each.digest for each in track.publications[: age(last)] if each not in promoted}
        if use.digest in newer:
            return last  # The lock records no promotion of the digest that is pinned now.
        if last in promoted[2:] and age(last) > age(promoted[1]):
            return last  # The last promotion was this very rollback.
        if earlier := [each for each in promoted if each != last]:
            return earlier[0]
        raise CheckError(
            f"the lock records nothing promoted to {self._repository} before {last.tags[0]}",
            "Promote an earlier digest with `topstitch promote --to TAG`, and pin it with --to.",
            self._place,
        )

    def _track_of(self, use: ImageUse) -> ReleaseTrack:
        """Work out which base a reference follows, by its digest or tag. Raises if unclear."""
        if len(self._tracks) == 1:
            return self._tracks[0]
        for clue in (_has_digest, _is_base, _has_tag, _starts_with_base_tag):
            fitting = [track for track in self._tracks if clue(track, use)]
            if len(fitting) == 1:
                return fitting[0]
        bases = ", ".join(track.base for track in self._tracks)
        raise UnsafeError(
            f"it does not tell which of the recipe's bases it follows ({bases})",
            "Name one with --to",
        )

    def _track_named(self, wanted: str) -> ReleaseTrack:
        """The track of the base that `--to` names, or one that starts at that tag or digest."""
        fitting = [
            track
            for track in self._tracks
            if wanted == split_reference(track.base)[1] or f"/{track.base}".endswith(f"/{wanted}")
        ]
        if len(fitting) == 1:
            return fitting[0]
        names = [track.base for track in self._tracks]
        for index, each in enumerate(self._all):
            if wanted in (each.digest, *each.tags) and not fitting:
                base = _base_for(each, names)
                earlier = [old for old in self._all[index:] if _base_for(old, names) == base]
                return ReleaseTrack(each.base, tuple(earlier))
        choices = dict.fromkeys([*names, *(each.tags[0] for each in self._all[:10])])
        raise InputError(
            f"{wanted} does not name one base, published tag or digest",
            f"Choose from: {', '.join(choices)}.",
            self._place,
        )


def _without_digest(reference: str) -> str:
    return reference.partition("@sha256:")[0]


def _base_for(publication: Publication, bases: list[str]) -> str | None:
    """Which of the recipe's current bases a publication belongs to, or None if unclear.

    If `bump` has replaced its base, that is the recipe's only base, or else the only one in the
    same repository.
    """
    built_on = _without_digest(publication.base)
    if built_on in bases:
        return built_on
    same_repository = [
        base for base in bases if split_reference(base)[0] == split_reference(built_on)[0]
    ]
    successors = bases if len(bases) == 1 else same_repository
    return successors[0] if len(successors) == 1 else None


def _has_digest(track: ReleaseTrack, use: ImageUse) -> bool:
    """Whether a reference has the digest of one of the track's publications, or of its base."""
    return any(
        use.digest in (each.digest, split_reference(each.base)[2]) for each in track.publications
    )


def _is_base(track: ReleaseTrack, use: ImageUse) -> bool:
    """Whether a reference names, by repository and tag, one of the track's bases."""
    names = [track.base, *(each.base for each in track.publications)]
    return use.repository is not None and any(
        tag == use.tag and is_same_repository(name, use.repository)
        for name, tag, _ in map(split_reference, names)
    )


def _has_tag(track: ReleaseTrack, use: ImageUse) -> bool:
    """Whether a reference has a tag of one of the track's publications."""
    return any(use.tag in each.tags for each in track.publications)


def _starts_with_base_tag(track: ReleaseTrack, use: ImageUse) -> bool:
    return f"{use.tag}-".startswith(f"{split_reference(track.base)[1]}-")
