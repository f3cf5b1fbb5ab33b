// CUPTI, from which torch's profiler gets the launches and the kernels.
// With SIM_CUPTI_ERROR set to one of its error codes, it refuses, as it does beside another profiler.
#include <cupti.h>
#include <unistd.h>

#include <cstring>

#include "device.h"

using namespace sim;

namespace {

struct ApiName {
  CUpti_ActivityKind kind;
  uint32_t id;
  const char* name;
};

// In the order of sim::Api.
constexpr ApiName API_NAMES[] = {
    {CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_RUNTIME_TRACE_CBID_cudaLaunchKernel_v7000, "cudaLaunchKernel_v7000"},
    {CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, "cuLaunchKernel"},
    {CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_RUNTIME_TRACE_CBID_cudaMemcpyAsync_v3020, "cudaMemcpyAsync_v3020"},
    {CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_RUNTIME_TRACE_CBID_cudaGraphLaunch_v10000, "cudaGraphLaunch_v10000"},
    {CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_RUNTIME_TRACE_CBID_cudaStreamSynchronize_v3020, "cudaStreamSynchronize_v3020"},
    {CUPTI_ACTIVITY_KIND_RUNTIME, CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020, "cudaDeviceSynchronize_v3020"},
};

struct Call {
  Api api;
  Nanoseconds start, end;
  uint32_t correlation, thread;
  uint64_t op;  // the id of torch's op around it, or 0
};

struct Execution {
  Kernel kernel;
  Stream stream;
  Nanoseconds start;
  uint32_t correlation;
};

// The host's time, and what the profiler's own clock showed then.
struct ClockReading {
  Nanoseconds time;
  uint64_t ticks;
};

constexpr size_t RECORD_BYTES = 320;  // enough for any kind

auto& calls = *new std::vector<Call>;
auto& executions = *new std::vector<Execution>;
bool is_tracing = false;
uint32_t last_correlation = 0;
thread_local std::vector<uint64_t> open_ops;

CUpti_TimestampCallbackFunc read_ticks = nullptr;
ClockReading first_reading;
CUpti_BuffersCallbackRequestFunc request_buffer = nullptr;
CUpti_BuffersCallbackCompleteFunc complete_buffer = nullptr;
uint8_t* buffer = nullptr;
size_t buffer_size = 0, buffer_used = 0;

CUptiResult refusal() { return CUptiResult(setting("SIM_CUPTI_ERROR", CUPTI_SUCCESS)); }

// The tightest of several, since the thread can be interrupted between the two clocks.
ClockReading read_clocks() {
  ClockReading best = {};
  Nanoseconds least_gap = INT64_MAX;
  for (int attempt = 0; attempt < 20; attempt++) {
    Nanoseconds before = now();
    uint64_t ticks = read_ticks();
    Nanoseconds gap = now() - before;
    if (gap < least_gap) {
      least_gap = gap;
      best = {before + gap / 2, ticks};
    }
  }
  return best;
}

uint64_t as_timestamp(Nanoseconds time, const ClockReading& latest) {
  if (!read_ticks) return time;
  long double rate = static_cast<long double>(latest.ticks - first_reading.ticks) / (latest.time - first_reading.time);
  return latest.ticks + int64_t((time - latest.time) * rate);
}

// Kineto asks for a flush only while one of its buffers is with CUPTI.
void borrow_buffer() {
  size_t max_records;
  if (!buffer) request_buffer(&buffer, &buffer_size, &max_records);
}

void return_buffer() {
  complete_buffer(nullptr, 0, buffer, buffer_size, buffer_used);
  buffer = nullptr;
  buffer_used = 0;
}

template <typename Record>
Record* new_record(CUpti_ActivityKind kind, uint32_t correlation) {
  static_assert(sizeof(Record) <= RECORD_BYTES);
  if (buffer_used + RECORD_BYTES > buffer_size) {
    return_buffer();
    borrow_buffer();
  }
  auto record = static_cast<Record*>(memset(buffer + buffer_used, 0, RECORD_BYTES));
  buffer_used += RECORD_BYTES;
  record->kind = kind;
  record->correlationId = correlation;
  return record;
}

void write(const Call& call, const ClockReading& clocks) {
  if (call.op) {
    auto link = new_record<CUpti_ActivityExternalCorrelation>(CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION, call.correlation);
    link->externalKind = CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0;
    link->externalId = call.op;
  }
  const ApiName& api = API_NAMES[int(call.api)];
  auto record = new_record<CUpti_ActivityAPI>(api.kind, call.correlation);
  record->cbid = api.id;
  record->start = as_timestamp(call.start, clocks);
  record->end = as_timestamp(call.end, clocks);
  record->processId = getpid();
  record->threadId = call.thread;
}

template <typename Record>
Record* new_device_record(CUpti_ActivityKind kind, const Execution& execution, const ClockReading& clocks) {
  auto record = new_record<Record>(kind, execution.correlation);
  record->start = as_timestamp(execution.start, clocks);
  record->end = as_timestamp(execution.start + execution.kernel.duration, clocks);
  record->deviceId = execution.stream.device;
  record->contextId = execution.stream.device + 1;
  record->streamId = execution.stream.id;
  return record;
}

void write(const Execution& execution, const ClockReading& clocks) {
  Copy copy = execution.kernel.copy;
  if (copy == Copy::none) {
    auto record = new_device_record<CUpti_ActivityKernel9>(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, execution, clocks);
    record->name = execution.kernel.name;
    record->gridX = record->gridY = record->gridZ = record->blockY = record->blockZ = 1;
    record->blockX = 128;
    record->registersPerThread = 32;
    return;
  }
  auto record = new_device_record<CUpti_ActivityMemcpy5>(CUPTI_ACTIVITY_KIND_MEMCPY, execution, clocks);
  record->copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOD;
  record->srcKind = record->dstKind = CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
  if (copy == Copy::to_device) {
    record->copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
    record->srcKind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
  } else if (copy == Copy::to_host) {
    record->copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_DTOH;
    record->dstKind = CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE;
  }
}

}  // namespace

uint32_t sim::trace_call(Api api, Nanoseconds start) {
  Lock lock;
  last_correlation++;
  if (is_tracing) {
    uint64_t op = open_ops.empty() ? 0 : open_ops.back();
    calls.push_back({api, start, now() + 50, last_correlation, uint32_t(pthread_self()), op});
  }
  return last_correlation;
}

void sim::trace_kernel(const Kernel& kernel, const Stream* stream, Nanoseconds start, uint32_t correlation) {
  if (is_tracing) executions.push_back({kernel, *stream, start, correlation});
}

CUptiResult cuptiGetVersion(uint32_t* version) {
  *version = CUPTI_API_VERSION;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult error, const char** text) {
  *text = "CUPTI_ERROR_UNKNOWN";
  if (error == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) *text = "CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED";
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* subscriber, CUpti_CallbackFunc, void*) {
  *subscriber = reinterpret_cast<CUpti_SubscriberHandle>(&is_tracing);  // any address will do
  return refusal();
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  auto kind = domain == CUPTI_CB_DOMAIN_DRIVER_API ? CUPTI_ACTIVITY_KIND_DRIVER : CUPTI_ACTIVITY_KIND_RUNTIME;
  *name = "unknown";
  for (const ApiName& api : API_NAMES) {
    if (api.kind == kind && api.id == id) *name = api.name;
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc callback) {
  if (!read_ticks) {
    read_ticks = callback;
    first_reading = read_clocks();
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  request_buffer = request;
  complete_buffer = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  if (CUptiResult error = refusal()) return error;
  if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && request_buffer) {
    is_tracing = true;
    borrow_buffer();
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) is_tracing = false;
  return CUPTI_SUCCESS;
}

// Kineto keeps its ops on the first stack, and the user's annotations on a second.
CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t id) {
  if (kind == CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0) open_ops.push_back(id);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind kind, uint64_t*) {
  if (kind == CUPTI_EXTERNAL_CORRELATION_KIND_CUSTOM0 && !open_ops.empty()) open_ops.pop_back();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* records, size_t valid_bytes, CUpti_Activity** record) {
  uint8_t* next = *record ? reinterpret_cast<uint8_t*>(*record) + RECORD_BYTES : records;
  if (next >= records + valid_bytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}

// It does not wait for the device. A kernel that has not finished has no times, and so is lost.
CUptiResult cuptiActivityFlushAll(uint32_t) {
  std::vector<Call> taken_calls;
  std::vector<Execution> taken_executions;
  {
    Lock lock;
    taken_calls.swap(calls);
    taken_executions.swap(executions);
  }
  if (!buffer) return CUPTI_SUCCESS;
  ClockReading clocks = read_ticks ? read_clocks() : ClockReading{now(), 0};
  for (const Call& call : taken_calls) write(call, clocks);
  for (const Execution& execution : taken_executions) {
    if (execution.start + execution.kernel.duration <= clocks.time) write(execution, clocks);
  }
  return_buffer();
  if (is_tracing) borrow_buffer();
  return CUPTI_SUCCESS;
}
