#pragma once

#include <rallypoint/worker.hpp>

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "common/base/failure.hpp"
#include "common/protocol/call.hpp"
#include "worker/group/group.hpp"

/// Turns what a rank knows of its data into the claims of a call, and into the text that a mismatch shows.
namespace rallypoint::detail {

/// `call` has its kind, type and count.
void state_layout(Call& call, Layout layout);

/// The layouts of a list of buffers, in order. Their counts and `DataType`s belong to the signature, so a list whose
/// items state nothing matches any other with those.
class ListLayout {
 public:
  /// `whole` is what the call's options say of the list.
  ListLayout(std::span<const Buffer> buffers, const Layout& whole);
  void state_in(Call& call) const;

 private:
  std::uint64_t type_ = 0;
  std::uint64_t shape_ = 0;
  std::string text_;
};

/// `mismatch` if one of the `sizes` that a v call brings is no whole number of the rows that this rank's `layout` has.
std::optional<Failure> find_partial_row(CallKind kind, std::span<const std::size_t> sizes, const Layout& layout,
                                        const Group& group);

}  // namespace rallypoint::detail
