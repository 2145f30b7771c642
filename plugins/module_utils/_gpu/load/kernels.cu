// The load test's kernels. `make ptx` compiles this file into ptx.py, and the lab's libcuda compiles it for the CPU.

typedef unsigned int u32;
typedef unsigned long long u64;

#ifdef __CUDA_ARCH__
// Adds the product of a 16 x 8 and an 8 x 8 matrix of halves to a 16 x 8 matrix of floats, on the tensor cores.
// The 32 threads of a warp each hold a part of every matrix. Every architecture from Turing on has this shape.
__device__ __forceinline__ void multiply_add(float (&sum)[4], const u32 (&left)[2], u32 right) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
                 : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                 : "r"(left[0]), "r"(left[1]), "r"(right));
}

__device__ __forceinline__ u32 multiprocessor() {
    u32 id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    return id;
}
#endif

__device__ __forceinline__ u32 scrambled(u32 value) {
    value = (value ^ value >> 16) * 0x9E3779B1u;
    value = (value ^ value >> 15) * 0x85EBCA6Bu;
    return value ^ value >> 16;
}

// Memory

struct alignas(16) Quad { u32 word[4]; };
struct Errors { u64 words, last_offset; };

// Depends on the address, so that a write which lands elsewhere shows too.
__device__ __forceinline__ Quad pattern(u64 index, u32 seed, u32 inversion) {
    u32 base = scrambled((u32)index ^ seed) + (u32)(index >> 32);
    return Quad{{base ^ inversion, ~base ^ inversion, base * 3 ^ inversion, base * 5 ^ inversion}};
}

extern "C" __global__ void fill(Quad *memory, u64 count, u32 seed, u32 inversion) {
    for (u64 index = blockIdx.x * (u64)blockDim.x + threadIdx.x; index < count; index += gridDim.x * (u64)blockDim.x)
        memory[index] = pattern(index, seed, inversion);
}

extern "C" __global__ void verify(const Quad *memory, u64 count, u32 seed, u32 inversion, Errors *errors) {
    u64 wrong = 0, last = 0;
    for (u64 index = blockIdx.x * (u64)blockDim.x + threadIdx.x; index < count; index += gridDim.x * (u64)blockDim.x) {
        Quad found = memory[index], wanted = pattern(index, seed, inversion);
        for (int part = 0; part < 4; part++) {
            if (found.word[part] != wanted.word[part]) {
                wrong++;
                last = index * sizeof(Quad) + part * sizeof(u32);
            }
        }
    }
    if (wrong) {
        atomicAdd(&errors->words, wrong);
        atomicMax(&errors->last_offset, last);
    }
}

// Tensor cores

// Independent sums keep the tensor cores busy. worker.py counts the operations by this number.
enum { CHAINS = 4 };

struct Tally { u32 multiprocessor, threads, wrong, checksum; };

// A row of a left matrix, or a column of the right one, is eight whole numbers from -4 to 3 in one word.
__device__ __forceinline__ u32 line(u32 seed, u32 matrix, u32 number) {
    return scrambled(seed * 256 + matrix * 16 + number + 1);
}

__device__ __forceinline__ int element(u32 line, u32 place) { return (int)(line >> 4 * place & 7) - 4; }

__device__ __forceinline__ u32 as_half(int whole) {
    u32 bits = __float_as_uint((float)whole);
    return whole ? (bits >> 16 & 0x8000) | ((bits >> 13 & 0x3FFFF) - (112 << 10)) : 0;
}

__device__ __forceinline__ u32 pair(u32 line, u32 place) {
    return as_half(element(line, place)) | as_half(element(line, place + 1)) << 16;
}

// Every warp adds up the same products `steps` times, and compares the sums with integer arithmetic. A product is at
// most 128, so with up to 2^14 steps every sum is a whole number that a float holds exactly.
extern "C" __global__ void products(u32 seed, u32 rounds, u32 steps, Tally *tallies) {
    // Which rows and columns a thread holds is laid down in the PTX ISA, under "Matrix Fragments for mma.m16n8k8".
    u32 group = threadIdx.x % 32 / 4, place = threadIdx.x % 4 * 2, wrong = 0, checksum = 0;
    for (u32 round = 0; round < rounds; round++, seed++) {
        u32 left[CHAINS][2], right = pair(line(seed, CHAINS, group), place);
        float sums[CHAINS][4] = {};
#pragma unroll
        for (int chain = 0; chain < CHAINS; chain++) {
            left[chain][0] = pair(line(seed, chain, group), place);
            left[chain][1] = pair(line(seed, chain, group + 8), place);
        }
#pragma unroll 4
        for (u32 step = 0; step < steps; step++) {
#pragma unroll
            for (int chain = 0; chain < CHAINS; chain++) multiply_add(sums[chain], left[chain], right);
        }
#pragma unroll
        for (int chain = 0; chain < CHAINS; chain++) {
#pragma unroll
            for (int part = 0; part < 4; part++) {
                u32 row = line(seed, chain, group + part / 2 * 8), column = line(seed, CHAINS, place + part % 2);
                int product = 0;
#pragma unroll 1
                for (u32 inner = 0; inner < 8; inner++) product += element(row, inner) * element(column, inner);
                wrong += sums[chain][part] != (float)(product * (int)steps);
                checksum = checksum * 31 + __float_as_uint(sums[chain][part]);
            }
        }
    }
    Tally *tally = tallies + blockIdx.x;
    if (threadIdx.x == 0) atomicAdd(&tally->multiprocessor, multiprocessor());
    atomicAdd(&tally->threads, 1u);
    atomicAdd(&tally->wrong, wrong);
    atomicAdd(&tally->checksum, scrambled(checksum));
}
