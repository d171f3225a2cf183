#define _POSIX_C_SOURCE 200809L
#include "c_jobs.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

void check(int holds, const char* condition, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: %s does not hold; the last error was \"%s\"\n", file, line, condition, rp_last_error());
  _Exit(1);
}

typedef struct Worker {
  pthread_t thread;
  char settings[512];
  int rank;
  int size;
  Scenario* scenario;
  /* A failure that came sooner would end the others' join, and not the call under test. */
  pthread_barrier_t* all_joined;
  int code;
} Worker;

static void* work(void* argument) {
  Worker* worker = argument;
  rp_comm* comm;
  OK(rp_join(worker->settings, &comm));
  pthread_barrier_wait(worker->all_joined);
  worker->scenario(comm, worker->rank, worker->size);
  worker->code = rp_leave(comm);
  return NULL;
}

int run_group(const char* settings, int size, Scenario* scenario) {
  Worker workers[GROUP];
  pthread_barrier_t all_joined;
  pthread_barrier_init(&all_joined, NULL, (unsigned)size);
  for (int rank = 0; rank < size; ++rank) {
    Worker* worker = &workers[rank];
    *worker = (Worker){.rank = rank, .size = size, .scenario = scenario, .all_joined = &all_joined};
    snprintf(worker->settings, sizeof worker->settings, "{\"task_id\": %d, \"in_memory_rank\": %d, %s", rank, rank,
             strchr(settings, '{') + 1);
    CHECK(pthread_create(&worker->thread, NULL, work, worker) == 0);
  }
  int code = RP_OK;
  for (int rank = 0; rank < size; ++rank) {
    pthread_join(workers[rank].thread, NULL);
    if (code == RP_OK) code = workers[rank].code;
  }
  pthread_barrier_destroy(&all_joined);
  return code;
}

rp_tracker* start_tracker(void) {
  rp_tracker* tracker;
  OK(rp_tracker_start("{\"workers\": 3, \"host\": \"127.0.0.1\", \"token\": \"0123456789abcdef\"}", &tracker));
  return tracker;
}

int run_job(Scenario* scenario) {
  rp_tracker* tracker = start_tracker();
  char* settings;
  OK(rp_tracker_worker_args(tracker, &settings));
  const int code = run_group(settings, GROUP, scenario);
  rp_free(settings);
  const int verdict = rp_tracker_wait(tracker);
  rp_tracker_free(tracker);
  CHECK(code == RP_OK || verdict != RP_OK);
  return verdict;
}
