"""Whose feed a run uses, and whose result a read gives. docs/reference/paddle.md has the rules, under "Threads".

There is no lock, which a fork could leave held. A caller that serves itself touches only its own desk, and the others
look at snapshots.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .callers import Caller, current_caller

Key = str | None  # an input's name, or RESULTS
RESULTS = None
_serials = itertools.count()


@dataclass(slots=True, eq=False)
class Letter:
    """One feed, or all the results of one run."""

    value: Any
    writer: int
    is_habit: bool = False  # the writer used its last one itself, so it probably means to use this one
    is_kept: bool = False  # used by its writer
    is_taken: bool = False  # used by another
    serial: int = field(default_factory=_serials.__next__)

    @property
    def is_waiting(self) -> bool:
        return not (self.is_kept or self.is_taken)


@dataclass(slots=True, eq=False)
class Desk:
    caller: Caller
    letters: dict[Key, Letter] = field(default_factory=dict)
    sources: dict[Key, int] = field(default_factory=dict)  # the writer that it last took each from
    notes: dict[str, dict[str, Letter]] = field(default_factory=dict)  # the shape or LoD of inputs that it has not fed

    def fed(self) -> set[Key]:
        return set(self.letters) - {RESULTS}

    def has_new_feed(self) -> bool:
        return any(key is not RESULTS and letter.is_waiting for key, letter in self.letters.copy().items())

    def put(self, key: Key, value: Any) -> Letter:
        last = self.letters.get(key)
        is_habit = bool(last and (last.is_kept or (last.is_habit and last.is_waiting)))
        letter = self.letters[key] = Letter(value, self.caller.number, is_habit)
        return letter


class Offer(NamedTuple):
    desk: Desk
    letter: Letter


class Exchange:
    def __init__(self) -> None:
        self._desks: dict[int, Desk] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Exchange, ()  # a copy of a predictor starts unfed, as a clone does

    def desk(self) -> Desk:
        caller = current_caller()
        if not (desk := self._desks.get(caller.number)):
            self._forget_ended()
            desk = self._desks[caller.number] = Desk(caller)
        return desk

    def desks(self) -> list[Desk]:
        return list(self._desks.copy().values())

    def find(self, me: Desk, key: Key) -> Offer | None:
        """Raises RuntimeError where more than one could be meant."""
        own = me.letters.get(key)
        if own:
            if own.is_taken and not own.is_kept and own.writer == me.caller.number and self._is_answered(me, key, own):
                raise _ambiguous(key)
            return Offer(me, own)
        if key is RESULTS and me.has_new_feed():  # which no result can have come from
            return None
        choices = self._choices(me, key)
        if len(choices) > 1:
            raise _ambiguous(key)
        return choices.pop() if choices else None

    def use(self, me: Desk, key: Key, letter: Letter) -> None:
        if letter.writer == me.caller.number:
            letter.is_kept = True
        else:
            letter.is_taken, me.sources[key] = True, letter.writer

    def start_run(self, me: Desk, names: Iterable[str]) -> tuple[dict[str, Letter], list[Desk]]:
        """Uses the feeds that there are. Also gives those who handed the work over, and so share its results."""
        offers = {name: offer for name in names if (offer := self.find(me, name))}
        clients = []
        for lender in {offer.desk for offer in offers.values()} - {me}:
            lent = {name for name, offer in offers.items() if offer.desk is lender}
            unlent = {key: letter for key, letter in lender.letters.copy().items() if key not in (*lent, RESULTS)}
            if not me.has_new_feed() and any(offers[name].letter.is_waiting for name in lent):
                for key, letter in unlent.items():
                    if letter.is_kept:  # the run would be part this lender's request, and part another's
                        raise _ambiguous(key)
                clients.append(lender)
            elif not unlent and (shared := lender.letters.get(RESULTS)) and shared.writer != lender.caller.number:
                lender.letters.pop(RESULTS, None)  # it supplies a constant, so no one run is its own
        for name, offer in offers.items():
            self.use(me, name, offer.letter)
        return {name: offer.letter for name, offer in offers.items()}, clients

    def _offers(self, me: Desk, key: Key) -> Iterator[Offer]:
        for desk in self.desks():
            if desk is not me and (letter := desk.letters.get(key)) and letter.writer == desk.caller.number:
                yield Offer(desk, letter)

    def _is_answered(self, me: Desk, key: Key, own: Letter) -> bool:
        """Whoever took our letter has written a newer one, and may be handing it back or may be about to use it."""
        return (key is RESULTS or not me.has_new_feed()) and any(
            letter.is_waiting and letter.serial > own.serial and desk.sources.get(key) == own.writer
            for desk, letter in self._offers(me, key)
        )

    def _choices(self, me: Desk, key: Key) -> set[Offer]:
        """What a caller may mean, that has no letter of its own."""
        offers = set(self._offers(me, key))
        familiar = {offer for offer in offers if offer.letter.writer == me.sources.get(key)}
        # One who feeds the same inputs as we do is making requests of its own, and is not supplying ours.
        supplied = offers if key is RESULTS else {offer for offer in offers if not offer.desk.fed() & me.fed()}
        if not supplied:
            return familiar or offers
        if waiting := {offer for offer in supplied if offer.letter.is_waiting}:
            desk, letter = next(iter(waiting))
            may_be_private = me.has_new_feed() or (letter.is_habit and familiar)
            return waiting | (familiar or supplied) if may_be_private and not desk.caller.has_ended else waiting
        handed = max((offer.letter.serial for offer in supplied if offer.letter.is_taken), default=-1)
        if familiar:
            since = max(handed, *(offer.letter.serial for offer in familiar))
            return familiar | {offer for offer in supplied if offer.letter.serial == since}
        return {offer for offer in supplied if offer.letter.serial >= handed}

    def _forget_ended(self) -> None:
        """Keeps the last two letters of each kind, since two are as ambiguous as more."""
        ended = [desk for desk in self.desks() if desk.caller.has_ended]
        kinds: dict[object, list[tuple[int, int]]] = {}
        for desk in ended:
            for key, letter in desk.letters.copy().items():
                kind = key, letter.is_kept, letter.is_taken, letter.writer == desk.caller.number
                kinds.setdefault(kind, []).append((letter.serial, desk.caller.number))
            for name in desk.notes:
                kinds.setdefault(name, []).append((desk.caller.number, desk.caller.number))
        needed = {number for kind in kinds.values() for _, number in sorted(kind)[-2:]}
        for desk in ended:
            if desk.caller.number not in needed:
                self._desks.pop(desk.caller.number, None)


def _ambiguous(key: Key) -> RuntimeError:
    what = "several threads or tasks have run" if key is RESULTS else f"several threads or tasks have fed {key!r}"
    return RuntimeError(
        f"{what} on this predictor, and it is not clear whose is meant: feed, run and read on one thread, "
        "or give each request a clone of the predictor"
    )
