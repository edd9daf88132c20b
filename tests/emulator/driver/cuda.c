// A stand-in libcuda.so.
#define NAMED(name) cu##name
#include "common.h"

#include <dlfcn.h>

int cuGetErrorName(int error, const char** name) {
  switch (error) {
    case SUCCESS: *name = "CUDA_SUCCESS"; break;
    case INVALID_VALUE: *name = "CUDA_ERROR_INVALID_VALUE"; break;
    case OUT_OF_MEMORY: *name = "CUDA_ERROR_OUT_OF_MEMORY"; break;
    case 35: *name = "CUDA_ERROR_INSUFFICIENT_DRIVER"; break;
    case 100: *name = "CUDA_ERROR_NO_DEVICE"; break;
    case INVALID_DEVICE: *name = "CUDA_ERROR_INVALID_DEVICE"; break;
    case 209: *name = "CUDA_ERROR_NO_BINARY_FOR_GPU"; break;
    case 218: *name = "CUDA_ERROR_INVALID_PTX"; break;
    case 222: *name = "CUDA_ERROR_UNSUPPORTED_PTX_VERSION"; break;
    case 500: *name = "CUDA_ERROR_NOT_FOUND"; break;
    case KERNEL_FAULT: *name = "CUDA_ERROR_ILLEGAL_ADDRESS"; break;
    case 803: *name = "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"; break;
    case EMULATOR_GAP: *name = "EMULATOR_GAP"; break;
    default: *name = "CUDA_ERROR_UNKNOWN";
  }
  return SUCCESS;
}

int cuDriverGetVersion(int* version) {
  *version = atoi(setting("EMULATOR_DRIVER_VERSION"));
  return SUCCESS;
}

static int attribute_of(Device* device, int attribute) {
  switch (attribute) {
    case 1 ... 3: return 1024;           // MAX_THREADS_PER_BLOCK, MAX_BLOCK_DIM_X and _Y
    case 4: return 64;                   // MAX_BLOCK_DIM_Z
    case 5: return INT32_MAX;            // MAX_GRID_DIM_X
    case 6 ... 7: return 65535;          // MAX_GRID_DIM_Y and _Z
    case 8: return 48 << 10;             // MAX_SHARED_MEMORY_PER_BLOCK
    case 10: return device->lanes;       // WARP_SIZE
    case 12: case 82: return 65536;      // MAX_REGISTERS_PER_BLOCK and _PER_MULTIPROCESSOR
    case 16: return device->units;       // MULTIPROCESSOR_COUNT
    case 17: return 0;                   // KERNEL_EXEC_TIMEOUT
    case 18: return device->integrated;  // INTEGRATED
    case 75: return device->major;       // COMPUTE_CAPABILITY_MAJOR
    case 76: return device->minor;       // COMPUTE_CAPABILITY_MINOR
    case 81:                             // MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
      return device->shared + (device->major >= 8 ? 1024 : 0);
    case 97: return device->shared;      // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    default: return 1;                   // Most others ask whether a feature is there.
  }
}

int cuDeviceGetAttribute(int* value, int attribute, int ordinal) {
  if (!exists(ordinal)) return INVALID_DEVICE;
  *value = attribute_of(devices + ordinal, attribute);
  return SUCCESS;
}

int cuCtxSynchronize(void) { return atoi(setting("EMULATOR_CAPTURING")) ? 900 : SUCCESS; }

// IREE finds every other function through this one.
int cuGetProcAddress(const char* name, void** function) {
  Dl_info library;
  dladdr(succeed, &library);
  *function = dlsym(dlopen(library.dli_fname, RTLD_NOW | RTLD_NOLOAD), name) ?: (void*)unsupported;
  return SUCCESS;
}

EXPORT(cuGetErrorString, cuGetErrorName);
EXPORT(cuCtxPopCurrent_v2, pop_context);
EXPORT(cuCtxPushCurrent_v2, push_context);
EXPORT(cuDeviceGetCount, count_devices);
EXPORT(cuDevicePrimaryCtxRelease_v2, succeed);
EXPORT(cuDeviceTotalMem_v2, get_total_memory);
EXPORT(cuLaunchKernel, launch);
EXPORT(cuMemAlloc, allocate_on_device);
EXPORT(cuMemAllocFromPoolAsync, allocate_on_device);
EXPORT(cuMemAllocManaged, allocate_on_host);
EXPORT(cuMemFree, release);
EXPORT(cuMemFreeAsync, release);
EXPORT(cuMemFreeHost, release);
EXPORT(cuMemGetInfo_v2, get_memory_info);
EXPORT(cuMemHostAlloc, allocate_on_host);
EXPORT(cuMemHostGetDevicePointer, get_device_pointer);
EXPORT(cuMemHostRegister, register_host_memory);
EXPORT(cuMemHostUnregister, remove_block);
