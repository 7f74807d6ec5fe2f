"""What earlier traces of one call found out too late to use. The function is traced until one learns nothing."""

from __future__ import annotations

from collections.abc import Hashable
from enum import IntEnum
from typing import Any

# Where objects come from: a place in the source, or a path to one of the caller's.
Site = Any


class Restart(Exception):
    """This trace cannot go on with what it has just learned."""


class Level(IntEnum):
    """How the objects of a site are kept. Each starts at the cheapest that might do."""

    # As variables. They exist only while compiling.
    SPREAD = 0
    # A container of numbers, as arrays.
    PACKED = 1
    # As real Python objects.
    LIVE = 2
    # As variables, since they hold what no real object can. Loops that grow them must be unrolled.
    PINNED = 3


class Lessons:
    def __init__(self) -> None:
        self.levels: dict[Site, Level] = {}
        # For each site, the forms of what its objects hold in each of their slots.
        self.contents: dict[Site, dict[str, Any]] = {}
        # For the objects of a library: one to try calls on.
        self.examples: dict[Site, Any] = {}
        # The types of the objects that were found inside others.
        self.nested_kinds: set[type] = set()
        self.recursive: set[Hashable] = set()
        # The assignments whose sides turned out to overlap, each with whether they then lie in one memory.
        self.overlapping: dict[Site, bool] = {}
        # Once there is a callback: what it must not rebind, each with whether its items were read too.
        self.watched: dict[Any, bool] | None = None
        # The sites that are packed only for speed, and would serve as real objects too.
        self.optional: set[Site] = set()
        self._leaders: dict[Site, Site] = {}
        # The sites whose contents this trace has relied on, and whether those have grown since.
        self.relied_on: set[Site] = set()
        self.outdated = False

    def start_trace(self) -> None:
        self.relied_on.clear()
        self.outdated = False

    def leader(self, site: Site) -> Site:
        """Sites whose objects meet in one variable share their contents."""
        while site in self._leaders:
            site = self._leaders[site]
        return site

    def follow(self, site: Site, leader: Site) -> None:
        self._leaders[site] = leader

    def level(self, site: Site) -> Level:
        return self.levels.get(site, Level.SPREAD)

    def give_up_packing(self) -> bool:
        """After a refusal, make real what need not be packed. Return whether there was any."""
        sites = [site for site in self.optional if self.level(site) < Level.LIVE]
        self.levels.update(dict.fromkeys(sites, Level.LIVE))
        return bool(sites)

    def require(self, sites: tuple[Site, ...], level: Level) -> None:
        """Start again with the sites at `level`, unless that would change nothing or is ruled out."""
        levels = [self.level(site) for site in sites]
        if levels and min(levels) < level and (level is Level.PINNED or Level.PINNED not in levels):
            self.levels.update((site, max(old, level)) for site, old in zip(sites, levels, strict=True))
            raise Restart
