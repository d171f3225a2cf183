#include "speech.hpp"

#include <chrono>
#include <iostream>

namespace puppet {

using rallypoint::Seconds;

void say(const std::string& topic, Json facts) {
  facts["time"] = Seconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  std::cout << topic + " " + facts.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n" << std::flush;
}

Json to_json(const rallypoint::Error& error) {
  const auto or_null = [](std::optional<int> rank) { return rank ? Json(*rank) : Json(); };
  return {{"code", to_string(error.code())}, {"message", error.what()}, {"rank", or_null(error.rank())},
          {"task_id", error.task_id()},      {"host", error.host()},    {"other_rank", or_null(error.other_rank())}};
}

Json attempt(const std::function<void(Json& reply)>& action) {
  Json reply = Json::object();
  try {
    action(reply);
  } catch (const rallypoint::Error& error) {
    reply["error"] = to_json(error);
  } catch (const std::exception& error) {
    reply["error"] = {{"code", "not ours"}, {"message", error.what()}};
  }
  return reply;
}

Call to_call(const Json& command) {
  Call call{.kind = command.at("do"), .count = command.value("count", std::size_t{16})};
  if (command.value("type", "") == "float32") call.type = rallypoint::DataType::float32;
  if (command.value("op", "") == "max") call.op = rallypoint::Op::max;
  call.root = command.value("root", 0);
  if (command.contains("label")) call.options.label = command["label"].get_ref<const std::string&>();
  if (command.contains("timeout")) call.options.timeout = Seconds(command["timeout"].get<double>());
  return call;
}

}  // namespace puppet
