/* Checks, and groups of threads, for the tests of the C interface. */
#ifndef RALLYPOINT_TESTS_C_JOBS_H
#define RALLYPOINT_TESTS_C_JOBS_H

#include <rallypoint/tracker.h>
#include <rallypoint/worker.h>
#include <string.h>

#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == RP_OK)
#define FAILS(call, code, text) \
  CHECK((call) == (code) && rp_last_error_code() == (code) && strstr(rp_last_error(), text))

enum { GROUP = 3 };

void check(int holds, const char* condition, const char* file, int line);

typedef void Scenario(rp_comm* comm, int rank, int size);

/* Runs `scenario` on `size` threads that join with `settings`. Returns the first code from rp_leave that is not RP_OK.
 */
int run_group(const char* settings, int size, Scenario* scenario);
/* A tracker for GROUP workers. */
rp_tracker* start_tracker(void);
/* Runs `scenario` around such a tracker, and returns its verdict. */
int run_job(Scenario* scenario);

#endif
