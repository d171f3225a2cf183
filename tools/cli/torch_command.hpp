#pragma once

#include <optional>
#include <string>
#include <vector>

#include "children.hpp"
#include "commands.hpp"
#include "posix.hpp"

namespace rallypoint::cli {

/// `command` as it was typed, after a Python if it names a script or a module.
std::vector<std::string> with_python(std::vector<std::string> command, const TorchOptions& options);

/// A warning, if it is certain that PyTorch will not load Rallypoint in the workers. It may ask their Python, so no
/// worker may be running yet. Throws `Interrupted`.
std::optional<std::string> why_unwatched(const std::vector<std::string>& command, Children& children, Events& events);

}  // namespace rallypoint::cli
