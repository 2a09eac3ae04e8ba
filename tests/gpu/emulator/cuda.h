// What NVRTC gives a kernel without being asked, for the host compiler.
#define _GLIBCXX_BITS_SPECFUN_H  // Unused, and instantiated anew for each kernel if included.
#include <array>
#include <assert.h>
#include <limits>
#include <math.h>
#include <cstddef>
#include <cstdint>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tuple>

#define __CUDACC__
#define __CUDACC_RTC__
#define __CUDACC_VER_MAJOR__ 12
#define __CUDA_ARCH__ 800
#define __host__
#define __device__
#define __global__
#define __constant__
#define __noinline__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define __align__(n) __attribute__((aligned(n)))
#define THRUST_NAMESPACE_BEGIN namespace thrust {
#define THRUST_NAMESPACE_END }

struct dim3 { unsigned x, y, z; };
struct Kernel { void (*run)(void**); bool waits; };
extern dim3 threadIdx, blockIdx, blockDim, gridDim;
extern char emu_shared[], emu_lanes[1024][16];
extern int emu_thread;
extern double (*emu_special)(const char*, double);
constexpr int warpSize = 32;

template <class... A, size_t... I>
void emu_call(void (*kernel)(A...), void** args, std::index_sequence<I...>) {
  kernel(*(A*)args[I]...);
}
template <class... A> void emu_call(void (*kernel)(A...), void** args) {
  emu_call(kernel, args, std::index_sequence_for<A...>());
}

void __syncthreads();
void __syncwarp(unsigned = 0);
template <class T> T emu_shuffle(T value, int lane, int width) {
  memcpy(emu_lanes[emu_thread], &value, sizeof value);
  __syncwarp();
  if (0 <= lane && lane < width) memcpy(&value, emu_lanes[(emu_thread & -width) + lane], sizeof value);
  __syncwarp();
  return value;
}
#define SHUFFLE(name, lane) template <class T> T name(unsigned, T value, int n, int width = 32) { \
  int self = emu_thread % width; return emu_shuffle(value, lane, width); }
SHUFFLE(__shfl_sync, n % width) SHUFFLE(__shfl_xor_sync, self ^ n)
SHUFFLE(__shfl_up_sync, self - n) SHUFFLE(__shfl_down_sync, self + n)

// Each atomic takes only the types that CUDA has it for.
#define ATOMIC(name, T, result) inline T name(T* at, T b) { T a = *at; *at = result; return a; }
#define ATOMICS(T) ATOMIC(atomicAdd, T, a + b) ATOMIC(atomicExch, T, b) \
  ATOMIC(atomicMin, T, a < b ? a : b) ATOMIC(atomicMax, T, a < b ? b : a) \
  ATOMIC(atomicAnd, T, a & b) ATOMIC(atomicOr, T, a | b) ATOMIC(atomicXor, T, a ^ b) \
  inline T atomicCAS(T* at, T old, T b) { T a = *at; if (a == old) *at = b; return a; }
ATOMICS(int) ATOMICS(unsigned) ATOMICS(unsigned long long)
ATOMIC(atomicAdd, float, a + b) ATOMIC(atomicAdd, double, a + b) ATOMIC(atomicExch, float, b)
ATOMIC(atomicSub, int, a - b) ATOMIC(atomicSub, unsigned, a - b)
ATOMIC(atomicMin, long long, a < b ? a : b) ATOMIC(atomicMax, long long, a < b ? b : a)

#define BITS(name, To, From) inline To name(From x) { return __builtin_bit_cast(To, x); }
BITS(__float_as_int, int, float) BITS(__int_as_float, float, int)
BITS(__double_as_longlong, long long, double) BITS(__longlong_as_double, double, long long)
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(unsigned long long x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline double __dmul_rn(double a, double b) { return a * b; }

struct __half_raw { unsigned short x; };
struct half {
  _Float16 value;
  half() = default;
  half(__half_raw raw) : value(__builtin_bit_cast(_Float16, raw)) {}
  template <class T, class = std::enable_if_t<std::is_arithmetic_v<T>>> half(T x) : value(x) {}
  operator float() const { return value; }
  operator __half_raw() const { return __builtin_bit_cast(__half_raw, value); }
};
BITS(__half_as_ushort, unsigned short, half) BITS(__ushort_as_half, half, unsigned short)

#define ORDER(A, B) \
  inline auto min(A a, B b) { return b < a || a != a ? b : a; } \
  inline auto max(A a, B b) { return b > a || a != a ? b : a; }
#define ORDERS(A, B) ORDER(A, A) ORDER(A, B) ORDER(B, A) ORDER(B, B)
ORDERS(int, unsigned) ORDERS(long, unsigned long) ORDERS(long long, unsigned long long)
ORDERS(float, double)

// The functions that CUDA has and libm lacks. SciPy computes the hard ones.
#define MATH(name, result) inline double name(double x) { return result; } \
  inline float name(float x) { return name(double(x)); } \
  inline float name##f(float x) { return name(double(x)); }
#define SCIPY(name, theirs) MATH(name, emu_special(#theirs, x))
SCIPY(erfinv, erfinv) SCIPY(erfcinv, erfcinv) SCIPY(erfcx, erfcx) SCIPY(normcdf, ndtr)
SCIPY(normcdfinv, ndtri) SCIPY(cyl_bessel_i0, i0) SCIPY(cyl_bessel_i1, i1)
MATH(rsqrt, 1 / sqrt(x)) MATH(rcbrt, 1 / cbrt(x))
MATH(emu_sinpi, emu_special("sindg", 180 * x)) MATH(emu_cospi, emu_special("cosdg", 180 * x))
#define sinpi emu_sinpi
#define cospi emu_cospi

// A kernel sees the standard library as cuda::std, and an empty std that CuPy's headers fill.
namespace cuda::emu_std { using namespace ::std; }
namespace emu_std { using ::std::initializer_list; }
#define std emu_std

#include <cupy/complex.cuh>
#include <cupy/carray.cuh>
#include <cupy/atomics.cuh>
#include <cupy/math_constants.h>
