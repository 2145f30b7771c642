// A stand-in for libcuda, compiled against NVIDIA's own cuda.h. It runs the product's kernels on the CPU.
//
// Its GPUs are tiny: four multiprocessors and 1 MiB. Time is counted and not spent, so that speeds are exact.
// __init__.py describes the files from which it reads the GPUs and their faults.
#include <cuda.h>
#include <stdio.h>
#include <unistd.h>

#include "threads.h"
#include "kernels.cu"

enum { MOST_GPUS = 16, MOST_BLOCKS = 16, MEMORY = 1 << 20, CLOCK_KHZ = 1980000, MEMORY_KHZ = 2619000, BUS_BITS = 5120 };

struct Block { CUdeviceptr start; size_t size; };
struct Gpu {
    int index, slice;
    char faults[512];
    bool peers[MOST_GPUS];
    double clock;
    CUresult sticky;
    Block blocks[MOST_BLOCKS];
};
struct Event { double at; };

static Gpu gpus[MOST_GPUS];
static int count;
static bool started;
static char model[96], uuids[MOST_GPUS][48];
static __thread Gpu *current;

static FILE *setting(const char *name) {
    char path[512];
    snprintf(path, sizeof path, "%s/%s", getenv("LAB_GPUS") ? getenv("LAB_GPUS") : "/etc/lab", name);
    return fopen(path, "r");
}

static bool has(const Gpu *gpu, const char *fault) {
    char word[64];
    snprintf(word, sizeof word, " %s ", fault);
    return strstr(gpu->faults, word);
}

static void read_faults(Gpu *gpu) {
    const char *names[] = {"faults", "faults-until-reboot", "faults-until-reset"};
    char fault[48];
    int index;
    for (const char *name : names) {
        FILE *file = setting(name);
        while (file && fscanf(file, "%47s %d", fault, &index) == 2)
            if (index == gpu->index || index < 0) sprintf(gpu->faults + strlen(gpu->faults), " %s ", fault);
        if (file) fclose(file);
    }
}

static void show(int index, int slice) {
    gpus[count].index = index, gpus[count].slice = slice;
    read_faults(&gpus[count]);
    if (!has(&gpus[count], "hidden")) count++;
    else gpus[count] = Gpu();
}

static size_t free_bytes(const Gpu *gpu) {
    size_t left = MEMORY;
    for (const Block &block : gpu->blocks) left -= block.size;
    return left;
}

static bool owns(const Gpu *gpu, CUdeviceptr start, size_t size) {
    for (const Block &block : gpu->blocks)
        if (block.size && start >= block.start && start + size <= block.start + block.size) return true;
    return false;
}

#define NEEDS_DEVICE(device) \
    if (!started) return CUDA_ERROR_NOT_INITIALIZED; \
    if (device < 0 || device >= count) return CUDA_ERROR_INVALID_DEVICE
#define NEEDS_CONTEXT \
    if (!current) return CUDA_ERROR_INVALID_CONTEXT; \
    if (current->sticky) return current->sticky
#define NEEDS_MEMORY(gpu, start, size) if (!owns(gpu, start, size)) return CUDA_ERROR_INVALID_VALUE

static void spend(double amount, double rate) { current->clock += amount / rate; }
static double host_rate() { return has(current, "narrow") ? 6e9 : 52e9; }

CUresult cuGetErrorName(CUresult code, const char **name) {
    *name = code == CUDA_ERROR_SYSTEM_NOT_READY ? "CUDA_ERROR_SYSTEM_NOT_READY" : "CUDA_ERROR";
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
    int present = 0;
    FILE *file = setting("gpus");
    if (file && fscanf(file, "%d %*u %95[^\n]", &present, model) != 2) present = 0;
    FILE *names = setting("uuids");
    for (int index = 0; index < present; index++)
        if (!names || fscanf(names, "%47s", uuids[index]) != 1)
            sprintf(uuids[index], "GPU-1ab00000-0000-0000-0000-%012x", index);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    unsigned slice, parent;
    // Of several MIG slices a process gets only the first.
    if (visible && sscanf(visible, "MIG-%x-0000-0000-0000-%x", &slice, &parent) == 2) show(parent, slice);
    else for (int index = 0; index < present; index++) if (!visible || strstr(visible, uuids[index])) show(index, 0);
    if (!count) return CUDA_ERROR_NO_DEVICE;
    while (has(gpus, "hangs-at-start")) sleep(1);
    if (has(gpus, "802")) return CUDA_ERROR_SYSTEM_NOT_READY;
    started = true;
    return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *out) { NEEDS_DEVICE(0); *out = count; return CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *out, int number) { NEEDS_DEVICE(number); *out = number; return CUDA_SUCCESS; }

CUresult cuDeviceGetName(char *out, int size, CUdevice device) {
    NEEDS_DEVICE(device);
    snprintf(out, size, "%s%s", model, gpus[device].slice ? " MIG 1g.10gb" : "");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *out, CUdevice device) {
    NEEDS_DEVICE(device);
    const char *text = uuids[gpus[device].index] + strlen("GPU-");
    for (char &byte : out->bytes) {
        text += *text == '-';
        sscanf(text, "%2hhx", (unsigned char *)&byte);
        text += 2;
    }
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute attribute, CUdevice device) {
    NEEDS_DEVICE(device);
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: *out = CLOCK_KHZ; break;
        case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *out = MULTIPROCESSORS; break;
        case CU_DEVICE_ATTRIBUTE_INTEGRATED: *out = strstr(model, "GB10") != NULL; break;
        case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: *out = MEMORY_KHZ; break;
        case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: *out = BUS_BITS; break;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *out = strstr(model, "V100") ? 7 : 9; break;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *out = 0; break;
        default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
    NEEDS_DEVICE(device);
    return flags == CU_CTX_SCHED_BLOCKING_SYNC ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice device) {
    NEEDS_DEVICE(device);
    *out = (CUcontext)&gpus[device];
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) { current = (Gpu *)context; return CUDA_SUCCESS; }

CUresult cuCtxSynchronize() { NEEDS_CONTEXT; return CUDA_SUCCESS; }

CUresult cuModuleLoadData(CUmodule *out, const void *image) {
    NEEDS_CONTEXT;
    if (has(current, "old-driver")) return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    *out = (CUmodule)strdup((const char *)image);
    return strstr((const char *)image, ".target sm_") ? CUDA_SUCCESS : CUDA_ERROR_INVALID_PTX;
}

// A function is the text of its declaration, from which a launch learns its name.
CUresult cuModuleGetFunction(CUfunction *out, CUmodule module, const char *name) {
    NEEDS_CONTEXT;
    char entry[64];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    *out = (CUfunction)strstr((char *)module, entry);
    return *out ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuMemGetInfo(size_t *left, size_t *total) {
    NEEDS_CONTEXT;
    *left = free_bytes(current), *total = MEMORY;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *out, size_t size) {
    NEEDS_CONTEXT;
    if (!size) return CUDA_ERROR_INVALID_VALUE;
    for (Block &block : current->blocks) {
        if (block.size || size > free_bytes(current)) continue;
        // New memory holds whatever was there.
        block = {*out = (CUdeviceptr)memset(malloc(size), 0xA5, size), size};
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemFree(CUdeviceptr start) {
    NEEDS_CONTEXT;
    for (Block &block : current->blocks)
        if (block.size && block.start == start) { free((void *)start); block = {}; return CUDA_SUCCESS; }
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostAlloc(void **out, size_t size, unsigned) { NEEDS_CONTEXT; *out = malloc(size); return CUDA_SUCCESS; }
CUresult cuMemFreeHost(void *start) { NEEDS_CONTEXT; free(start); return CUDA_SUCCESS; }

CUresult cuMemsetD32(CUdeviceptr start, unsigned value, size_t words) {
    NEEDS_CONTEXT;
    NEEDS_MEMORY(current, start, words * 4);
    while (words--) ((unsigned *)start)[words] = value;
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void *target, CUdeviceptr source, size_t size) {
    NEEDS_CONTEXT;
    NEEDS_MEMORY(current, source, size);
    memcpy(target, (void *)source, size);
    spend(size, host_rate());
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *target, CUdeviceptr source, size_t size, CUstream) {
    return cuMemcpyDtoH(target, source, size);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void *source, size_t size, CUstream) {
    NEEDS_CONTEXT;
    NEEDS_MEMORY(current, target, size);
    memcpy((void *)target, source, size);
    spend(size, host_rate());
    return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t size, CUstream) {
    NEEDS_CONTEXT;
    NEEDS_MEMORY(current, target, size);
    NEEDS_MEMORY(current, source, size);
    memcpy((void *)target, (void *)source, size);
    // Each byte is read once and written once.
    spend(2.0 * size, current->slice ? 400e9 : has(current, "slow-memory") ? 1200e9 : 3000e9);
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *out, CUdevice device, CUdevice peer) {
    NEEDS_DEVICE(device);
    NEEDS_DEVICE(peer);
    *out = device != peer && !has(&gpus[device], "dead-link") && !has(&gpus[peer], "dead-link");
    return CUDA_SUCCESS;
}

static CUresult set_access(CUcontext context, bool wanted) {
    NEEDS_CONTEXT;
    bool &is_on = current->peers[(Gpu *)context - gpus];
    if (is_on == wanted) return wanted ? CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED : CUDA_ERROR_PEER_ACCESS_NOT_ENABLED;
    is_on = wanted;
    return CUDA_SUCCESS;
}
CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned) { return set_access(peer, true); }
CUresult cuCtxDisablePeerAccess(CUcontext peer) { return set_access(peer, false); }

CUresult cuMemcpyPeerAsync(CUdeviceptr target, CUcontext to, CUdeviceptr source, CUcontext from, size_t size, CUstream) {
    NEEDS_CONTEXT;
    Gpu *sender = (Gpu *)from, *receiver = (Gpu *)to;
    NEEDS_MEMORY(receiver, target, size);
    NEEDS_MEMORY(sender, source, size);
    if (!has(sender, "lossy-link") && !has(receiver, "lossy-link")) memcpy((void *)target, (void *)source, size);
    while (has(sender, "copy-hangs")) sleep(1);
    spend(size, !sender->peers[receiver - gpus] ? 20e9 : has(sender, "slow-link") ? 40e9 : 370e9);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *out, unsigned) {
    NEEDS_CONTEXT;
    *out = (CUevent)calloc(1, sizeof(Event));
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream) { NEEDS_CONTEXT; ((Event *)event)->at = current->clock; return CUDA_SUCCESS; }

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    NEEDS_CONTEXT;
    *milliseconds = (((Event *)end)->at - ((Event *)start)->at) * 1000;
    return CUDA_SUCCESS;
}

template <class T> static T given(void **parameters, int place) { return *(T *)parameters[place]; }

static CUresult launch_products(unsigned blocks, unsigned threads, void **parameters) {
    u32 rounds = given<u32>(parameters, 1), steps = given<u32>(parameters, 2);
    Tally *tallies = given<Tally *>(parameters, 3);
    if (!owns(current, (CUdeviceptr)tallies, blocks * sizeof(Tally))) return current->sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
    while (has(current, "hang")) sleep(1);
    if (has(current, "ecc")) return current->sticky = CUDA_ERROR_ECC_UNCORRECTABLE;
    if (has(current, "illegal-address")) return current->sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
    // The CPU runs one round of two steps, and the clock counts them all.
    int faulty = has(current, "wrong-product") ? 2 : has(current, "wrong-everywhere") ? MULTIPROCESSORS : -1;
    run_grid(blocks, threads, true, faulty, [&] { products(given<u32>(parameters, 0), 1, 2, tallies); });
    double products_a_step = warp_calls / 2.0, share = has(current, "crawls") ? 0.15 : has(current, "slow") ? 0.55 : 0.9;
    spend(products_a_step * steps * rounds * blocks * threads / 32 * 2 * 16 * 8 * 8,
          share * MULTIPROCESSORS * 2048 * CLOCK_KHZ * 1e3);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                        unsigned block_y, unsigned block_z, unsigned, CUstream, void **parameters, void **extra) {
    NEEDS_CONTEXT;
    if (grid_y * grid_z * block_y * block_z != 1 || !blocks || threads % 32 || threads > 1024 || extra)
        return CUDA_ERROR_INVALID_VALUE;
    auto is = [&](const char *entry) { return !strncmp((const char *)function, entry, strlen(entry)); };
    if (is(".entry products(")) return launch_products(blocks, threads, parameters);
    Quad *memory = given<Quad *>(parameters, 0);
    u64 quads = given<u64>(parameters, 1);
    u32 seed = given<u32>(parameters, 2), inversion = given<u32>(parameters, 3);
    if (!owns(current, (CUdeviceptr)memory, quads * sizeof(Quad))) return current->sticky = CUDA_ERROR_ILLEGAL_ADDRESS;
    if (is(".entry fill(")) {
        run_grid(blocks, threads, false, -1, [&] { fill(memory, quads, seed, inversion); });
        // One bit, four fifths into the memory, is stuck at 1.
        if (has(current, "flipped-bit") && quads * sizeof(Quad) > MEMORY * 4 / 5) ((char *)memory)[MEMORY * 4 / 5] |= 4;
    } else {
        run_grid(blocks, threads, false, -1, [&] { verify(memory, quads, seed, inversion, given<Errors *>(parameters, 4)); });
    }
    return CUDA_SUCCESS;
}
