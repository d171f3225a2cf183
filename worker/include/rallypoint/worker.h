/* The worker in C99. Unless it says otherwise, a function returns RP_OK or a code, and does what its namesake in
 * <rallypoint/worker.hpp> does. A `size` is in bytes, and a `count` in elements. */
#ifndef RALLYPOINT_WORKER_H
#define RALLYPOINT_WORKER_H

#include <rallypoint/common.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One thread uses it at a time. rp_abort is safe from any thread, until rp_leave frees the handle. */
typedef struct rp_comm rp_comm;

enum rp_type {
  RP_FLOAT16 = 0,
  RP_FLOAT32 = 1,
  RP_FLOAT64 = 2,
  RP_LONG_DOUBLE = 3,
  RP_INT8 = 4,
  RP_INT16 = 5,
  RP_INT32 = 6,
  RP_INT64 = 7,
  RP_UINT8 = 8,
  RP_UINT16 = 9,
  RP_UINT32 = 10,
  RP_UINT64 = 11,
  RP_BFLOAT16 = 12
};

enum rp_op {
  RP_MAX = 0,
  RP_MIN = 1,
  RP_SUM = 2,
  RP_BIT_AND = 3,
  RP_BIT_OR = 4,
  RP_BIT_XOR = 5,
  RP_MEAN = 6,
  RP_PRODUCT = 7
};

/* A call's options. Zero is every default: rp_call call = {.size = sizeof call, .label = "gradient"}; */
typedef struct rp_call {
  size_t size;
  const char* label;
  /* Seconds. 0 keeps the `timeout` setting, and INFINITY lifts it. */
  double timeout;
  /* Unless `cuda` is 0, the buffers are on `device`, and the cudaStream_t `stream` orders the call. */
  int cuda;
  int device;
  void* stream;
  /* What this rank knows of its data, such as "float32" and "(2, 3)", or NULL. See `Layout` in worker.hpp. */
  const char* type;
  const char* shape;
} rp_call;

typedef struct rp_buffer {
  void* data;
  size_t count;
  int type;
} rp_buffer;

/* Totals since rp_join. The caller sets `size` to the struct's. */
typedef struct rp_comm_stats {
  size_t size;
  uint64_t calls;
  uint64_t bytes_sent;
  uint64_t bytes_received;
  double time_waiting;
  uint64_t device_calls_enqueued;
  uint64_t device_calls_completed;
} rp_comm_stats;

/* `settings` is a JSON object, or NULL. What it leaves unset comes from the environment. */
RP_API int rp_join(const char* settings, rp_comm** comm);
/* While this or any later call on `comm` waits, it asks `interrupted` about 20 times a second, on the calling thread.
 * An answer other than 0 aborts the job and ends the call with RP_CANCELLED. */
RP_API int rp_join_interruptible(const char* settings, int (*interrupted)(void* context), void* context,
                                 rp_comm** comm);
/* Frees the handle, unless it returns RP_INVALID_ARGUMENT because another call is using it. NULL is allowed. */
RP_API int rp_leave(rp_comm* comm);

/* These return the value, or -1 for a NULL handle. */
RP_API int rp_rank(const rp_comm* comm);
RP_API int rp_world_size(const rp_comm* comm);
RP_API int rp_local_rank(const rp_comm* comm);
RP_API int rp_local_world_size(const rp_comm* comm);
RP_API int rp_generation(const rp_comm* comm);
RP_API int rp_is_distributed(const rp_comm* comm);
RP_API int rp_is_federated(const rp_comm* comm);
RP_API int rp_can_rejoin(const rp_comm* comm);

RP_API int rp_processor_name(const rp_comm* comm, char** name);
RP_API int rp_stats(const rp_comm* comm, rp_comm_stats* stats);

RP_API int rp_allreduce(rp_comm* comm, void* data, size_t count, int type, int op, const rp_call* call);
RP_API int rp_allreduce_list(rp_comm* comm, const rp_buffer* buffers, size_t buffer_count, int op, const rp_call* call);
RP_API int rp_broadcast(rp_comm* comm, void* data, size_t size, int root, const rp_call* call);
/* `all` holds world_size times `size` bytes, and `mine` may be this rank's part of it. */
RP_API int rp_allgather(rp_comm* comm, const void* mine, size_t size, void* all, const rp_call* call);
/* On the host. `sizes` has room for every rank's size. */
RP_API int rp_allgatherv(rp_comm* comm, const void* mine, size_t size, void** all, size_t* sizes, const rp_call* call);
/* The same into the host or device memory that `allocate` returns, which stays the caller's. */
RP_API int rp_allgatherv_into(rp_comm* comm, const void* mine, size_t size,
                              void* (*allocate)(void* context, size_t total), void* context, size_t* sizes,
                              const rp_call* call);
/* `input` holds world_size blocks of `count` elements; rank r receives the reduction of every block r. */
RP_API int rp_reduce_scatter(rp_comm* comm, const void* input, void* output, size_t count, int type, int op,
                             const rp_call* call);
/* The same with counts[r] elements in block r. */
RP_API int rp_reduce_scatterv(rp_comm* comm, const void* input, void* output, const size_t* counts, int type, int op,
                              const rp_call* call);
/* Merges two values, `second` from later in a fixed order of the ranks, into memory from malloc, which the library
 * frees. It must be associative. Returning anything but RP_OK aborts the job. */
typedef int (*rp_merge)(void* context, const void* first, size_t first_size, const void* second, size_t second_size,
                        void** merged, size_t* merged_size);
RP_API int rp_allreducev(rp_comm* comm, const void* mine, size_t size, rp_merge merge, void* context, void** result,
                         size_t* result_size, const rp_call* call);
RP_API int rp_barrier(rp_comm* comm, const rp_call* call);

RP_API int rp_synchronize(rp_comm* comm, const rp_call* call);
/* The ncclComm_t stays Rallypoint's: it is not for rp_free. */
RP_API int rp_nccl_communicator(rp_comm* comm, int device, void** nccl_comm, const rp_call* call);
RP_API int rp_nccl_unique_id(rp_comm* comm, void** id, size_t* size, const rp_call* call);

RP_API int rp_rejoin(rp_comm* comm);
RP_API int rp_checkpoint(rp_comm* comm, const void* state, size_t size);
/* `*state` is NULL only if there never was a checkpoint. */
RP_API int rp_restore(rp_comm* comm, void** state, size_t* size, const rp_call* call);
RP_API int rp_finish(rp_comm* comm, const rp_call* call);
/* `body` gets what rp_restore would give, for as long as it runs. It returns RP_OK, or the code of the call that failed
 * in it. Anything but RP_OK and a failure of this group that rp_can_rejoin aborts the job. */
RP_API int rp_recover(rp_comm* comm, int (*body)(void* context, const void* state, size_t size), void* context);

RP_API int rp_print(rp_comm* comm, const char* text);
RP_API int rp_abort(rp_comm* comm, const char* message);

/* One communicator per thread, shared with C++'s. Its handle lasts until rp_finalize, and is not for rp_leave. */
RP_API int rp_init(const char* settings);
RP_API int rp_current(rp_comm** comm);
RP_API int rp_finalize(void);

RP_API int rp_info(const char* settings, char** json);

#ifdef __cplusplus
}
#endif

#endif
