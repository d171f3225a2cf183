#pragma once

#include <string>

#include "tracker/core/generation_record.hpp"

/// The file of the setting `state_file`. docs/recovery.md gives its format. Both throw an Error that names the file.
namespace rallypoint::detail {

/// On the disk when this returns. A crash leaves the old file or the new one, whole.
void write_state_file(const std::string& path, const GenerationRecord& record);
GenerationRecord read_state_file(const std::string& path);

}  // namespace rallypoint::detail
