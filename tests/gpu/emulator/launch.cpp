// Runs a grid, one thread at a time. Blocks and threads go in descending order, so that code
// that counts on the last write winning, as it does in NumPy, gives another answer.
#include <cstddef>

struct dim3 { unsigned x, y, z; };
struct Kernel { void (*run)(void**); bool waits; };
dim3 threadIdx, blockIdx, blockDim, gridDim;
alignas(64) char emu_shared[1 << 17];
alignas(16) char emu_lanes[1024][16];
int emu_thread;
double (*emu_special)(const char*, double);

// A thread that can wait at a barrier runs on a stack of its own. This does what swapcontext does,
// without its system calls.
extern "C" void swap_stacks(void** save, void* load);
asm(R"(.pushsection .text
swap_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
.popsection)");

enum State { READY, AT_WARP, AT_BLOCK, DONE };
constexpr size_t STACK = (1 << 15) + 8;
alignas(16) static void* stacks[1024][STACK];
static void *tops[1024], *home, **arguments;
static State states[1024];
static Kernel* kernel;

static void wait(State state) { states[emu_thread] = state; swap_stacks(&tops[emu_thread], home); }
void __syncthreads() { wait(AT_BLOCK); }
void __syncwarp(unsigned) { wait(AT_WARP); }
static void start() { kernel->run(arguments); wait(DONE); }

static dim3 unravel(size_t i, dim3 d) {
  return {unsigned(i % d.x), unsigned(i / d.x % d.y), unsigned(i / d.x / d.y)};
}
static void select(int t) { emu_thread = t; threadIdx = unravel(t, blockDim); }

static bool release(State barrier, int threads) {
  bool any = false;
  for (int t = 0; t < threads; t++)
    if (states[t] == barrier) states[t] = READY, any = true;
  return any;
}

static void run_fibers(int threads) {
  for (int t = 0; t < threads; t++) {
    stacks[t][STACK - 2] = (void*)start;
    tops[t] = &stacks[t][STACK - 8];
    states[t] = READY;
  }
  do {
    for (int t = threads; t--;)
      if (states[t] == READY) select(t), swap_stacks(&home, tops[t]);
  } while (release(AT_WARP, threads) || release(AT_BLOCK, threads));
}

extern "C" void launch(Kernel* k, unsigned gx, unsigned gy, unsigned gz,
                       unsigned x, unsigned y, unsigned z, void** args) {
  kernel = k, arguments = args, gridDim = {gx, gy, gz}, blockDim = {x, y, z};
  for (size_t block = size_t(gx) * gy * gz; block--;) {
    blockIdx = unravel(block, gridDim);
    if (k->waits) run_fibers(x * y * z);
    else for (int t = x * y * z; t--;) select(t), k->run(args);
  }
}
