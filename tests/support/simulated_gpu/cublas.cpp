// cuBLAS and cuBLASLt. A matmul takes the time of its FLOPs at SIM_GFLOPS.
// Each function declares only its leading parameters, up to the last that it reads.
#include <cstring>

#include "device.h"

using namespace sim;

enum Status { SUCCESS = 0, NOT_INITIALIZED = 1, EXECUTION_FAILED = 13 };

struct Handle {
  void* stream = nullptr;
};

struct Layout {
  int64_t rows, columns;
};

static char descriptor;  // only its address matters

static Status matmul(void* stream, double m, double n, double k, double batch = 1) {
  static double flops_per_nanosecond = setting("SIM_GFLOPS", 500'000);
  Nanoseconds duration = 3'000 + 2 * m * n * k * batch / flops_per_nanosecond;
  return launch({"simulated_gemm", duration}, stream) ? EXECUTION_FAILED : SUCCESS;
}

// A handle allocates, so it cannot be made during a capture. torch makes one for each thread.
EXPORT Status cublasCreate_v2(Handle** handle) {
  if (refuse_during_captures("cublasCreate")) return NOT_INITIALIZED;
  state().counters.blas_handles++;
  *handle = new Handle;
  return SUCCESS;
}

EXPORT Status cublasSetStream_v2(Handle* handle, void* stream) {
  handle->stream = stream;
  return SUCCESS;
}

EXPORT Status cublasGemmEx(Handle* handle, int, int, int m, int n, int k) { return matmul(handle->stream, m, n, k); }

EXPORT Status cublasSgemmEx(Handle* handle, int, int, int m, int n, int k) { return matmul(handle->stream, m, n, k); }

EXPORT Status cublasSgemm_v2(Handle* handle, int, int, int m, int n, int k) { return matmul(handle->stream, m, n, k); }

EXPORT Status cublasDgemm_v2(Handle* handle, int, int, int m, int n, int k) { return matmul(handle->stream, m, n, k); }

EXPORT Status cublasSgemmStridedBatched(Handle* handle, int, int, int m, int n, int k, void* /* alpha */,
                                        void* /* a */, int, int64_t, void* /* b */, int, int64_t,
                                        void* /* beta */, void* /* c */, int, int64_t, int batch) {
  return matmul(handle->stream, m, n, k, batch);
}

EXPORT Status cublasGemmStridedBatchedEx(Handle* handle, int, int, int m, int n, int k, void* /* alpha */,
                                         void* /* a */, int, int, int64_t, void* /* b */, int, int, int64_t,
                                         void* /* beta */, void* /* c */, int, int, int64_t, int batch) {
  return matmul(handle->stream, m, n, k, batch);
}

EXPORT size_t cublasLtGetVersion() { return 130'100; }

EXPORT Status cublasLtMatrixLayoutCreate(Layout** layout, int, int64_t rows, int64_t columns) {
  *layout = new Layout{rows, columns};
  return SUCCESS;
}

EXPORT Status cublasLtMatrixLayoutDestroy(Layout* layout) {
  delete layout;
  return SUCCESS;
}

EXPORT Status cublasLtMatmulDescCreate(void** made) {
  *made = &descriptor;
  return SUCCESS;
}

EXPORT Status cublasLtMatmulPreferenceCreate(void** made) { return cublasLtMatmulDescCreate(made); }

EXPORT Status cublasLtMatmulAlgoGetHeuristic(void*, void*, Layout*, Layout*, Layout*, Layout*, void*, int,
                                             void* results, int* count) {
  constexpr size_t SIZE_OF_A_RESULT = 96;
  memset(results, 0, SIZE_OF_A_RESULT);
  *count = 1;
  return SUCCESS;
}

EXPORT Status cublasLtMatmul(void*, void*, void* /* alpha */, void*, Layout* a, void*, Layout* /* b */,
                             void* /* beta */, void*, Layout* /* c */, void*, Layout* d, void* /* algorithm */,
                             void* /* workspace */, size_t, void* stream) {
  return matmul(stream, d->rows, d->columns, a->rows * a->columns / d->rows);
}
