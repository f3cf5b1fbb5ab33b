// NCCL. The peers are always ready, and no process talks to another.
#include "device.h"

using namespace sim;

constexpr int SUCCESS = 0;

struct Communicator {
  int size, rank;
};

struct UniqueId {
  char bytes[128];
};

static size_t bytes_of(size_t count, int type) {
  // In the order of ncclDataType_t: six integers, float16, float32, float64, bfloat16 and two float8.
  constexpr size_t SIZES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};
  return count * SIZES[type];
}

static int collective(const char* kernel, size_t bytes, void* stream) {
  static int64_t bytes_per_nanosecond = setting("SIM_NCCL_GBS", 100);
  return launch({kernel, 20'000 + Nanoseconds(bytes) / bytes_per_nanosecond}, stream);
}

EXPORT int ncclGetVersion(int* version) {
  *version = 23'203;
  return SUCCESS;
}

EXPORT int ncclCommInitRank(Communicator** made, int size, UniqueId, int rank) {
  *made = new Communicator{size, rank};
  return SUCCESS;
}

EXPORT int ncclCommInitRankConfig(Communicator** made, int size, UniqueId id, int rank) {
  return ncclCommInitRank(made, size, id, rank);
}

EXPORT int ncclCommGetAsyncError(Communicator*, int* error) {
  *error = SUCCESS;
  return SUCCESS;
}

EXPORT int ncclCommCount(Communicator* communicator, int* size) {
  *size = communicator->size;
  return SUCCESS;
}

EXPORT int ncclCommUserRank(Communicator* communicator, int* rank) {
  *rank = communicator->rank;
  return SUCCESS;
}

EXPORT int ncclAllReduce(void*, void*, size_t count, int type, int, Communicator*, void* stream) {
  return collective("ncclDevKernel_AllReduce_Sum_RING_LL", 2 * bytes_of(count, type), stream);
}

EXPORT int ncclReduceScatter(void*, void*, size_t count, int type, int, Communicator* communicator, void* stream) {
  return collective("ncclDevKernel_ReduceScatter_Sum_RING_LL", bytes_of(count, type) * communicator->size, stream);
}

EXPORT int ncclAllGather(void*, void*, size_t count, int type, Communicator* communicator, void* stream) {
  return collective("ncclDevKernel_AllGather_RING_LL", bytes_of(count, type) * communicator->size, stream);
}

EXPORT int ncclBcast(void*, size_t count, int type, int, Communicator*, void* stream) {
  return collective("ncclDevKernel_Broadcast_RING_LL", bytes_of(count, type), stream);
}

EXPORT int ncclBroadcast(void*, void* target, size_t count, int type, int root, Communicator* communicator,
                         void* stream) {
  return ncclBcast(target, count, type, root, communicator, stream);
}
