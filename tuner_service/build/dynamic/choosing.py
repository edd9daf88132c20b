"""The entry point, which passes its arguments to the function that was built for their sizes.

It deals in buffer views, as a caller would: IREE cannot type a tensor function with two callers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tuner_service.compiler.text import Writer, commas, quoted

GENERAL = "tuner.general"
"""Marks a function for all unlisted sizes, with the name of its entry point."""
VIEW = "!hal.buffer_view"
Sizes = Mapping[str, int]


@dataclass(frozen=True)
class Choices:
    places: Mapping[str, Sequence[tuple[int, int]]]
    """The arguments and axes that have each symbolic size."""
    sizes: Sequence[Sizes]
    """Each has a function, and one more takes all other sizes."""


def symbol_at(argument: int, axis: int) -> str:
    """MLIR has no names for dynamic sizes."""
    return f"arg{argument}:{axis}" if axis else "batch"


def function_for(name: str, place: int) -> str:
    return f"{name}.{place}"


class EntryPoint(Writer):
    """Its text is the function, and then declarations of those that it calls."""

    def __init__(self, name: str, arguments: int, results: int, choices: Choices) -> None:
        super().__init__()
        self._choices, self._count = choices, results
        self._functions = [
            f"@{quoted(function_for(name, place))}" for place in range(len(choices.sizes) + 1)
        ]
        self._given = [f"%arg{i}" for i in range(arguments)]
        self._types = f"({commas([VIEW] * results)})"
        declared = commas(f"{name}: {VIEW}" for name in self._given)
        head = f"util.func public @{quoted(name)}({declared}) -> {self._types}"
        with self.region(f"{head} attributes {{iree.abi.stub, {GENERAL}}}"):
            self._end("util.return", self._choose(0))
        views = commas([VIEW] * arguments)
        for function in self._functions:
            self.line(f"util.func private {function}({views}) -> {self._types}")

    def _choose(self, place: int) -> list[str]:
        """Among the functions from that one on."""
        if place == len(self._choices.sizes):
            return self._call(place)
        name, condition = self.name(), self._has(self._choices.sizes[place])
        with self.region(f"{name}:{self._count} = scf.if {condition} -> {self._types}"):
            self._end("scf.yield", self._call(place))
            self.line("} else {")
            self._end("scf.yield", self._choose(place + 1))
        return self._each(name)

    def _has(self, sizes: Sizes) -> str:
        holds = self.op("arith.constant true")
        for symbol, size in sizes.items():
            for argument, axis in self._choices.places[symbol]:
                dim = self.op(f"hal.buffer_view.dim<%arg{argument} : {VIEW}>[{axis}] : index")
                equal = self.op(f"arith.cmpi eq, {dim}, {self.constant(size, 'index')} : index")
                holds = self.op(f"arith.andi {holds}, {equal} : i1")
        return holds

    def _call(self, place: int) -> list[str]:
        name, taken = self.name(), commas([VIEW] * len(self._given))
        call = f"util.call {self._functions[place]}({commas(self._given)})"
        self.line(f"{name}:{self._count} = {call} : ({taken}) -> {self._types}")
        return self._each(name)

    def _each(self, name: str) -> list[str]:
        return [f"{name}#{i}" for i in range(self._count)]

    def _end(self, op: str, views: Sequence[str]) -> None:
        self.line(f"{op} {commas(views)} : {commas([VIEW] * len(views))}")
