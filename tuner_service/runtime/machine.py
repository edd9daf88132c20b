"""One device, through IREE's runtime. Buffers stay on the device between calls."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import iree.runtime as rt
import ml_dtypes  # noqa: F401  It gives NumPy the name bfloat16.
import numpy as np

from tuner_service.errors import InputError
from tuner_service.problem.reference import Array
from tuner_service.process.waking import without_preempting

from .cases import decode, encode
from .cuda_tensors import CudaTensor
from .stopwatch import Sample, Sampler, on_the_wall, on_this_thread

_ELEMENTS = {"bool": "BOOL_8", "bfloat16": "BFLOAT_16"}
_ELEMENTS |= {f"float{bits}": f"FLOAT_{bits}" for bits in (16, 32, 64)}
# IREE takes a signless integer for any other.
_ELEMENTS |= {
    f"{kind}{bits}": f"INT_{bits}" for bits in (8, 16, 32, 64) for kind in ("uint", "int")
}
_ELEMENT_OF = {np.dtype(kind): getattr(rt.HalElementType, name) for kind, name in _ELEMENTS.items()}
_DTYPE_OF = {int(element): dtype for dtype, element in _ELEMENT_OF.items()}
_DTYPE_OF |= {
    int(getattr(rt.HalElementType, f"{sign}INT_{bits}")): np.dtype(f"{kind}{bits}")
    for sign, kind in (("S", "int"), ("U", "uint"))
    for bits in (8, 16, 32, 64)
}
# Without HOST_CACHED it would be write-combined, and slow to read.
_STAGING = ("HOST_LOCAL", "HOST_CACHED", "DEVICE_VISIBLE")
_ALIGNMENT = 64
"""What IREE's CPU kernels assume of an argument."""
_IN_HOST = int(rt.MemoryType.DEVICE_LOCAL | rt.MemoryType.HOST_VISIBLE)
_NOT_OURS = int(rt.BufferUsage.SHARING_IMMUTABLE)
"""Marks a constant or a borrowed argument, and so any result that is a view of one."""
_BORROWED = int(rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING) | _NOT_OURS

Waiting = Callable[[], AbstractContextManager[None]]


class Machine:
    def __init__(self, uri: str, threads: int | None = None, *, pooled: bool = False) -> None:
        """With `pooled`, a GPU reuses a call's temporary memory in the next, as HIP always does."""
        if uri.startswith("local-task") and threads:
            rt.flags.parse_flags(f"--task_topology_max_group_count={threads}")
        # Vulkan's URIs take a path but no ordinal, so a device is opened by its place in the list.
        name, _, ordinal = uri.partition("://")
        allocators = []
        if pooled and name == "cuda":
            # The driver's own pool keeps nothing, and hides its allocations from any other.
            rt.flags.parse_flags("--cuda_async_allocations=false")
            allocators.append("caching")
        driver = rt.get_driver(name)
        listed = driver.query_available_devices()[int(ordinal or 0)]
        self._device = driver.create_device(listed["device_id"], allocators=allocators)
        self._stopwatch = on_this_thread if name == "local-sync" else on_the_wall
        self._waiting: Waiting = without_preempting if name == "local-task" else nullcontext
        self.is_host = name.startswith("local")
        self.card = int(ordinal or 0) if name == "cuda" else None
        self.has_lent = False
        """Whether another library may have work queued on memory that it got from here."""
        self._instance = rt.VmInstance()
        self._hal = rt.create_hal_module(self._instance, self._device)

    def trim(self) -> None:
        """Frees the pooled memory that is not in use."""
        self._device.allocator.trim()

    def upload(self, values: Array, dtype: str) -> Any:
        """The view keeps the sign of its type, for `download`."""
        array = encode(values, dtype)
        return _signed(self._copied(array), array.dtype) if dtype == "u8" else self._copied(array)

    def allocate(self, size: int) -> Any:
        """As a module does for its result."""
        kinds = int(rt.MemoryType.DEVICE_LOCAL), int(rt.BufferUsage.DEFAULT)
        return self._device.allocator.allocate_buffer(*kinds, size)

    def download(self, view: Any) -> Array:
        if view.element_type not in _DTYPE_OF:
            raise InputError(f"only results of {', '.join(_ELEMENTS)} can be read back")
        return decode(self._bytes_of(view).view(_DTYPE_OF[view.element_type])).reshape(view.shape)

    def argument(self, array: Array) -> Any:
        """On the CPU it may be the array's own memory, so the caller keeps that alive."""
        bits = array.view(f"u{array.itemsize}")
        if self.is_host and bits.flags.carray and bits.size and not bits.ctypes.data % _ALIGNMENT:
            buffer = self._device.allocator.import_host_allocation(bits, _IN_HOST, _BORROWED)
            return rt.HalBufferView(buffer, array.shape, _ELEMENT_OF[array.dtype])
        return self._copied(array)

    def result(self, view: Any, declared: np.dtype[Any]) -> Array:
        """The caller's own. The view knows its type but for the sign, which `declared` gives."""
        dtype, shape = _DTYPE_OF.get(view.element_type, declared), view.shape
        if _ELEMENT_OF.get(declared) == view.element_type:
            dtype = declared
        if 0 in shape:
            return np.empty(shape, dtype)
        if not self.is_host:
            return self._bytes_of(view).view(dtype).reshape(shape)
        array: Array = view.map().asarray(shape, dtype)
        return array.copy() if view.get_buffer().allowed_usage() & _NOT_OURS else array

    def borrow(self, capsule: object) -> CudaTensor:
        """Of a DLPack capsule of this card's."""
        view = self._device.from_dlpack_capsule(capsule)
        if view.element_type not in _DTYPE_OF:
            raise ValueError("its type is none that a model takes")
        return self.lend(view, _DTYPE_OF[view.element_type])

    def lend(self, view: Any, dtype: np.dtype[Any]) -> CudaTensor:
        assert self.card is not None
        self.has_lent = True
        return CudaTensor(self._device, self.card, _signed(view, dtype), dtype)

    def on_card(self, tensor: CudaTensor) -> Any:
        """As an argument. One that is not aligned as IREE's kernels assume is copied there."""
        buffer = tensor.view.get_buffer()
        if not is_aligned(tensor):
            source, buffer = buffer, self.allocate(len(tensor.memory))
            self.copy(source, buffer)
        return rt.HalBufferView(buffer, tensor.shape, _ELEMENT_OF[tensor.dtype])

    def copy(self, source: Any, target: Any) -> None:
        semaphore = self._device.create_semaphore(0)
        start, done = (rt.HalFence.create_at(semaphore, step) for step in (0, 1))
        self._device.queue_copy(source, target, start, done)
        done.wait()

    def _copied(self, array: Array) -> Any:
        return self._device.allocator.allocate_buffer_copy(
            memory_type=rt.MemoryType.DEVICE_LOCAL,
            allowed_usage=rt.BufferUsage.DEFAULT,
            device=self._device,
            buffer=np.asarray(array.view(f"u{array.itemsize}"), order="C"),
            element_type=_ELEMENT_OF[array.dtype],
        )

    def _bytes_of(self, view: Any) -> Array:
        """Through a staging buffer: `DeviceArray.to_host` fails on Vulkan."""
        staging = self._device.allocator.allocate_buffer(
            memory_type=sum(int(getattr(rt.MemoryType, name)) for name in _STAGING),
            allowed_usage=int(rt.BufferUsage.TRANSFER_TARGET | rt.BufferUsage.MAPPING_SCOPED),
            allocation_size=view.get_buffer().byte_length(),
        )
        self.copy(view.get_buffer(), staging)
        return np.array(staging.map().asarray([view.byte_length], np.dtype(np.uint8)))

    def load(
        self, vmfb: bytes, function: str = "main", parameters: Sequence[Any] = ()
    ) -> "Program":
        return self.start(self.read(vmfb), function, parameters)

    def read(self, vmfb: bytes) -> Any:
        return rt.VmModule.copy_buffer(self._instance, vmfb)

    def start(self, module: Any, function: str, parameters: Sequence[Any] = ()) -> "Program":
        loaders = (
            [rt.create_io_parameters_module(self._instance, *parameters)] if parameters else []
        )
        context = rt.VmContext(self._instance, modules=[*loaders, self._hal, module])
        return Program(context, module.lookup_function(function), self._stopwatch, self._waiting)


def _signed(view: Any, dtype: np.dtype[Any]) -> Any:
    """With an element type that is not signless."""
    element = next(code for code, each in reversed(_DTYPE_OF.items()) if each == dtype)
    return rt.HalBufferView(view.get_buffer(), view.shape, element)


def is_aligned(tensor: CudaTensor) -> bool:
    return not tensor.memory or not tensor.memory.start % _ALIGNMENT


class Program:
    def __init__(
        self,
        context: Any,
        function: Any,
        stopwatch: Callable[[Callable[[], object]], Sampler],
        waiting: Waiting,
    ) -> None:
        self._context, self._function = context, function
        self._stopwatch, self._waiting = stopwatch, waiting
        self._arguments = rt.VmVariantList(0)

    def sibling(self, function: Any) -> "Program":
        """Another function of its module, with the same weights and temporaries."""
        return Program(self._context, function, self._stopwatch, self._waiting)

    def bind(self, arguments: list[Any]) -> None:
        self._arguments = rt.VmVariantList(len(arguments))
        for argument in arguments:
            self._arguments.push_ref(argument)

    def call(self) -> list[Any]:
        """Returns when the device has finished."""
        results = self._invoke()
        return [results.get_as_object(i, rt.HalBufferView) for i in range(len(results))]

    def sample(self, calls: int) -> Sample:
        return self._stopwatch(self._invoke)(calls)

    def with_new(self, arguments: Callable[[], list[Any]]) -> Sampler:
        """Each call makes its arguments and drops them, and that is timed too."""

        def call() -> None:
            self.bind(arguments())
            self._invoke()
            self.bind([])

        return self._stopwatch(call)

    def _invoke(self) -> Any:
        results = rt.VmVariantList(1)
        with self._waiting():
            self._context.invoke(self._function, self._arguments, results)
        return results
