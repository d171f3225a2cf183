#pragma once

namespace rallypoint::detail::conformance {

/// From now on, workers that join on this thread take it for a host of that number. They still talk over loopback.
void pretend_host(int number);

}  // namespace rallypoint::detail::conformance
