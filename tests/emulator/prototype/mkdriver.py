# ruff: noqa
# fmt: off
"""Builds libcuda.so and libamdhip64.so in the folder given."""
import subprocess
import sys
from pathlib import Path

both = lambda names: " ".join(f"cu{n} hip{n}" for n in names.split())
TABLE = {
    "ok": both("DevicePrimaryCtxRelease EventDestroy EventQuery EventRecord EventSynchronize FuncSetAttribute MemPoolDestroy MemPoolSetAttribute MemPoolTrimTo MemPrefetchAsync ModuleUnload StreamDestroy StreamSynchronize StreamWaitEvent") + " hipSetDevice hipGetLastError hipDeviceEnablePeerAccess",
    "handle": both("DevicePrimaryCtxRetain EventCreate MemPoolCreate") + " cuStreamCreate hipStreamCreateWithFlags hipEventCreateWithFlags",
    "zero": both("MemPoolGetAttribute"),
    "cuMemAlloc": "cuMemAllocFromPoolAsync hipMalloc hipMallocAsync hipMallocFromPoolAsync",
    "cuMemHostAlloc": "cuMemAllocManaged hipMallocManaged hipHostMalloc",
    "release": "cuMemFree cuMemFreeHost cuMemFreeAsync hipFree hipFreeAsync hipHostFree",
    "track": "cuMemHostRegister hipHostRegister", "untrack": "cuMemHostUnregister hipHostUnregister",
    "cuMemHostGetDevicePointer": "hipHostGetDevicePointer",
    "cuMemcpyAsync": both("MemcpyHtoDAsync") + " hipMemcpy", "cuMemsetD8Async": "hipMemset hipMemsetAsync",
    "cuModuleLoadDataEx": "hipModuleLoadData", "cuLaunchKernel": "hipModuleLaunchKernel",
    "unsupported": "hipLaunchKernel hipModuleGetGlobal " + " ".join("hipGraph" + n for n in "AddEmptyNode AddEventRecordNode AddKernelNode AddMemsetNode Create Destroy ExecDestroy Instantiate Launch".split()),
}
out = Path(sys.argv[1])
out.mkdir(parents=True, exist_ok=True)
(out / "aliases.h").write_text("".join(f"ALIAS({f}, {n})\n" for f, names in TABLE.items() for n in names.split()))
for name in ("libcuda.so", "libamdhip64.so"):
    source = Path(__file__).with_name("driver.c")
    subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-I", out, source, "-o", out / name, "-ldl", "-lpthread"], check=True)
