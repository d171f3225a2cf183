/* A federated server and its only party, through the C interface. Prints the job's last status. */
#include <rallypoint/tracker.h>
#include <rallypoint/worker.h>
#include <stdio.h>

int main(void) {
  const char* settings = "{\"workers\": 1, \"host\": \"127.0.0.1\", \"protocol\": \"federated\", \"plaintext\": true}";
  rp_tracker* tracker = NULL;
  rp_comm* comm = NULL;
  char* args = NULL;
  char* status = NULL;
  float value = 1;
  const int failed = rp_tracker_start(settings, &tracker) || rp_tracker_worker_args(tracker, &args) ||
                     rp_join(args, &comm) || rp_allreduce(comm, &value, 1, RP_FLOAT32, RP_SUM, NULL) ||
                     rp_leave(comm) || rp_tracker_wait(tracker) || rp_tracker_status(tracker, &status);
  puts(failed ? rp_last_error() : status);
  rp_free(args);
  rp_free(status);
  rp_tracker_free(tracker);
  return failed;
}
