/* A stand-in for libnvidia-ml, enough for the real nvidia-smi. VERSION and CUDA come from the compiler's arguments.
 * Every other function that nvidia-smi names is generated, and answers "not supported". */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, TOO_SMALL = 7, NOT_LOADED = 9, MISMATCH = 18 };

static unsigned count, memory_mib;
static char model[96];

static unsigned index_of(void *device) { return (uintptr_t)device - 1; }
static int copy(char *out, unsigned size, const char *text) { snprintf(out, size, "%s", text); return OK; }
static int not_supported(void) { return NOT_SUPPORTED; }

int nvmlInitWithFlags(unsigned flags) {
    char loaded[256] = "";
    while (access("/etc/lab/nvml-hangs", F_OK) == 0) sleep(1);
    FILE *file = fopen("/proc/driver/nvidia/version", "r");
    if (!file) return NOT_LOADED;
    fgets(loaded, sizeof loaded, file);
    fclose(file);
    if (!strstr(loaded, " " VERSION " ")) return MISMATCH;
    file = fopen("/etc/lab/gpus", "r");
    fscanf(file, "%u %u %95[^\n]", &count, &memory_mib, model);
    fclose(file);
    return OK;
}
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return OK; }
int nvmlEventSetCreate(void **set) { *set = &count; return OK; }
int nvmlEventSetFree(void *set) { return OK; }

const char *nvmlErrorString(int code) {
    return code == MISMATCH ? "Driver/library version mismatch" : code == NOT_SUPPORTED ? "Not Supported" : "Unknown Error";
}

int nvmlSystemGetDriverVersion(char *out, unsigned size) { return copy(out, size, VERSION); }
int nvmlSystemGetNVMLVersion(char *out, unsigned size) { return copy(out, size, "12." VERSION); }
int nvmlSystemGetCudaDriverVersion(int *out) { *out = CUDA; return OK; }
int nvmlSystemGetCudaDriverVersion_v2(int *out) { *out = CUDA; return OK; }

int nvmlSystemGetProcessName(unsigned pid, char *out, unsigned size) { return copy(out, size, "train"); }

int nvmlDeviceGetCount_v2(unsigned *out) { *out = count; return OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **out) { *out = (void *)(uintptr_t)(index + 1); return OK; }
int nvmlDeviceGetIndex(void *device, unsigned *out) { *out = index_of(device); return OK; }
int nvmlDeviceGetName(void *device, char *out, unsigned size) { return copy(out, size, model); }
int nvmlDeviceGetPersistenceMode(void *device, int *out) { *out = 0; return OK; }

int nvmlDeviceGetUUID(void *device, char *out, unsigned size) {
    FILE *file = fopen("/etc/lab/uuids", "r");
    char own[48];
    snprintf(out, size, "GPU-1ab00000-0000-0000-0000-%012x", index_of(device));
    for (unsigned index = 0; file && fscanf(file, "%47s", own) == 1; index++)
        if (index == index_of(device)) copy(out, size, own);
    if (file) fclose(file);
    return OK;
}

struct pci { char legacy_id[16]; unsigned domain, bus, device, device_id, subsystem_id; char id[32]; };
int nvmlDeviceGetPciInfo_v3(void *device, struct pci *out) {
    *out = (struct pci){.bus = index_of(device) + 1, .device_id = 0x26B910DE};
    snprintf(out->legacy_id, sizeof out->legacy_id, "0000:%02X:00.0", out->bus & 0xff);
    snprintf(out->id, sizeof out->id, "00000000:%02X:00.0", out->bus);
    return OK;
}

struct memory { unsigned version; unsigned long long total, reserved, free, used; };
int nvmlDeviceGetMemoryInfo_v2(void *device, struct memory *out) {
    out->total = out->free = (unsigned long long)memory_mib << 20;
    out->reserved = out->used = 0;
    return OK;
}

/* nvidia-smi lists processes through the private table. The job, if there is one, runs on the first GPU. */
struct process { unsigned pid; unsigned long long used; unsigned gpu_instance, compute_instance; char name[4096]; };
static int compute_processes(void *device, unsigned *size, struct process *out) {
    unsigned room = *size, pid = 0;
    FILE *file = index_of(device) == 0 ? fopen("/run/lab-job/pid", "r") : NULL;
    if (file) { fscanf(file, "%u", &pid); fclose(file); }
    *size = pid != 0;
    if (*size > room) return TOO_SMALL;
    if (pid) *out = (struct process){pid, 512 << 20, -1, -1, "train"};
    return OK;
}
static int no_processes(void *device, unsigned *size, struct process *out) { *size = 0; return OK; }

enum { SLOTS = 512, COMPUTE_SLOT = 213, GRAPHICS_SLOT = 214, MPS_SLOT = 215 };
int nvmlInternalGetExportTable(void ***out, void *id) {
    static void *table[SLOTS];
    for (int slot = 1; slot < SLOTS; slot++) table[slot] = not_supported;
    table[0] = (void *)sizeof table;
    table[COMPUTE_SLOT] = compute_processes;
    table[GRAPHICS_SLOT] = table[MPS_SLOT] = no_processes;
    *out = table;
    return OK;
}
