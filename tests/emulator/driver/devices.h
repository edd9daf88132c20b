// Devices, contexts, streams and events. Every call is synchronous, so the last three only
// need to know their device.
#include "child.h"

// Gives one of our functions a vendor's name. Trailing parameters that we ignore are left off.
#define EXPORT(name, function) extern __typeof(function) name __attribute__((alias(#function)))

typedef struct {
  char arch[16], name[128];
  int major, minor, units, integrated, lanes, shared;
  Word memory, allocated;
  int error;  // Set for good by a kernel's fault.
} Device;

typedef struct {
  Device* device;
} Handle;

static Device devices[16];
static int device_count;
static __thread Device* contexts[16];
static __thread int context_depth;

// devices.py writes one line for each.
__attribute__((constructor)) static void read_devices(void) {
  const char* text = setting("EMULATOR_DEVICES");
  for (int length; device_count < 16; text += length, device_count++) {
    Device* d = &devices[device_count];
    int fields = sscanf(text, "%15s %d %d %d %d %d %d %ld %127[^;];%n", d->arch, &d->major,
                        &d->minor, &d->units, &d->integrated, &d->lanes, &d->shared, &d->memory,
                        d->name, &length);
    if (fields != 9) break;
  }
}

static Device* current(void) { return contexts[context_depth] ?: devices; }
static Device* device_of(Handle* handle) { return handle ? handle->device : current(); }
static bool exists(int ordinal) { return ordinal >= 0 && ordinal < device_count; }

static int succeed(void) { return SUCCESS; }
static int unsupported(void) { return report_gap("a driver function that is only a name here"); }
static int initialize(void) { return atoi(setting("EMULATOR_INIT_ERROR")); }

static int count_devices(int* count) {
  *count = device_count;
  return initialize();
}

static int get_device(int* device, int ordinal) {
  *device = ordinal;
  return exists(ordinal) ? SUCCESS : INVALID_DEVICE;
}

static int get_name(char* name, int size, int ordinal) {
  if (!exists(ordinal)) return INVALID_DEVICE;
  snprintf(name, size, "%s", devices[ordinal].name);
  return SUCCESS;
}

static int get_uuid(char* uuid, int ordinal) {
  memset(uuid, 'A' + ordinal, 16);
  return SUCCESS;
}

static int get_total_memory(size_t* size, int ordinal) {
  if (!exists(ordinal)) return INVALID_DEVICE;
  *size = devices[ordinal].memory;
  return SUCCESS;
}

static int retain_context(Device** context, int ordinal) {
  *context = devices + ordinal;
  return exists(ordinal) ? SUCCESS : INVALID_DEVICE;
}

static int set_context(Device* context) {
  contexts[context_depth] = context;
  return SUCCESS;
}

static int get_context(Device** context) {
  *context = contexts[context_depth];
  return SUCCESS;
}

static int push_context(Device* context) {
  context_depth++;
  return set_context(context);
}

static int pop_context(Device** context) {
  if (context) get_context(context);
  context_depth--;
  return SUCCESS;
}

static int create_handle(Handle** handle) {
  *handle = malloc(sizeof(Handle));
  (*handle)->device = current();
  return SUCCESS;
}

static int destroy_handle(Handle* handle) {
  free(handle);
  return SUCCESS;
}

static int synchronize(Handle* handle) { return device_of(handle)->error; }

static int call_host_function(Handle* stream, void (*function)(void*), void* data) {
  function(data);
  return SUCCESS;
}

static int get_elapsed_time(float* milliseconds) {
  *milliseconds = 1;
  return SUCCESS;
}
