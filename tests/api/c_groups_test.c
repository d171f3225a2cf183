/* Groups, requests and messages from C99. */
#define _POSIX_C_SOURCE 200809L
#include <math.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdlib.h>

#include "c_jobs.h"

/* Makes `expression`, which takes `call`, in the form that `call` asks for. */
#define ENDS(expression) (OK(expression), finish(call))

static void finish(const rp_call* call) {
  if (call->request == NULL) return;
  CHECK(*call->request != NULL);
  OK(rp_wait(*call->request));
  *call->request = NULL;
}

static void* use_room(void* room, size_t total) { return total <= 2 * GROUP ? room : NULL; }

static void check_reductions(rp_comm* comm, int rank, int size, const rp_call* call) {
  int32_t value = rank + 2;
  const int32_t product = size == 1 ? 2 : size == 2 ? 6 : 24;
  ENDS(rp_reduce(comm, &value, 1, RP_INT32, RP_PRODUCT, size - 1, call));
  CHECK(value == (rank == size - 1 ? product : rank + 2));
  double real = rank + 2;
  ENDS(rp_allreduce(comm, &real, 1, RP_FLOAT64, RP_PRODUCT, call));
  CHECK(real == product);

  value = rank;
  real = rank;
  const rp_buffer list[] = {{&value, 1, RP_INT32}, {&real, 1, RP_FLOAT64}};
  ENDS(rp_broadcast_list(comm, list, 2, size - 1, call));
  ENDS(rp_allreduce_list(comm, list, 2, RP_SUM, call));
  CHECK(value == size * (size - 1) && real == value);

  const int32_t blocks[GROUP] = {1, 2, 3};
  const size_t counts[GROUP] = {1, 1, 1};
  ENDS(rp_reduce_scatter(comm, blocks, &value, 1, RP_INT32, RP_SUM, call));
  CHECK(value == size * (rank + 1));
  ENDS(rp_reduce_scatterv(comm, blocks, &value, counts, RP_INT32, RP_MAX, call));
  CHECK(value == rank + 1);
}

static void check_equal_parts(rp_comm* comm, int rank, int size, const rp_call* call) {
  const int root = size - 1;
  char all[GROUP + 1] = "";
  ENDS(rp_gather(comm, &"abc"[rank], 1, rank == root ? all : NULL, root, call));
  CHECK(rank != root || strncmp(all, "abc", (size_t)size) == 0);
  char mine = 0;
  ENDS(rp_scatter(comm, rank == root ? "xyz" : NULL, &mine, 1, root, call));
  CHECK(mine == "xyz"[rank]);
  ENDS(rp_allgather(comm, &mine, 1, all, call));
  CHECK(strncmp(all, "xyz", (size_t)size) == 0);
  ENDS(rp_broadcast(comm, &mine, 1, 0, call));
  CHECK(mine == 'x');
  ENDS(rp_alltoall(comm, &"abcdefghi"[3 * rank], all, 1, call));
  CHECK(strncmp(all, &"adgbehcfi"[3 * rank], (size_t)size) == 0);
  ENDS(rp_barrier(comm, call));
}

/* Rank r's part is r letters. */
static const char* const parts[GROUP] = {"", "a", "bc"};
static const size_t part_sizes[GROUP] = {0, 1, 2};

static void check_gathers(rp_comm* comm, int rank, int size, const rp_call* call) {
  const size_t total = (size_t)(size * (size - 1) / 2);
  size_t sizes[GROUP] = {9, 9, 9};
  void* result = sizes;
  ENDS(rp_gatherv(comm, parts[rank], part_sizes[rank], &result, rank == 0 ? sizes : NULL, 0, call));
  CHECK(rank == 0 ? result != NULL && memcmp(result, "abc", total) == 0 : result == NULL);
  CHECK(rank != 0 || memcmp(sizes, part_sizes, (size_t)size * sizeof *sizes) == 0);
  rp_free(result);
  char room[2 * GROUP] = "";
  ENDS(rp_gatherv_into(comm, parts[rank], part_sizes[rank], rank == 0 ? use_room : NULL, room, sizes, 0, call));
  CHECK(rank == 0 ? memcmp(room, "abc", total) == 0 : room[0] == '\0' && sizes[0] == 9);
  ENDS(rp_allgatherv(comm, parts[rank], part_sizes[rank], &result, sizes, call));
  CHECK(memcmp(result, "abc", total) == 0 && sizes[size - 1] == part_sizes[size - 1]);
  rp_free(result);
}

static void check_scatters(rp_comm* comm, int rank, const rp_call* call) {
  const char* const all = rank == 0 ? "abc" : NULL;
  const size_t* const sizes = rank == 0 ? part_sizes : NULL;
  void* result;
  size_t size = 9;
  ENDS(rp_scatterv(comm, all, sizes, &result, &size, 0, call));
  CHECK(result != NULL && size == part_sizes[rank] && memcmp(result, parts[rank], size) == 0);
  rp_free(result);
  char room[2 * GROUP] = "";
  size = 9;
  ENDS(rp_scatterv_into(comm, all, sizes, use_room, room, &size, 0, call));
  CHECK(size == part_sizes[rank] && strcmp(room, parts[rank]) == 0);
  char known[GROUP] = "";
  ENDS(rp_scatterv_known(comm, all, sizes, known, size, 0, call));
  CHECK(strcmp(known, parts[rank]) == 0);
}

static void check_alltoalls(rp_comm* comm, int rank, int size, const rp_call* call) {
  const char* const expected = (const char*[]){"", "adg", "bcefhi"}[rank];
  const char* const input = &"abcdefghi"[3 * rank];
  const size_t total = (size_t)rank * (size_t)size;
  void* result;
  size_t sizes[GROUP] = {9, 9, 9};
  ENDS(rp_alltoallv(comm, input, part_sizes, &result, sizes, call));
  CHECK(memcmp(result, expected, total) == 0 && sizes[0] == (size_t)rank && sizes[size - 1] == (size_t)rank);
  rp_free(result);
  char room[2 * GROUP] = "";
  ENDS(rp_alltoallv_into(comm, input, part_sizes, use_room, room, sizes, call));
  CHECK(memcmp(room, expected, total) == 0);
  char known[2 * GROUP] = "";
  ENDS(rp_alltoallv_known(comm, input, part_sizes, known, sizes, call));
  CHECK(memcmp(known, expected, total) == 0);
}

static void check_messages(rp_comm* comm, int rank, int size, const rp_call* call) {
  const int next = (rank + 1) % size;
  const int previous = (rank + size - 1) % size;
  ENDS(rp_send(comm, parts[rank], part_sizes[rank], next, 1, call));
  ENDS(rp_send(comm, &rank, sizeof rank, next, 2, call));
  int value = -1;
  int sender = -1;
  ENDS(rp_recv(comm, &value, sizeof value, RP_ANY_SOURCE, 2, &sender, call));
  CHECK(value == previous && sender == previous);
  void* message;
  size_t message_size;
  sender = -1;
  ENDS(rp_recv_bytes(comm, &message, &message_size, RP_ANY_SOURCE, 1, &sender, call));
  CHECK(message != NULL && message_size == part_sizes[previous] && sender == previous);
  CHECK(memcmp(message, parts[previous], message_size) == 0);
  rp_free(message);
  ENDS(rp_sendrecv(comm, &rank, sizeof rank, previous, &value, sizeof value, next, 3, NULL, call));
  CHECK(value == next);
}

static void check_every_call(rp_comm* comm, int rank, int size) {
  rp_request* request = NULL;
  const rp_call forms[] = {{.size = sizeof(rp_call)}, {.size = sizeof(rp_call), .request = &request}};
  for (const rp_call* call = forms; call != forms + 2; ++call) {
    check_reductions(comm, rank, size, call);
    check_equal_parts(comm, rank, size, call);
    check_gathers(comm, rank, size, call);
    check_scatters(comm, rank, call);
    check_alltoalls(comm, rank, size, call);
    check_messages(comm, rank, size, call);
  }
}

static void use_groups(rp_comm* comm, int rank, int size) {
  rp_comm* group = comm;
  OK(rp_split(comm, rank == 1 ? RP_NO_COLOR : 7, -rank, &group, NULL));
  CHECK((group == NULL) == (rank == 1));
  if (group != NULL) {
    CHECK(rp_world_size(group) == 2 && rp_rank(group) == (rank == 0) && rp_world_rank(group, 0) == 2);
    CHECK(rp_world_rank(group, 2) == -1 && rp_last_error_code() == RP_INVALID_ARGUMENT);
    check_every_call(group, rp_rank(group), 2);
    FAILS(rp_checkpoint(group, "", 1), RP_INVALID_ARGUMENT, "whole group");
  }
  OK(rp_leave(group));

  const int rotated[GROUP] = {1, 2, 0};
  OK(rp_subgroup(comm, rotated, GROUP, "rotated", &group));
  int ranks[GROUP];
  OK(rp_allgather(group, &rank, sizeof rank, ranks, NULL));
  CHECK(memcmp(ranks, rotated, sizeof ranks) == 0);
  OK(rp_leave(group));
  check_every_call(comm, rank, size);
}

typedef struct Receipt {
  rp_request* request;
  void* message;
  size_t size;
  int sender;
  sem_t told;
} Receipt;

static void start_receipt(Receipt* receipt, rp_comm* comm, void (*callback)(void*, int)) {
  const rp_call call = {.size = sizeof call, .request = &receipt->request};
  receipt->request = NULL;
  sem_init(&receipt->told, 0, 0);
  OK(rp_recv_bytes(comm, &receipt->message, &receipt->size, RP_ANY_SOURCE, 0, &receipt->sender, &call));
  if (callback != NULL) OK(rp_on_done(receipt->request, callback, receipt));
}

static void expect_hello(void* context, int code) {
  Receipt* receipt = context;
  CHECK(code == RP_OK && receipt->size == 6 && receipt->sender == 0 && strcmp(receipt->message, "hello") == 0);
  rp_free(receipt->message);
  receipt->message = NULL;
  OK(rp_wait(receipt->request));
  /* A later telling leaves the outputs alone. */
  CHECK(receipt->message == NULL);
  sem_post(&receipt->told);
}

static void learn_of_the_end_in_each_way(rp_comm* comm, int rank, int size) {
  Receipt polled;
  Receipt called;
  start_receipt(&polled, comm, NULL);
  start_receipt(&called, comm, expect_hello);
  int done = 1;
  OK(rp_wait_for(polled.request, 0.001, &done));
  CHECK(done == 0 && polled.message == NULL);
  OK(rp_barrier(comm, NULL));
  for (int sent = 0; rank == 0 && sent < 2 * size; ++sent) OK(rp_send(comm, "hello", 6, sent % size, 0, NULL));
  OK(rp_wait_for(polled.request, INFINITY, &done));
  CHECK(done == 1);
  expect_hello(&polled, RP_OK);
  sem_wait(&called.told);
}

static void expect_abort(void* context, int code) {
  FAILS(code, RP_ABORTED, "enough");
  sem_post(&((Receipt*)context)->told);
}

static void abort_with_requests_open(rp_comm* comm, int rank, int size) {
  Receipt receipt;
  start_receipt(&receipt, comm, expect_abort);
  /* Once rank 0 has heard from all, every receive has started. */
  char all[GROUP];
  if (rp_gather(comm, &size, 1, all, 0, NULL) == RP_OK && rank == 0) OK(rp_abort(comm, "enough"));
  sem_wait(&receipt.told);
  int done = 0;
  FAILS(rp_wait_for(receipt.request, 0, &done), RP_ABORTED, "enough");
  FAILS(rp_wait(receipt.request), RP_ABORTED, "enough");
  CHECK(done == 1 && receipt.message == NULL);
}

static void exchange_other_types(rp_comm* comm, int rank, int size) {
  const rp_call call = {.size = sizeof call, .type = rank == 0 ? "float32" : "int32"};
  int32_t value;
  const int code = rp_sendrecv(comm, &rank, 4, (rank + 1) % size, &value, 4, RP_ANY_SOURCE, 0, NULL, &call);
  CHECK(code == RP_MISMATCH || (code == RP_OK && rank == 2));
  FAILS(rp_barrier(comm, NULL), RP_MISMATCH, "float32");
}

static void check_handles_outlive_the_whole_group(void) {
  rp_comm* comm;
  rp_comm* group;
  OK(rp_join("{\"backend\": \"solo\"}", &comm));
  OK(rp_subgroup(comm, (int[]){0}, 1, NULL, &group));
  Receipt receipt;
  start_receipt(&receipt, group, NULL);
  OK(rp_send(group, "hello", 6, 0, 0, NULL));
  OK(rp_leave(comm));
  CHECK(rp_rank(group) == 0 && rp_barrier(group, NULL) == RP_INVALID_ARGUMENT);
  OK(rp_leave(group));
  OK(rp_wait(receipt.request));
  CHECK(strcmp(receipt.message, "hello") == 0);
  rp_free(receipt.message);
}

static int is_set(void* flag) { return *(int*)flag; }

static void check_an_interrupted_wait(void) {
  rp_comm* comm;
  int interrupted = 0;
  OK(rp_join_interruptible("{\"backend\": \"solo\"}", is_set, &interrupted, &comm));
  Receipt receipt;
  start_receipt(&receipt, comm, NULL);
  interrupted = 1;
  FAILS(rp_wait(receipt.request), RP_CANCELLED, "interrupted");
  CHECK(rp_leave(comm) == RP_ABORTED);
}

static int never_merge(void* context, const void* first, size_t first_size, const void* second, size_t second_size,
                       void** merged, size_t* merged_size) {
  (void)context, (void)first, (void)first_size, (void)second, (void)second_size, (void)merged, (void)merged_size;
  return RP_SYSTEM;
}

static void misuse_requests(rp_comm* comm, int rank, int size) {
  rp_request* request = NULL;
  rp_call call = {.size = sizeof call, .request = &request};
  rp_comm* group;
  void* result;
  size_t total;
  FAILS(rp_split(comm, 0, 0, &group, &call), RP_INVALID_ARGUMENT, "rp_split has no request form");
  FAILS(rp_allreducev(comm, "", 1, never_merge, NULL, &result, &total, &call), RP_INVALID_ARGUMENT, "no request form");
  FAILS(rp_restore(comm, &result, &total, &call), RP_INVALID_ARGUMENT, "no request form");
  FAILS(rp_finish(comm, &call), RP_INVALID_ARGUMENT, "no request form");
  FAILS(rp_synchronize(comm, &call), RP_INVALID_ARGUMENT, "no request form");
  FAILS(rp_nccl_communicator(comm, 0, &result, &call), RP_INVALID_ARGUMENT, "no request form");
  FAILS(rp_nccl_unique_id(comm, &result, &total, &call), RP_INVALID_ARGUMENT, "no request form");
  FAILS(rp_broadcast(comm, &rank, 1, size, &call), RP_INVALID_ARGUMENT, "root is 1");
  CHECK(request == NULL && rp_wait(request) == RP_OK);

  int done;
  FAILS(rp_wait_for(request, 0, &done), RP_INVALID_ARGUMENT, "request is NULL");
  FAILS(rp_on_done(request, expect_abort, NULL), RP_INVALID_ARGUMENT, "request is NULL");
  OK(rp_barrier(comm, &call));
  const rp_request* const first = request;
  FAILS(rp_barrier(comm, &call), RP_INVALID_ARGUMENT, "is not NULL");
  /* The struct of a program from before requests ends here. */
  call.size = offsetof(rp_call, request);
  OK(rp_barrier(comm, &call));
  CHECK(request == first);
  FAILS(rp_wait_for(request, -1, &done), RP_INVALID_ARGUMENT, "-1 seconds");
  FAILS(rp_wait_for(request, 0, NULL), RP_INVALID_ARGUMENT, "done is NULL");
  FAILS(rp_on_done(request, NULL, NULL), RP_INVALID_ARGUMENT, "callback is NULL");
  OK(rp_wait(request));
}

static void misuse_groups_and_messages(rp_comm* comm, int rank, int size) {
  rp_comm* group = comm;
  void* result;
  size_t total;
  FAILS(rp_split(comm, -2, 0, &group, NULL), RP_INVALID_ARGUMENT, "color");
  CHECK(group == NULL);
  FAILS(rp_split(comm, 0, 0, NULL, NULL), RP_INVALID_ARGUMENT, "NULL");
  CHECK(rp_subgroup(comm, NULL, 1, NULL, &group) == RP_INVALID_ARGUMENT);
  CHECK(rp_subgroup(comm, &size, 1, NULL, &group) == RP_INVALID_ARGUMENT);
  FAILS(rp_send(comm, "", 1, rank, -1, NULL), RP_INVALID_ARGUMENT, "tag");
  FAILS(rp_recv_bytes(comm, NULL, &total, rank, 0, NULL, NULL), RP_INVALID_ARGUMENT, "result is NULL");
  FAILS(rp_gatherv(comm, "", 1, &result, NULL, rank, NULL), RP_INVALID_ARGUMENT, "sizes is NULL");
  FAILS(rp_scatterv(comm, "", NULL, &result, &total, rank, NULL), RP_INVALID_ARGUMENT, "sizes is NULL");
  FAILS(rp_alltoallv_into(comm, "", part_sizes, NULL, NULL, &total, NULL), RP_INVALID_ARGUMENT, "allocate is NULL");
  const rp_call on_device = {.size = sizeof on_device, .cuda = 1};
  FAILS(rp_alltoallv(comm, "", part_sizes, &result, &total, &on_device), RP_INVALID_ARGUMENT, "host memory");
}

int main(void) {
  const char* const solo = "{\"backend\": \"solo\"}";
  const char* const in_memory = "{\"in_memory_world_size\": 3}";
  OK(run_group(solo, 1, check_every_call));
  OK(run_group(solo, 1, learn_of_the_end_in_each_way));
  OK(run_group(solo, 1, misuse_requests));
  OK(run_group(solo, 1, misuse_groups_and_messages));
  check_handles_outlive_the_whole_group();
  check_an_interrupted_wait();
  OK(run_group(in_memory, GROUP, use_groups));
  OK(run_job(use_groups));
  OK(run_job(learn_of_the_end_in_each_way));
  CHECK(run_job(abort_with_requests_open) == RP_ABORTED);
  CHECK(run_job(exchange_other_types) == RP_MISMATCH);
  return 0;
}
