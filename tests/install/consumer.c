#include <rallypoint/tracker.h>
#include <rallypoint/worker.h>

#include <stdio.h>

int main(void) {
  rp_comm* comm = NULL;
  float value = 1;
  if (rp_join(NULL, &comm) != RP_OK || rp_allreduce(comm, &value, 1, RP_FLOAT32, RP_SUM, NULL) != RP_OK) {
    puts(rp_last_error());
    return 1;
  }
  printf("sum %g\n", value);
  return rp_leave(comm);
}
