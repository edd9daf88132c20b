"""Kernels in CUDA C++: a source file with generated constants and functions put before it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources

from tuner_service.compiler.text import commas

from ...nvrtc import compile_ptx
from ..computation import Computation
from ..unaligned import sum_each_element
from .inline import CONSTRAINTS, Inline

_ENTRY = "convolve"


@dataclass(frozen=True)
class CudaKernel:
    source: str
    arch: str
    threads: int
    workgroups: int
    shared_bytes: int
    unknowns: Sequence[str] = ()

    def text(self, name: str) -> str:
        return re.sub(rf"\b{_ENTRY}\b", name, compile_ptx(self.source, self.arch), count=1)


def source(
    file: str, computation: Computation, tensors: int, threads: int, generated: Sequence[str]
) -> str:
    """`generated` is what that file says it needs. It defines `run`, which the kernel calls."""
    folder = resources.files(__name__)
    slow = Inline("sum_each_element", tensors)
    sum_each_element(slow, computation, threads)
    names = [f"p{i}" for i in range(tensors)]
    return f"""namespace {{
typedef {"float" if computation.sum_type == "f32" else "int"} Sum;
#define SUM "{CONSTRAINTS[computation.sum_type]}"
{constants({"TENSORS": tensors, "THREADS": threads})}
{folder.joinpath("common.cuh").read_text()}
{slow.definition()}
{"".join(generated)}
{folder.joinpath(file).read_text()}
}}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
{_ENTRY}({commas(f"char* {name}" for name in names)}) {{
  const Tensors tensors = {{{commas(names)}}};
  if (is_aligned(tensors)) run(tensors);
  else sum_each_element(tensors);
}}
"""


def constants(values: Mapping[str, int]) -> str:
    return "".join(f"static constexpr int {name} = {int(v)};\n" for name, v in values.items())


def struct(name: str, *members: str) -> str:
    return f"struct {name} {{\n{''.join(members)}}};\n"
