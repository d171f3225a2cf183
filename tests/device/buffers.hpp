#pragma once

#include "tests/device/sweeps.hpp"

/// Lists of buffers, managed memory, and what must be refused. Each throws if it finds something wrong.

/// Sums `buffers` buffers of two types, of which some are empty.
void allreduce_list(const Place& place, int buffers);
/// Sums a list of which NCCL can take only a part.
void allreduce_mixed_list(const Place& place);
/// Sums managed memory that was allocated while GPU 0 was current.
void allreduce_managed(const Place& place);
/// Prints each refusal.
void pass_bad_arguments(const Place& place);
/// Prints the refusal of each call that takes no device buffers.
void make_host_only_calls(const Place& place);
