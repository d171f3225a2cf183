/* Sums over steps under rp_recover. With an argument, it stops before that step and waits to be killed. */
#include <rallypoint/worker.h>
#include <stdio.h>
#include <string.h>

typedef struct Job {
  rp_comm* comm;
  const char* last_step;
  struct {
    int32_t step;
    int32_t total;
  } state;
} Job;

static int count(void* context, const void* restored, size_t size) {
  Job* job = context;
  memset(&job->state, 0, sizeof job->state);
  if (restored != NULL) memcpy(&job->state, restored, size);
  while (job->state.step < 9) {
    if (job->last_step[0] == '0' + job->state.step) {
      rp_print(job->comm, "waiting to be killed");
      getchar();
    }
    int32_t sum = ++job->state.step;
    int code = rp_allreduce(job->comm, &sum, 1, RP_INT32, RP_SUM, NULL);
    job->state.total += sum;
    if (code == RP_OK) code = rp_checkpoint(job->comm, &job->state, sizeof job->state);
    if (code != RP_OK) return code;
  }
  return RP_OK;
}

int main(int argument_count, char** arguments) {
  Job job = {.last_step = argument_count > 1 ? arguments[1] : ""};
  if (rp_join(NULL, &job.comm) != RP_OK || rp_recover(job.comm, count, &job) != RP_OK) {
    printf("%s: %s\n", rp_code_name(rp_last_error_code()), rp_last_error());
    rp_leave(job.comm);
    return 1;
  }
  printf("total %d in generation %d\n", job.state.total, rp_generation(job.comm));
  return rp_leave(job.comm);
}
