// Stands in for CUPTI below torch's profiler: Kineto asks it for records, as it asks a device's tracer.
#define FMT_HEADER_ONLY
#include <libkineto.h>
#include <output_base.h>

#include <chrono>

namespace k = libkineto;

namespace {

struct Note {
  k::ActivityType type;
  std::string name;
  int64_t start, end, id, op;
};

std::vector<Note> notes;
std::vector<int64_t> running_ops;
std::vector<int64_t> all_ops;
std::map<std::string, std::pair<std::string, int64_t>> kernel_of_op;
int64_t next_id = 1;

void note_launch(const std::string& kernel, int64_t at, int64_t nanoseconds, int64_t op) {
  notes.push_back({k::ActivityType::CUDA_RUNTIME, "cudaLaunchKernel", at, at + 1, next_id, op});
  notes.push_back({k::ActivityType::CONCURRENT_KERNEL, kernel, at + 1, at + 1 + nanoseconds, next_id++, op});
}

class Recording : public k::IActivityProfilerSession {
  std::unique_ptr<k::CpuTraceBuffer> records = std::make_unique<k::CpuTraceBuffer>();

 public:
  void pushCorrelationId(uint64_t op) override {
    running_ops.push_back(op);
    all_ops.push_back(op);
  }
  void popCorrelationId() override {
    if (!running_ops.empty()) running_ops.pop_back();
  }
  void processTrace(k::ActivityLogger& logger, k::getLinkedActivityCallback find_op, int64_t, int64_t) override {
    static k::TraceSpan span(0, 0, "device");
    for (int64_t id : all_ops) {
      const auto* op = find_op(id);
      if (op && kernel_of_op.count(op->name())) {
        const auto& [kernel, nanoseconds] = kernel_of_op[op->name()];
        note_launch(kernel, op->timestamp() + op->duration() / 2, nanoseconds, id);
      }
    }
    for (const Note& note : notes) {
      records->emplace_activity(span, note.type, note.name);
      auto& record = *records->activities.back();
      record.startTime = note.start;
      record.endTime = note.end;
      record.id = record.flow.id = note.id;
      record.linked = note.op ? find_op(note.op) : nullptr;
      record.flow.type = k::kLinkAsyncCpuGpu;
      record.flow.start = note.type == k::ActivityType::CUDA_RUNTIME;
      record.log(logger);
    }
    notes.clear();
    all_ops.clear();
  }
  std::unique_ptr<k::CpuTraceBuffer> getTraceBuffer() override { return std::move(records); }
  void start() override {}
  void stop() override {}
  void processTrace(k::ActivityLogger&) override {}
  std::vector<std::string> errors() override { return {}; }
  std::unique_ptr<k::DeviceInfo> getDeviceInfo() override { return nullptr; }
  std::vector<k::ResourceInfo> getResourceInfos() override { return {}; }
};

class Tracer : public k::IActivityProfiler {
  using Types = std::set<k::ActivityType>;
  using Session = std::unique_ptr<k::IActivityProfilerSession>;
  const std::string own_name = "stand-in";
  const Types types{k::ActivityType::CONCURRENT_KERNEL};

 public:
  const std::string& name() const override { return own_name; }
  const Types& availableActivities() const override { return types; }
  Session configure(const Types&, const k::Config&) override { return std::make_unique<Recording>(); }
  Session configure(int64_t, int64_t, const Types& asked, const k::Config& config) override {
    return configure(asked, config);
  }
};

}  // namespace

extern "C" {
int64_t now() { return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count(); }
void plug_in() { k::api().registerProfilerFactory([] { return std::make_unique<Tracer>(); }); }
void give_kernel(const char* op, const char* kernel, int64_t nanoseconds) { kernel_of_op[op] = {kernel, nanoseconds}; }
void launch(const char* kernel, int64_t nanoseconds) { note_launch(kernel, now(), nanoseconds, running_ops.back()); }
void take_ids_of_ops() { next_id = all_ops.front(); }
void note_overhead(int64_t start, int64_t end) { notes.push_back({k::ActivityType::OVERHEAD, "Buffer", start, end, 0, 0}); }
void note_other_threads_call(int64_t start, int64_t end) {
  notes.push_back({k::ActivityType::CUDA_RUNTIME, "cudaHostAlloc", start, end, next_id++, 0});
}
}
