#pragma once

namespace rallypoint {

/// Several lambdas as one visitor.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace rallypoint
