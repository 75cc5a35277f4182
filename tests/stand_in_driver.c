/* NVIDIA's driver in name only: it keeps the documented rules of the calls that onlineco makes, and hands a
   launch to Python. `failing` names a call that is to give an error. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

enum { SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, INVALID_CONTEXT = 201, INVALID_HANDLE = 400, NOT_FOUND = 500 };
#define UNLESS(holds, error) if (!(holds)) return error
#define ENTER UNLESS(strcmp(failing, __func__), OUT_OF_MEMORY); UNLESS(is_initialised, NOT_INITIALIZED)

char failing[64];
void (*on_launch)(unsigned blocks, unsigned threads, void* stream, void** parameters);
static int is_initialised, primary, module, function;
static __thread void* current;

int cuInit(unsigned flags) {
    is_initialised = 1;
    ENTER;
    return flags ? INVALID_VALUE : SUCCESS;
}

int cuDeviceGet(int* device, int ordinal) {
    ENTER;
    *device = 40 + ordinal;
    return SUCCESS;
}

int cuDevicePrimaryCtxRetain(void** context, int device) {
    ENTER;
    UNLESS(device == 41, INVALID_VALUE);
    *context = &primary;
    return SUCCESS;
}

int cuCtxSetCurrent(void* context) {
    ENTER;
    current = context;
    return SUCCESS;
}

int cuModuleLoadData(void** loaded, const void* image) {
    ENTER;
    UNLESS(current == &primary, INVALID_CONTEXT);
    UNLESS(!memcmp(image, "\177ELF", 4), INVALID_VALUE);
    *loaded = &module;
    return SUCCESS;
}

int cuModuleGetFunction(void** found, void* loaded, const char* name) {
    ENTER;
    UNLESS(loaded == &module && !strcmp(name, "play"), NOT_FOUND);
    *found = &function;
    return SUCCESS;
}

int cuLaunchKernel(void* f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, void* stream, void** parameters, void** extra) {
    ENTER;
    UNLESS(current == &primary, INVALID_CONTEXT);
    UNLESS(f == &function, INVALID_HANDLE);
    UNLESS(gx && gy * gz * by * bz == 1 && !shared && !extra, INVALID_VALUE);
    on_launch(gx, bx, stream, parameters);
    return SUCCESS;
}

int cuGetProcAddress_v2(const char* name, void** address, int version, unsigned long long flags, int* status) {
    *address = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    return SUCCESS;
}

/* NVRTC asks for this, to share the driver's cache. */
int cuGetExportTable(const void** table, const void* name) { return NOT_FOUND; }
