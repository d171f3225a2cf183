/* A program as the headers of release 0.1.0 compiled it. Each struct is followed by bytes that are not the library's.
 */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef struct rp_comm rp_comm;
typedef struct rp_call {
  size_t size;
  const char* label;
  double timeout;
  int cuda;
  int device;
  void* stream;
} rp_call;
/* Shorter than any release's, as today's will be for a later one. */
typedef struct rp_comm_stats {
  size_t size;
  uint64_t calls;
} rp_comm_stats;

int rp_join(const char* settings, rp_comm** comm);
int rp_allreduce(rp_comm* comm, void* data, size_t count, int type, int op, const rp_call* call);
int rp_stats(const rp_comm* comm, rp_comm_stats* stats);
int rp_leave(rp_comm* comm);
const char* rp_last_error(void);

int main(void) {
  enum { FLOAT32 = 1, SUM = 2 };
  struct {
    rp_call call;
    uint64_t after_call[4];
    rp_comm_stats stats;
    uint64_t after_stats;
  } memory;
  memset(&memory, 0xff, sizeof memory);
  memory.call = (rp_call){.size = sizeof memory.call, .label = "sum"};
  memory.stats.size = sizeof memory.stats;

  rp_comm* comm = NULL;
  float value = 1;
  if (rp_join(NULL, &comm) || rp_allreduce(comm, &value, 1, FLOAT32, SUM, &memory.call) ||
      rp_stats(comm, &memory.stats)) {
    puts(rp_last_error());
    return 1;
  }
  if (memory.stats.calls == 1 && memory.after_stats == UINT64_MAX) printf("sum %g\n", value);
  return rp_leave(comm);
}
