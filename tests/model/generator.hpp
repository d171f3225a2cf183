#pragma once

#include <cstdint>

#include "tests/model/program.hpp"

namespace rallypoint::model {

/// A correct program that ends however its threads are timed.
Program random_program(std::uint64_t seed, int world_size);

}  // namespace rallypoint::model
