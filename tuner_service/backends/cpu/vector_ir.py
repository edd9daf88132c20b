"""Writes the body of one dispatch in the vector dialect, on flat buffers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tuner_service.compiler.text import Writer, commas, literal

_ELEMENTS_PER_WORKGROUP = 16_384


@dataclass(frozen=True)
class Buffer:
    name: str
    size: int
    dtype: str

    @property
    def type(self) -> str:
        # Several tensors can share one allocation.
        return f"memref<{self.size}x{self.dtype}, strided<[1], offset: ?>>"


def vector(lanes: int, dtype: str) -> str:
    return f"vector<{lanes}x{dtype}>"


def workgroups_for(elements: int, most: int) -> int:
    """For a dispatch that does little more than move them."""
    return min(most, -(-elements // _ELEMENTS_PER_WORKGROUP))


class VectorWriter(Writer):
    """`buffers` are the dispatch's inputs and then its result."""

    def __init__(self, buffers: Sequence[tuple[int, str]]) -> None:
        super().__init__()
        self.buffers = [Buffer(f"%buffer{i}", *each) for i, each in enumerate(buffers)]
        self.grid = 1, 1, 1
        self._constants: dict[str, str] = {}

    def hoisted(self, text: str) -> str:
        return self._constants.setdefault(text, f"%c{len(self._constants)}")

    def index(self, value: int) -> str:
        return self.hoisted(f"arith.constant {value} : index")

    def zeros(self, lanes: int, dtype: str) -> str:
        return self.hoisted(f"arith.constant dense<{literal(0, dtype)}> : {vector(lanes, dtype)}")

    def first_lanes(self, count: int, lanes: int) -> str:
        return self.hoisted(f"vector.constant_mask [{count}] : {vector(lanes, 'i1')}")

    def arith(self, name: str, left: str, right: int) -> str:
        return self.op(f"arith.{name} {left}, {self.index(right)} : index")

    def linear(self, terms: Iterable[tuple[str, int]], constant: int = 0) -> str:
        parts = [name if c == 1 else self.arith("muli", name, c) for name, c in terms if c]
        total, *rest = parts + ([self.index(constant)] if constant or not parts else [])
        for part in rest:
            total = self.op(f"arith.addi {total}, {part} : index")
        return total

    def digits(self, number: str, sizes: Sequence[int]) -> list[str]:
        """Of a mixed-radix number, the most significant first."""
        found = []
        for size in reversed(sizes):
            found.append(self.arith("remui", number, size))
            number = self.arith("divui", number, size)
        return found[::-1]

    def share(self, part: str, parts: int, size: int) -> tuple[str, str]:
        """The bounds of one of nearly equal parts of a range."""
        start, end = (self.linear([(part, size)], extra) for extra in (0, size))
        return self.arith("divui", start, parts), self.arith("divui", end, parts)

    def workgroup(self, count: int) -> str:
        self.grid = count, 1, 1
        return self.op("stream.dispatch.workgroup.id[0] : index")

    @contextmanager
    def loop(self, start: str, end: str, step: int = 1) -> Iterator[str]:
        counter = self.name()
        with self.region(f"scf.for {counter} = {start} to {end} step {self.index(step)}"):
            yield counter

    def peel(self, at: str, size: int, tile: int, write: Callable[[int], None]) -> None:
        """The last tile of a loop gets code of its own if it is a smaller one."""
        self.last_apart(at, -(-size // tile), tile, size % tile or tile, write)

    def last_apart(
        self, at: str, count: int, usual: int, last: int, write: Callable[[int], None]
    ) -> None:
        if count == 1 or usual == last:
            write(last)
            return
        before = self.op(f"arith.cmpi ult, {at}, {self.index(count - 1)} : index")
        with self.region(f"scf.if {before}"):
            write(usual)
        with self.region("else"):
            write(last)

    def load(self, buffer: Buffer, at: str, lanes: int, mask: str | None = None) -> str:
        place, kind = f"{buffer.name}[{at}]", vector(lanes, buffer.dtype)
        if not mask:
            return self.op(f"vector.load {place} : {buffer.type}, {kind}")
        types = f"{buffer.type}, {vector(lanes, 'i1')}, {kind} into {kind}"
        zeros = self.zeros(lanes, buffer.dtype)
        return self.op(f"vector.maskedload {place}, {mask}, {zeros} : {types}")

    def store(self, value: str, buffer: Buffer, at: str, lanes: int, mask: str | None) -> None:
        place, kind = f"{buffer.name}[{at}]", vector(lanes, buffer.dtype)
        if mask:
            types = f"{buffer.type}, {vector(lanes, 'i1')}, {kind}"
            self.line(f"vector.maskedstore {place}, {mask}, {value} : {types}")
        else:
            self.line(f"vector.store {value}, {place} : {buffer.type}, {kind}")

    def function(self, name: str) -> str:
        """IREE is told to leave it as it is and hand it to LLVM."""
        out = Writer()
        bindings = commas(f"%binding{i}: !stream.binding" for i in range(len(self.buffers)))
        info = "#iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline>"
        start = self.index(0)
        with out.region(f"func.func @{name}({bindings}) attributes {{translation_info = {info}}}"):
            for text, constant in self._constants.items():
                out.line(f"{constant} = {text}")
            for i, buffer in enumerate(self.buffers):
                span = f"stream.binding.subspan %binding{i}[{start}] : !stream.binding"
                out.line(f"{buffer.name} = {span} -> {buffer.type}")
            out.lines(self.text)
            out.line("return")
        return out.text
