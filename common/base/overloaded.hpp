#pragma once

namespace rallypoint::detail {

/// Several lambdas as one visitor.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <class... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace rallypoint::detail
