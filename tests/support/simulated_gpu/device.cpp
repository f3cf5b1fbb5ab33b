// The simulated device itself, and the functions with which tests control it.
#include "device.h"

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace sim {

constexpr Nanoseconds LAUNCH_LATENCY = 2'000;
const char* const PLANTED = "planted_kernel";

thread_local int current_device = 0;
thread_local cudaError_t last_error = cudaSuccess;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;

static void after_fork() {
  new (&state().mutex) std::recursive_mutex;  // its owner may be a thread that the child lacks
  state().is_forked = state().has_started;
}

static State* new_state() {
  auto made = new State;  // never freed, since torch calls CUDA from its static destructors
  for (int device = 0; device < MAX_DEVICES; device++) {
    made->default_streams[device].device = device;
    made->streams.push_back(&made->default_streams[device]);
  }
  pthread_atfork(nullptr, nullptr, after_fork);
  return made;
}

State& state() {
  static State* only = new_state();
  return *only;
}

int64_t setting(const char* variable, int64_t otherwise) {
  const char* text = getenv(variable);
  return text ? atoll(text) : otherwise;
}

Nanoseconds now() {
  if (state().frozen_time) return state().frozen_time;
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

Nanoseconds next_start(const Stream* stream) {
  return std::max(stream->idle_at, now() + (state().frozen_time ? 0 : LAUNCH_LATENCY));
}

// As in CUDA, no signal interrupts the wait.
void wait_until(Nanoseconds time) {
  if (time <= now()) return;
  state().counters.waits++;
  if (state().frozen_time) state().frozen_time = time;
  while (now() < time) {
    Nanoseconds left = time - now();
    if (left > 200'000) usleep(std::min<Nanoseconds>(left / 2'000, 50'000));
  }
}

cudaError_t result(cudaError_t error) {
  if (error != cudaSuccess) last_error = error;
  return error;
}

void create_context(int device) {
  state().has_context[device] = true;
  state().has_started = true;
}

Stream* stream_of(void* handle) {
  bool is_default = !handle || handle == cudaStreamLegacy || handle == cudaStreamPerThread;
  return is_default ? &state().default_streams[current_device] : static_cast<Stream*>(handle);
}

// Those of an H100 SXM. The runtime and the driver number them alike.
int attribute(int which) {
  switch (which) {
    case cudaDevAttrMaxThreadsPerBlock: return 1024;
    case cudaDevAttrMaxGridDimX: return INT32_MAX;
    case cudaDevAttrMaxGridDimY:
    case cudaDevAttrMaxGridDimZ: return 65'535;
    case cudaDevAttrMaxSharedMemoryPerBlock: return 48 << 10;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return 227 << 10;
    case cudaDevAttrMaxSharedMemoryPerMultiprocessor: return 228 << 10;
    case cudaDevAttrWarpSize: return 32;
    case cudaDevAttrMaxRegistersPerBlock:
    case cudaDevAttrMaxRegistersPerMultiprocessor: return 65'536;
    case cudaDevAttrClockRate: return 1'980'000;
    case cudaDevAttrMemoryClockRate: return 2'619'000;
    case cudaDevAttrGlobalMemoryBusWidth: return 5120;
    case cudaDevAttrMultiProcessorCount: return 132;
    case cudaDevAttrL2CacheSize: return 50 << 20;
    case cudaDevAttrMaxThreadsPerMultiProcessor: return 2048;
    case cudaDevAttrComputeCapabilityMajor: return 9;
    default: return 0;
  }
}

cudaError_t invalidate(Graph* capture, const char* call) {
  capture->is_invalidated = true;
  state().counters.illegal_calls++;
  fprintf(stderr, "simulated GPU: %s has invalidated a capture\n", call);
  return cudaErrorStreamCaptureUnsupported;
}

// The rule for "potentially unsafe" calls, from the Runtime API's page on cudaThreadExchangeStreamCaptureMode.
cudaError_t refuse_during_captures(const char* call) {
  Lock lock;
  if (capture_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  for (Graph* capture : state().captures) {
    if (capture->mode == cudaStreamCaptureModeRelaxed) continue;
    bool is_global = capture->mode == cudaStreamCaptureModeGlobal && capture_mode == capture->mode;
    if (is_global || pthread_equal(capture->thread, pthread_self())) return invalidate(capture, call);
  }
  return cudaSuccess;
}

Nanoseconds small_kernel_time() {
  static Nanoseconds time = setting("SIM_KERNEL_NS", 10'000);
  return time;
}

cudaError_t launch(Kernel kernel, void* handle, Api api) {
  Stream* stream = stream_of(handle);
  if (state().frozen_time && kernel.name != PLANTED) kernel.duration = 0;
  if (LaunchHook hook = state().launch_hook) {  // outside the lock, since it needs Python's
    Nanoseconds chosen = hook(kernel.name, stream->device, handle);
    if (chosen >= 0) kernel.duration = chosen;
  }
  Lock lock;
  if (state().sticky_error) return result(state().sticky_error);
  create_context(stream->device);
  uint32_t correlation = trace_call(api, now());
  if (!stream->capture) {
    execute(kernel, stream, correlation);
  } else if (stream->capture->is_invalidated) {
    return result(cudaErrorStreamCaptureInvalidated);
  } else {
    stream->capture->nodes.push_back({kernel});
  }
  return cudaSuccess;
}

void execute(const Kernel& kernel, Stream* stream, uint32_t correlation) {
  Nanoseconds start = next_start(stream);
  stream->idle_at = start + kernel.duration;
  trace_kernel(kernel, stream, start, correlation);
}

}  // namespace sim

using namespace sim;

EXPORT int sim_launch(Nanoseconds duration, void* stream) { return launch({PLANTED, duration}, stream); }

EXPORT void sim_set_launch_hook(LaunchHook hook) { state().launch_hook = hook; }

EXPORT void sim_set_sticky_error(cudaError_t error) { state().sticky_error = error; }

EXPORT void sim_set_replay_slowdown(double factor) { state().replay_slowdown = factor; }

EXPORT Counters* sim_counters() { return &state().counters; }

EXPORT bool sim_has_context(int device) { return state().has_context[device]; }

// While the clock is frozen, time passes only when the host waits, and only planted kernels take any.
// So all durations are exact.
EXPORT void sim_reset(bool freezes_clock) {
  Lock lock;
  state().frozen_time = 0;
  if (freezes_clock) state().frozen_time = now();
  for (Stream* stream : state().streams) stream->idle_at = 0;
  state().sticky_error = cudaSuccess;
  state().launch_hook = nullptr;
  state().counters = {};
}

// Moves a frozen clock to the end of all work, as if the host had been busy until then.
EXPORT void sim_catch_up() {
  Lock lock;
  for (Stream* stream : state().streams) state().frozen_time = std::max(state().frozen_time, stream->idle_at);
}
