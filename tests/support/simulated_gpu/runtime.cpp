// CUDA's runtime, libcudart.
#include <dlfcn.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <unordered_map>

#include "device.h"

using namespace sim;

// Kernels

static std::unordered_map<const void*, const char*>& kernel_names() {
  static auto names = new std::unordered_map<const void*, const char*>;
  return *names;
}

static cudaError_t launch_registered(const void* function, void* stream) {
  const char* name = "unregistered_kernel";
  {
    Lock lock;
    if (auto found = kernel_names().find(function); found != kernel_names().end()) name = found->second;
  }
  return launch({name, small_kernel_time()}, stream);
}

static thread_local cudaStream_t configured_stream;

EXPORT void** __cudaRegisterFatBinary(void*) {
  static void* handle;
  return &handle;
}

EXPORT void __cudaRegisterFunction(void**, const char* function, char*, const char* name) {
  Lock lock;
  kernel_names()[function] = name;
}

EXPORT unsigned __cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t stream) {
  configured_stream = stream;
  return 0;
}

EXPORT cudaError_t __cudaPopCallConfiguration(dim3*, dim3*, size_t*, cudaStream_t* stream) {
  *stream = configured_stream;
  return cudaSuccess;
}

EXPORT cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

EXPORT cudaError_t __cudaLaunchKernel(void* kernel, dim3, dim3, void**, size_t, void* stream) {
  return launch_registered(kernel, stream);
}

cudaError_t cudaLaunchKernel(const void* function, dim3, dim3, void**, size_t, cudaStream_t stream) {
  return launch_registered(function, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function, void**) {
  return launch_registered(function, config->stream);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
  attributes->binaryVersion = attributes->ptxVersion = 90;
  attributes->numRegs = 32;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int, size_t) {
  *blocks = 2;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t,
                                                                   unsigned) {
  *blocks = 2;
  return cudaSuccess;
}

// Errors

cudaError_t cudaPeekAtLastError() { return state().sticky_error ? state().sticky_error : last_error; }

cudaError_t cudaGetLastError() {
  cudaError_t error = cudaPeekAtLastError();
  last_error = cudaSuccess;
  return error;
}

const char* cudaGetErrorName(cudaError_t) { return "cudaError"; }

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorInitializationError: return "initialization error";
    case cudaErrorInvalidResourceHandle: return "invalid resource handle";
    case cudaErrorNotReady: return "device not ready";
    case cudaErrorAssert: return "device-side assert triggered";
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
    case cudaErrorStreamCaptureInvalidated: return "operation failed due to a previous error during capture";
    case cudaErrorCapturedEvent: return "operation not permitted on an event last recorded in a capturing stream";
    default: return "an error of the simulated GPU";
  }
}

// Devices

static size_t memory_of_a_device() { return setting("SIM_MIB", 81'559) << 20; }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = setting("SIM_DEVICES", 2);
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return result(state().is_forked ? cudaErrorInitializationError : cudaSuccess);
}

cudaError_t cudaSetDevice(int device) {
  current_device = device;
  create_context(device);  // as it does since CUDA 12
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {};
  const char* second_name = device == 1 ? getenv("SIM_SECOND_BOARD") : nullptr;
  strcpy(properties->name, second_name ? second_name : "NVIDIA H100 80GB HBM3");
  properties->totalGlobalMem = memory_of_a_device();
  properties->major = attribute(cudaDevAttrComputeCapabilityMajor);
  properties->multiProcessorCount = attribute(cudaDevAttrMultiProcessorCount);
  properties->warpSize = attribute(cudaDevAttrWarpSize);
  properties->maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock);
  properties->maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor);
  properties->maxBlocksPerMultiProcessor = 32;
  properties->regsPerBlock = attribute(cudaDevAttrMaxRegistersPerBlock);
  properties->regsPerMultiprocessor = attribute(cudaDevAttrMaxRegistersPerMultiprocessor);
  properties->l2CacheSize = attribute(cudaDevAttrL2CacheSize);
  properties->memoryBusWidth = attribute(cudaDevAttrGlobalMemoryBusWidth);
  properties->sharedMemPerBlock = attribute(cudaDevAttrMaxSharedMemoryPerBlock);
  properties->sharedMemPerBlockOptin = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  properties->sharedMemPerMultiprocessor = attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor);
  properties->maxThreadsDim[0] = properties->maxThreadsDim[1] = properties->maxThreadsPerBlock;
  properties->maxThreadsDim[2] = 64;
  properties->maxGridSize[0] = attribute(cudaDevAttrMaxGridDimX);
  properties->maxGridSize[1] = properties->maxGridSize[2] = attribute(cudaDevAttrMaxGridDimY);
  properties->unifiedAddressing = 1;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int) {
  *value = attribute(which);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can_access, int, int) {
  *can_access = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  Nanoseconds start = now(), idle_at = 0;
  {
    Lock lock;
    create_context(current_device);
    state().counters.device_waits++;
    if (state().sticky_error) return result(state().sticky_error);
    for (Stream* stream : state().streams) {
      if (stream->device != current_device) continue;
      if (stream->capture) return result(invalidate(stream->capture, "cudaDeviceSynchronize"));
      idle_at = std::max(idle_at, stream->idle_at);
    }
  }
  wait_until(idle_at);
  trace_call(Api::device_wait, start);
  return cudaSuccess;
}

// Memory. Its pages are never touched, but for small copies, so 80 GB cost nothing.

struct Block {
  size_t size;
  cudaMemoryType type;
  int device;
};

static auto& blocks = *new std::map<const char*, Block>;
static size_t bytes_in_use[MAX_DEVICES];

static void* allocate(Block block) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* address = mmap(nullptr, block.size, PROT_READ | PROT_WRITE, flags, -1, 0);
  blocks[static_cast<char*>(address)] = block;
  return address;
}

static Block block_at(const void* pointer) {
  Lock lock;
  auto address = static_cast<const char*>(pointer);
  if (auto after = blocks.upper_bound(address); after != blocks.begin()) {
    auto& [start, block] = *std::prev(after);
    if (address < start + block.size) return block;
  }
  return {0, cudaMemoryTypeUnregistered, 0};
}

cudaError_t cudaMalloc(void** pointer, size_t size) {
  Lock lock;
  create_context(current_device);
  if (cudaError_t error = refuse_during_captures("cudaMalloc")) return result(error);
  if (bytes_in_use[current_device] + size > memory_of_a_device()) return result(cudaErrorMemoryAllocation);
  bytes_in_use[current_device] += size;
  *pointer = allocate({size, cudaMemoryTypeDevice, current_device});
  return cudaSuccess;
}

cudaError_t cudaFree(void* pointer) {
  Lock lock;
  if (!pointer) {  // the usual way to ask for a context
    create_context(current_device);
    return cudaSuccess;
  }
  Block block = block_at(pointer);
  bytes_in_use[block.device] -= block.size;
  blocks.erase(static_cast<char*>(pointer));
  munmap(pointer, block.size);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned) {
  Lock lock;
  if (size > memory_of_a_device()) return result(cudaErrorMemoryAllocation);
  *pointer = allocate({size, cudaMemoryTypeHost, 0});
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = memory_of_a_device();
  *free = *total - bytes_in_use[current_device];
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  Block block = block_at(pointer);
  *attributes = {};
  attributes->type = block.type;
  attributes->device = block.device;
  attributes->devicePointer = attributes->hostPointer = const_cast<void*>(pointer);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t size, cudaMemcpyKind, cudaStream_t stream) {
  Copy copy = Copy::on_device;
  if (block_at(source).type != cudaMemoryTypeDevice) copy = Copy::to_device;
  if (block_at(target).type != cudaMemoryTypeDevice) copy = Copy::to_host;
  if (size <= REAL_COPY_BYTES || copy == Copy::to_host) memmove(target, source, size);
  Nanoseconds bytes_per_nanosecond = copy == Copy::on_device ? 1500 : 25;
  return launch({"memcpy", 2'000 + Nanoseconds(size) / bytes_per_nanosecond, copy}, stream, Api::copy);
}

cudaError_t cudaMemcpyPeerAsync(void* target, int, const void* source, int, size_t size, cudaStream_t stream) {
  return cudaMemcpyAsync(target, source, size, cudaMemcpyDefault, stream);
}

cudaError_t cudaMemsetAsync(void* target, int value, size_t size, cudaStream_t stream) {
  if (size <= REAL_COPY_BYTES) memset(target, value, size);
  return launch({"Memset (Device)", 2'000}, stream);
}

// Streams

cudaError_t cudaStreamCreate(cudaStream_t* handle) {
  Lock lock;
  create_context(current_device);
  auto stream = new Stream{current_device, int(state().streams.size())};
  state().streams.push_back(stream);
  *handle = reinterpret_cast<cudaStream_t>(stream);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned) { return cudaStreamCreate(handle); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned, int) { return cudaStreamCreate(handle); }

static cudaError_t check_readable(Stream* stream, const char* call) {
  Lock lock;
  return stream->capture ? invalidate(stream->capture, call) : state().sticky_error;
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  if (cudaError_t error = check_readable(stream_of(handle), "cudaStreamQuery")) return result(error);
  return result(stream_of(handle)->idle_at > now() ? cudaErrorNotReady : cudaSuccess);
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  if (cudaError_t error = check_readable(stream_of(handle), "cudaStreamSynchronize")) return result(error);
  Nanoseconds start = now();
  wait_until(stream_of(handle)->idle_at);
  trace_call(Api::stream_wait, start);
  return cudaSuccess;
}

// Events

static Event* event_of(cudaEvent_t handle) { return reinterpret_cast<Event*>(handle); }

cudaError_t cudaEventCreate(cudaEvent_t* handle) {
  Lock lock;
  create_context(current_device);
  state().counters.events_created++;
  *handle = reinterpret_cast<cudaEvent_t>(new Event{current_device});
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned) { return cudaEventCreate(handle); }

cudaError_t cudaEventRecordWithFlags(cudaEvent_t handle, cudaStream_t stream_handle, unsigned flags) {
  Lock lock;
  if (state().sticky_error) return result(state().sticky_error);
  Event* event = event_of(handle);
  Stream* stream = stream_of(stream_handle);
  event->capture = nullptr;
  if (!stream->capture) {
    event->time = next_start(stream);
  } else if (flags & cudaEventRecordExternal) {
    stream->capture->nodes.push_back({{}, event});
    state().counters.graph_events++;
  } else {
    event->capture = stream->capture;
  }
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream) {
  return cudaEventRecordWithFlags(handle, stream, 0);
}

// A stream joins a capture by waiting for one of its events.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream_handle, cudaEvent_t handle, unsigned) {
  Lock lock;
  Event* event = event_of(handle);
  Stream* stream = stream_of(stream_handle);
  if (state().captures.count(event->capture)) {
    stream->capture = event->capture;
    event->capture->streams.insert(stream);
  } else if (!stream->capture) {
    stream->idle_at = std::max(stream->idle_at, event->time);
  }
  return cudaSuccess;
}

static cudaError_t check_readable(Event* event, const char* call) {
  if (state().sticky_error) return state().sticky_error;
  if (cudaError_t error = refuse_during_captures(call)) return error;
  return event->capture ? cudaErrorCapturedEvent : cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t handle) {
  if (cudaError_t error = check_readable(event_of(handle), "cudaEventQuery")) return result(error);
  return result(event_of(handle)->time > now() ? cudaErrorNotReady : cudaSuccess);
}

cudaError_t cudaEventSynchronize(cudaEvent_t handle) {
  if (cudaError_t error = check_readable(event_of(handle), "cudaEventSynchronize")) return result(error);
  wait_until(event_of(handle)->time);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (event_of(start)->device != event_of(end)->device) return result(cudaErrorInvalidResourceHandle);
  for (cudaEvent_t each : {start, end}) {
    if (cudaError_t error = cudaEventQuery(each)) return error;
  }
  *milliseconds = (event_of(end)->time - event_of(start)->time) / 1e6;
  return cudaSuccess;
}

// Graphs

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  static unsigned long long last_id = 0;
  Lock lock;
  Stream* stream = stream_of(handle);
  stream->capture = new Graph{{}, {stream}, mode, pthread_self(), ++last_id};
  state().captures.insert(stream->capture);
  state().counters.captures++;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* made) {
  Lock lock;
  Graph* graph = stream_of(handle)->capture;
  for (Stream* stream : graph->streams) stream->capture = nullptr;
  state().captures.erase(graph);
  *made = graph->is_invalidated ? nullptr : reinterpret_cast<cudaGraph_t>(graph);
  return result(graph->is_invalidated ? cudaErrorStreamCaptureInvalidated : cudaSuccess);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  Lock lock;
  Stream* stream = stream_of(handle);
  create_context(stream->device);
  *status = cudaStreamCaptureStatusNone;
  if (stream->capture) {
    *status = stream->capture->is_invalidated ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  }
  return result(state().sticky_error);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* graph, const cudaGraphNode_t**,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData**,
#endif
                                     size_t* dependencies) {
  Lock lock;
  Graph* capture = stream_of(handle)->capture;
  if (id && capture) *id = capture->id;
  if (graph) *graph = reinterpret_cast<cudaGraph_t>(capture);
  if (dependencies) *dependencies = 0;
  return cudaStreamIsCapturing(handle, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t*, size_t* count) {
  *count = reinterpret_cast<Graph*>(graph)->nodes.size();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  *executable = reinterpret_cast<cudaGraphExec_t>(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph, unsigned long long) {
  return cudaGraphInstantiate(executable, graph, 0);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t handle) {
  Lock lock;
  Stream* stream = stream_of(handle);
  uint32_t correlation = trace_call(Api::graph_launch, now());
  for (GraphNode& node : reinterpret_cast<Graph*>(executable)->nodes) {
    if (node.event) {
      node.event->time = next_start(stream);
    } else {
      Kernel kernel = node.kernel;
      kernel.duration *= state().replay_slowdown;
      execute(kernel, stream, correlation);
    }
  }
  return cudaSuccess;
}

// The way from the runtime to the driver

static int does_nothing() { return 0; }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (!*function) *function = reinterpret_cast<void*>(does_nothing);
  if (status) *status = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

#if CUDART_VERSION < 13000
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, unsigned long long flags,
                                    cudaDriverEntryPointQueryResult* status) {
  return cudaGetDriverEntryPointByVersion(name, function, CUDART_VERSION, flags, status);
}
#endif
