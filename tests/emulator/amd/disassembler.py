"""LLVM's disassembler, through its C interface: only the code that runs is ever decoded."""

import ctypes
from functools import cache

LIBRARY = "libLLVM-22.so"  # The first that Debian has which knows gfx950.
LONGEST = 16


@cache
def _llvm() -> ctypes.CDLL:
    try:
        llvm = ctypes.CDLL(LIBRARY)
    except OSError as error:
        raise NotImplementedError(f"AMD code needs the package llvm-22: {error}") from None
    for part in ("TargetInfo", "TargetMC", "Disassembler"):
        getattr(llvm, f"LLVMInitializeAMDGPU{part}")()
    llvm.LLVMCreateDisasmCPUFeatures.restype = ctypes.c_void_p
    return llvm


@cache
def _context(arch: str, lanes: int) -> ctypes.c_void_p:
    # Without real-true16, the upper half of a register is printed as another register.
    features = "" if arch.startswith("gfx9") else f"+real-true16,+wavefrontsize{lanes}"
    names = b"amdgcn-amd-amdhsa", arch.encode(), features.encode()
    return ctypes.c_void_p(_llvm().LLVMCreateDisasmCPUFeatures(*names, None, 0, None, None))


def disassemble(code: bytes, arch: str, lanes: int) -> tuple[str, int]:
    """The text and size of the instruction that `code` starts with."""
    text = ctypes.create_string_buffer(512)
    size = _llvm().LLVMDisasmInstruction(
        _context(arch, lanes),
        code,
        ctypes.c_uint64(len(code)),
        ctypes.c_uint64(0),
        text,
        ctypes.c_size_t(len(text)),
    )
    return (text.value.decode().strip(), size) if size else (f"undecodable_{code[:8].hex()}", 4)
