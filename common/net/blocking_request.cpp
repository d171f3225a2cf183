#include "common/net/blocking_request.hpp"

#include <fmt/format.h>

#include <exception>

#include "common/base/failure.hpp"
#include "common/net/connection.hpp"
#include "common/net/dial.hpp"

namespace rallypoint::detail {

void blocking_request(const Address& address, Duration limit, std::string_view opening,
                      const std::function<std::optional<std::string>(std::string_view input)>& reply) {
  EventLoop loop(Logger{});
  std::exception_ptr error;
  const auto give_up = [&](const std::string& problem) {
    error = std::make_exception_ptr(
        Error(ErrorCode::tracker_lost,
              fmt::format("cannot reach the tracker at {}: {}; check the address, and that the job is still running",
                          to_string(address), problem)));
    loop.stop();
  };
  std::optional<Connection> connection;
  const auto on_data = [&](std::string_view input) {
    try {
      if (const std::optional<std::string> answer = reply(input)) return connection->send(*answer);
    } catch (...) {
      error = std::current_exception();
    }
    loop.stop();
  };
  const Dial dial(loop, address, limit, [&](Descriptor socket, const std::string& problem) {
    if (!socket) return give_up(problem);
    connection.emplace(loop, std::move(socket),
                       Connection::Handlers{on_data, [&](const std::string&) { loop.stop(); }});
    connection->send(opening);
  });
  Timer deadline(loop);
  deadline.after(limit, [&] { give_up("no answer within " + describe(limit)); });
  loop.run_here();
  if (error) std::rethrow_exception(error);
}

}  // namespace rallypoint::detail
