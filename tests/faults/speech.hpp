#pragma once

#include <rallypoint/error.hpp>

#include <functional>
#include <nlohmann/json.hpp>
#include <string>

#include "checked_calls.hpp"

/// How a puppet reads commands and answers.
namespace puppet {

using Json = nlohmann::json;

/// Prints a line `topic {...}`. Safe from any thread.
void say(const std::string& topic, Json facts);

Json to_json(const rallypoint::Error& error);

/// What `action` wrote into its reply, with an "error" if it threw.
Json attempt(const std::function<void(Json& reply)>& action);

/// Its label points into `command`.
Call to_call(const Json& command);

}  // namespace puppet
