"""Integer arithmetic and casts on vectors."""

from tuner_service.compiler.text import signless

from ...vector_ir import vector
from ..program import Program


class Lanes:
    def __init__(self, out: Program, count: int) -> None:
        self._out, self._count = out, count

    def _kind(self, dtype: str) -> str:
        return vector(self._count, signless(dtype))

    def op(self, name: str, one: str, other: str | int, dtype: str = "i32") -> str:
        kind = self._kind(dtype)
        if isinstance(other, int):
            other = self._out.hoisted(f"arith.constant dense<{other}> : {kind}")
        return self._out.op(f"arith.{name} {one}, {other} : {kind}")

    def cast(self, name: str, value: str, source: str, target: str) -> str:
        if source == target:
            return value
        return self._out.op(f"arith.{name} {value} : {self._kind(source)} to {self._kind(target)}")

    def wide(self, value: str, source: str, target: str = "i32") -> str:
        """The same numbers. The way to f32 leads through i32, whose conversion every CPU has."""
        if target == "f32" and source in ("i8", "u8", "i32"):
            return self.cast("sitofp", self.wide(value, source), "i32", target)
        name = "extf" if target == "f32" else "extui" if source == "u8" else "extsi"
        return self.cast(name, value, source, target)

    def split(self, words: str, depth: int, word: str = "i32") -> str:
        """Each lane as `depth` narrower ones. MLIR miscompiles a `vector.bitcast` of a widening."""
        parts = vector(self._count * depth, f"i{int(word[1:]) // depth}")
        return self._out.op(f"llvm.bitcast {words} : {self._kind(word)} to {parts}")

    def joined(self, parts: str, depth: int, word: str = "i32") -> str:
        kind = vector(self._count * depth, f"i{32 // depth}")
        return self._out.op(f"llvm.bitcast {parts} : {kind} to {self._kind(word)}")
