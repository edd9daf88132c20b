// A stand-in libamdhip64.so.
#define NAMED(name) hip##name
#include "common.h"

#include <stddef.h>

// hipDeviceProp_tR0000, which the unversioned hipGetDeviceProperties fills.
typedef struct {
  char name[256];
  size_t memory, shared;
  int registers, lanes, max_threads, max_block[3], max_grid[3];
  char clocks_and_constants[20];
  int major, minor, units;
  char caches_and_bus[56];
  char arch[256];
  int integrated;
  char features[136];
} Properties;
_Static_assert(offsetof(Properties, arch) == 396 && sizeof(Properties) == 792, "HIP's layout");

const char* hipGetErrorName(int error) {
  switch (error) {
    case SUCCESS: return "hipSuccess";
    case INVALID_VALUE: return "hipErrorInvalidValue";
    case OUT_OF_MEMORY: return "hipErrorOutOfMemory";
    case 35: return "hipErrorInsufficientDriver";
    case 100: return "hipErrorNoDevice";
    case INVALID_DEVICE: return "hipErrorInvalidDevice";
    case 209: return "hipErrorNoBinaryForGpu";
    case 500: return "hipErrorNotFound";
    case KERNEL_FAULT: return "hipErrorIllegalAddress";
    case EMULATOR_GAP: return "EMULATOR_GAP";
    default: return "hipErrorUnknown";
  }
}

int hipGetDeviceProperties(Properties* properties, int ordinal) {
  if (!exists(ordinal)) return INVALID_DEVICE;
  Device* device = devices + ordinal;
  *properties = (Properties){
      .memory = device->memory,
      .shared = device->shared,
      .registers = 65536,
      .lanes = device->lanes,
      .max_threads = 1024,
      .max_block = {1024, 1024, 1024},
      .max_grid = {INT32_MAX, 65536, 65536},
      .major = device->major,
      .minor = device->minor,
      .units = device->units,
      .integrated = device->integrated,
  };
  strcpy(properties->name, device->name);
  sprintf(properties->arch, "%s%s", device->arch, device->major == 9 ? ":sramecc+:xnack-" : "");
  return SUCCESS;
}

static int attribute_of(Device* device, int attribute) {
  switch (attribute) {
    case 16: return device->integrated;     // Integrated
    case 23: return device->major;          // ComputeCapabilityMajor
    case 26 ... 28: case 56: return 1024;   // MaxBlockDimX to Z, MaxThreadsPerBlock
    case 29: return INT32_MAX;              // MaxGridDimX
    case 30 ... 31: return 65536;           // MaxGridDimY and Z
    case 61: return device->minor;          // ComputeCapabilityMinor
    case 63: return device->units;          // MultiprocessorCount
    case 74 ... 75: return device->shared;  // MaxSharedMemoryPerBlock, SharedMemPerBlockOptin
    case 87: return device->lanes;          // WarpSize
    default: return 1;                      // Most others ask whether a feature is there.
  }
}

int hipDeviceGetAttribute(int* value, int attribute, int ordinal) {
  if (!exists(ordinal)) return INVALID_DEVICE;
  *value = attribute_of(devices + ordinal, attribute);
  return SUCCESS;
}

int hipSetDevice(int ordinal) {
  return exists(ordinal) ? set_context(devices + ordinal) : INVALID_DEVICE;
}

int hipDeviceCanAccessPeer(int* can) {
  *can = 1;
  return SUCCESS;
}

EXPORT(hipGetErrorString, hipGetErrorName);
EXPORT(hipDeviceEnablePeerAccess, succeed);
EXPORT(hipEventCreateWithFlags, create_handle);
EXPORT(hipFree, release);
EXPORT(hipFreeAsync, release);
EXPORT(hipGetDeviceCount, count_devices);
EXPORT(hipGetLastError, succeed);
EXPORT(hipGraphAddEmptyNode, unsupported);
EXPORT(hipGraphAddEventRecordNode, unsupported);
EXPORT(hipGraphAddKernelNode, unsupported);
EXPORT(hipGraphAddMemsetNode, unsupported);
EXPORT(hipGraphCreate, unsupported);
EXPORT(hipGraphDestroy, unsupported);
EXPORT(hipGraphExecDestroy, unsupported);
EXPORT(hipGraphInstantiate, unsupported);
EXPORT(hipGraphLaunch, unsupported);
EXPORT(hipHostFree, release);
EXPORT(hipHostGetDevicePointer, get_device_pointer);
EXPORT(hipHostMalloc, allocate_on_host);
EXPORT(hipHostRegister, register_host_memory);
EXPORT(hipHostUnregister, remove_block);
EXPORT(hipLaunchKernel, unsupported);
EXPORT(hipMalloc, allocate_on_device);
EXPORT(hipMallocAsync, allocate_on_device);
EXPORT(hipMallocFromPoolAsync, allocate_on_device);
EXPORT(hipMallocManaged, allocate_on_host);
EXPORT(hipMemcpy, copy);
EXPORT(hipMemset, fill_8);
EXPORT(hipMemsetAsync, fill_8);
EXPORT(hipModuleGetGlobal, unsupported);
EXPORT(hipModuleLaunchKernel, launch);
EXPORT(hipStreamCreateWithFlags, create_handle);
