"""The instructions that add a few exact products to each 32-bit sum. None of them saturates."""

from collections.abc import Set
from dataclasses import dataclass

from tuner_service.problem import Conv

from ...vector_ir import vector
from ..program import Program


@dataclass(frozen=True)
class Dot:
    name: str
    x: str
    """What it reads the source as. With i16, both zero points are subtracted beforehand."""
    intrinsic: str = ""
    accumulates: bool = True

    @property
    def depth(self) -> int:
        """The channels in a word."""
        return 2 if self.x == "i16" else 4

    @property
    def element(self) -> str:
        return f"i{32 // self.depth}"

    def multiply_add(self, out: Program, x: str, w: str, total: str, lanes: int) -> str:
        words, parts = vector(lanes, "i32"), vector(lanes * self.depth, self.element)
        x, w = (out.op(f"llvm.bitcast {each} : {words} to {parts}") for each in (x, w))
        call = f'llvm.call_intrinsic "llvm.{self.intrinsic}"'
        if self.accumulates:
            return out.op(f"{call}({total}, {x}, {w}) : ({words}, {parts}, {parts}) -> {words}")
        if self.intrinsic:
            sums = out.op(f"{call}({x}, {w}) : ({parts}, {parts}) -> {words}")
        else:
            wide = vector(2 * lanes, "i32")
            x, w = (out.op(f"arith.extsi {each} : {parts} to {wide}") for each in (x, w))
            products = out.op(f"arith.muli {x}, {w} : {wide}")
            even, odd = (out.pick(products, wide, range(i, 2 * lanes, 2)) for i in (0, 1))
            sums = out.op(f"arith.addi {even}, {odd} : {words}")
        return out.op(f"arith.addi {total}, {sums} : {words}")


_PAIRS = {
    16: ("avx512bw", "x86.avx512.pmaddw.d.512"),
    8: ("avx2", "x86.avx2.pmadd.wd"),
    4: ("sse2", "x86.sse2.pmadd.wd"),
}


def best_dot(conv: Conv, features: Set[str], lanes: int) -> Dot:
    """Bytes go twice as fast, but only a signed filter with no zero point fits in them."""
    bytewise = conv.filter_dtype == "i8" and not conv.operands[1].has("zero_point")
    if (lanes, True) in ((16, "avx512vnni" in features), (8, "avxvnni" in features)):
        name, x = ("vpdpbusd", "u8") if bytewise else ("vpdpwssd", "i16")
        return Dot(name, x, f"x86.avx512.{name}.{32 * lanes}")
    if bytewise and "dotprod" in features:
        return Dot("sdot", "i8", "aarch64.neon.sdot")
    needed, intrinsic = _PAIRS[lanes]
    if needed in features:
        return Dot("vpmaddwd", "i16", intrinsic, accumulates=False)
    return Dot("widening", "i16", accumulates=False)
