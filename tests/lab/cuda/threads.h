// Lets CUDA C++ run on the CPU, one thread after another.
//
// A warp runs twice. The first pass only collects each lane's fragments for every multiply_add. In the second, each
// lane works out its own elements from all of them, by the layout that the PTX ISA gives for mma.m16n8k8 with .f16.
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define __device__
#define __global__
#define __forceinline__ inline

struct Index { unsigned x; };
static __thread Index threadIdx, blockIdx, blockDim, gridDim;

enum { MULTIPROCESSORS = 4, MOST_PRODUCTS = 64 };
struct Warp {
    bool collecting;
    unsigned call;
    float a[MOST_PRODUCTS][16][8], b[MOST_PRODUCTS][8][8];
    // A multiprocessor whose sums are off by one, or -1. MULTIPROCESSORS stands for all of them.
    int faulty;
};
static __thread Warp *warp;
// How often the last thread called multiply_add.
static __thread unsigned warp_calls;

static inline unsigned multiprocessor() { return blockIdx.x % MULTIPROCESSORS; }
static inline unsigned __float_as_uint(float value) { unsigned bits; memcpy(&bits, &value, 4); return bits; }
template <class T> static void atomicAdd(T *place, T value) { if (!warp->collecting) *place += value; }
template <class T> static void atomicMax(T *place, T value) { if (!warp->collecting && *place < value) *place = value; }

// IEEE 754's binary16, less infinities and NaNs.
static float half_of(unsigned pair, int which) {
    unsigned bits = pair >> 16 * which & 0xFFFF, exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent ? (1024 + fraction) * (float)(1u << exponent) / (1 << 25) : fraction / (float)(1 << 24);
    return bits & 0x8000 ? -size : size;
}

static inline void multiply_add(float (&c)[4], const unsigned (&a)[2], unsigned b) {
    unsigned lane = threadIdx.x % 32, group = lane >> 2, member = lane % 4, call = warp->call++;
    if (call >= MOST_PRODUCTS) abort();
    for (int i = 0; i < 4; i++) {
        unsigned row = i < 2 ? group : group + 8, column = member * 2 + (i & 1);
        if (warp->collecting) {
            warp->a[call][row][column] = half_of(a[i / 2], i & 1);
            if (i < 2) warp->b[call][member * 2 + i][group] = half_of(b, i);
            continue;
        }
        for (int k = 0; k < 8; k++) c[i] += warp->a[call][row][k] * warp->b[call][k][column];
        if (lane == 5 && (warp->faulty == MULTIPROCESSORS || warp->faulty == (int)multiprocessor())) c[i] += 1;
    }
}

template <class Kernel> static void run_grid(unsigned blocks, unsigned threads, bool cooperates, int faulty, Kernel kernel) {
    Warp own;
    warp = &own, own.faulty = faulty, gridDim.x = blocks, blockDim.x = threads;
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++)
        for (unsigned first = 0; first < threads; first += 32)
            for (int pass = cooperates ? 0 : 1; pass < 2; pass++)
                for (threadIdx.x = first; threadIdx.x < first + 32; threadIdx.x++) {
                    own.collecting = pass == 0, own.call = 0;
                    kernel();
                    warp_calls = own.call;
                }
}
