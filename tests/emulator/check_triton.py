"""`make emulator-check`. These kernels are right on hardware, so a failure is the emulator's."""

import re

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl

from . import ARCHS
from .direct import run_kernel
from .errors import Fault
from .triton_product import compile_kernel, compile_product

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "i8": np.int8}
M, N, K = 144, 80, 272  # Ragged for every tile.
LAYOUTS = pytest.mark.parametrize("k_last", [True, False], ids=["nk", "kn"])


def run(compiled, arch, arguments, grid=1, image=None):
    image = image or compiled.asm.get("hsaco") or compiled.asm["ptx"].encode()
    threads = compiled.metadata.num_warps * compiled.metadata.warp_size
    options = {"grid": grid, "shared": compiled.metadata.shared, "counters": True}
    return run_kernel(image, arch, arguments, threads=threads, **options)


def assert_exact(compiled, arch, dtype, tile, k_last, image=None):
    rng = np.random.default_rng(0)
    a, b = rng.integers(-9, 10, (M, K)), rng.integers(-9, 10, (K, N))
    c = np.full((M, N), 12345, np.int32 if dtype == "i8" else np.float32)
    factors = [each.astype(DTYPES[dtype]) for each in (a, b.T if k_last else b)]
    grid = -(-M // tile[0]) * -(-N // tile[1])
    facts = run(compiled, arch, [*factors, c, M, N, K], grid, image)
    np.testing.assert_array_equal(c, a @ b)
    return facts


@LAYOUTS
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("tile", "warps", "stages"), [((64, 64, 32), 4, 3), ((128, 32, 64), 8, 4)])
def test_sm_80(dtype, tile, warps, stages, k_last):
    compiled = compile_product("sm_80", dtype, tile, warps, stages, k_last=k_last)
    for used in ("cp.async.cg", "cp.async.wait_group", "ldmatrix", "mma.sync"):
        assert used in compiled.asm["ptx"]
    counters = assert_exact(compiled, "sm_80", dtype, tile, k_last)["counters"]
    # Triton swizzles shared memory so that ldmatrix meets no conflict.
    matrices = [row for row in counters["instructions"] if row["text"].startswith("ldmatrix")]
    assert any(row["main_loop"] for row in matrices)
    assert not any(row["conflicts"] for row in matrices)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (r"cp\.async\.wait_group\s+\d+", "cp.async.wait_group 99", "before the wait"),
        (r"bar(rier)?\.sync\s+0;", "", "no barrier"),
    ],
)
def test_a_broken_pipeline_is_a_fault(right, wrong, message):
    tile = (64, 64, 32)
    compiled = compile_product("sm_80", "f16", tile, 4, 3)
    broken = re.sub(right, wrong, compiled.asm["ptx"]).encode()
    with pytest.raises(Fault, match=message):
        assert_exact(compiled, "sm_80", "f16", tile, True, broken)


@LAYOUTS
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("tile", [(64, 64, 64), (16, 64, 64)])
@pytest.mark.parametrize("arch", ["gfx942", "gfx950", "gfx1100", "gfx1201"])
def test_amd(arch, dtype, tile, k_last):
    compiled = compile_product(arch, dtype, tile, 4, 2, k_last=k_last)
    if arch.startswith("gfx9") or dtype != "f32":
        assert re.search("v_(mfma|wmma)", compiled.asm["amdgcn"])
    assert_exact(compiled, arch, dtype, tile, k_last)


def test_sm_90():
    """A tile this small takes mma.sync, since wgmma needs 64 rows."""
    tile = (32, 64, 32)
    assert_exact(compile_product("sm_90", "f16", tile, 4, 3), "sm_90", "f16", tile, True)


@triton.jit
def across_lanes(x, out, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    values = tl.load(x + rows * COLUMNS + columns)
    total = tl.sum(values, 1)[:, None] + tl.max(values, 0)[None, :] + tl.cumsum(values, 1)
    tl.store(out + columns * ROWS + rows, total)


@pytest.mark.parametrize("shape", [(4, 256), (16, 32), (64, 8)])
@pytest.mark.parametrize("arch", ARCHS)
def test_reductions_and_scans(arch, shape):
    """They move values between lanes: shfl, DPP, permutes and swizzles."""
    constants = {"ROWS": shape[0], "COLUMNS": shape[1]}
    compiled = compile_kernel(across_lanes, arch, {"x": "*fp32", "out": "*fp32"}, constants)
    x = np.random.default_rng(0).integers(-99, 100, shape).astype(np.float32)
    out = np.zeros(shape[::-1], np.float32)
    run(compiled, arch, [x, out])
    np.testing.assert_array_equal(out.T, x.sum(1)[:, None] + x.max(0) + x.cumsum(1))
