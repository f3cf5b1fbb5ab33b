// The simulated device: its clock, streams, events and captures. The other files are CUDA's libraries on
// top of it. A kernel computes nothing. It only occupies its stream for some time.
#pragma once

#include <cuda_runtime_api.h>
#include <pthread.h>

#include <cstdint>
#include <mutex>
#include <set>
#include <vector>

#define EXPORT extern "C"

namespace sim {

using Nanoseconds = int64_t;
constexpr int MAX_DEVICES = 8;
// Copies of up to this many bytes really happen, so that sizes and indices reach the device and come back.
constexpr size_t REAL_COPY_BYTES = 1 << 16;

struct Event;
struct Stream;

enum class Copy { none, to_device, to_host, on_device };
enum class Api { launch, driver_launch, copy, graph_launch, stream_wait, device_wait };

struct Kernel {
  const char* name;
  Nanoseconds duration;
  Copy copy = Copy::none;
};

// A kernel, or else an event that each replay records.
struct GraphNode {
  Kernel kernel;
  Event* event = nullptr;
};

struct Graph {
  std::vector<GraphNode> nodes;
  std::set<Stream*> streams;
  cudaStreamCaptureMode mode;
  pthread_t thread;
  unsigned long long id;
  bool is_invalidated = false;
};

struct Stream {
  int device = 0;
  int id = 7;  // that of the default stream in CUPTI's records
  Nanoseconds idle_at = 0;
  Graph* capture = nullptr;
};

struct Event {
  int device = 0;
  Nanoseconds time = 0;
  Graph* capture = nullptr;  // set if it only stands for a dependency inside a capture
};

// What the tests count.
struct Counters {
  int64_t events_created, captures, graph_events, waits, device_waits, illegal_calls, blas_handles;
};

// A test can watch each launch, and choose its duration. A result below zero keeps the usual one.
using LaunchHook = Nanoseconds (*)(const char* name, int device, void* stream);

struct State {
  std::recursive_mutex mutex;
  Stream default_streams[MAX_DEVICES];
  std::vector<Stream*> streams;
  std::set<Graph*> captures;
  bool has_context[MAX_DEVICES] = {};
  bool has_started = false;
  bool is_forked = false;
  cudaError_t sticky_error = cudaSuccess;
  Nanoseconds frozen_time = 0;  // 0 while the clock runs
  double replay_slowdown = 1;
  Counters counters = {};
  LaunchHook launch_hook = nullptr;
};

State& state();

struct Lock : std::lock_guard<std::recursive_mutex> {
  Lock() : lock_guard(state().mutex) {}
};

extern thread_local int current_device;
extern thread_local cudaError_t last_error;
extern thread_local cudaStreamCaptureMode capture_mode;

int64_t setting(const char* variable, int64_t otherwise);
Nanoseconds now();
Nanoseconds next_start(const Stream* stream);
void wait_until(Nanoseconds time);

cudaError_t result(cudaError_t error);
void create_context(int device);
Stream* stream_of(void* handle);
int attribute(int which);

cudaError_t invalidate(Graph* capture, const char* call);
cudaError_t refuse_during_captures(const char* call);

Nanoseconds small_kernel_time();
cudaError_t launch(Kernel kernel, void* stream, Api api = Api::launch);
void execute(const Kernel& kernel, Stream* stream, uint32_t correlation);

// These two are in cupti.cpp. The first returns the call's correlation id.
uint32_t trace_call(Api api, Nanoseconds start);
void trace_kernel(const Kernel& kernel, const Stream* stream, Nanoseconds start, uint32_t correlation);

}  // namespace sim
