#pragma once

#include <memory>

#include "worker/device/nccl_thread.hpp"

/// What the NCCL communicators of one job, one for each of its groups, do together. Safe from any thread.
namespace rallypoint::detail::job_communicators {

void add(const Worker& job, std::shared_ptr<NcclThread> communicator);
void remove(const NcclThread& communicator);

/// After the job has failed, waits until all have aborted, or have had their time for it. Each aborts on its own
/// thread, since one's abort can wait for another's kernel. One that is lent to another thread is left alone.
void await_aborts(const Worker& job);

/// A peer that is too late to finalize one is too late for the rest, so they are aborted without that wait.
void give_up_finalizing(const Worker& job);

}  // namespace rallypoint::detail::job_communicators
