#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "request.hpp"

namespace binding {
namespace {

using Source = std::optional<Integer>;

// In Python, -1 is what `rank - 1` gives on rank 0, and must not pass for any source.
int source_of(Source source) {
  if (!source) return rallypoint::any_source;
  if (*source >= 0) return narrow(*source, "source");
  throw rallypoint::Error(rallypoint::ErrorCode::invalid_argument,
                          "source is " + std::to_string(*source) + "; expected a rank, or None for any");
}

nb::object send(Communicator& self, const View& data, Integer to, Integer tag, Label label, Timeout timeout,
                const Owner& owner) {
  const auto options = options_of(label, timeout, data);
  return perform(self, owner, [&](auto& calls) {
    return calls.send(data.data(), data.size(), narrow(to, "the receiver"), narrow(tag, "tag"), options);
  });
}

nb::object recv(Communicator& self, const View& buffer, Source source, Integer tag, Label label, Timeout timeout,
                const Owner& owner) {
  const auto options = options_of(label, timeout, buffer);
  return perform(self, owner, [&](auto& calls) {
    return calls.recv(buffer.data(), buffer.size(), source_of(source), narrow(tag, "tag"), options);
  });
}

nb::object recv_bytes(Communicator& self, std::string_view type, Source source, Integer tag, Label label,
                      Timeout timeout, const Owner& owner) {
  auto options = options_of(label, timeout);
  options.layout.type = type;
  return perform(self, owner,
                 [&](auto& calls) { return calls.recv_bytes(source_of(source), narrow(tag, "tag"), options); });
}

nb::object sendrecv(Communicator& self, const View& data, Integer to, const View& buffer, Source source, Integer tag,
                    Label label, Timeout timeout, const Owner& owner) {
  require_same_place(data, buffer);
  const auto options = options_of(label, timeout, data);
  return perform(self, owner, [&](auto& calls) {
    return calls.sendrecv(data.data(), data.size(), narrow(to, "the receiver"), buffer.data(), buffer.size(),
                          source_of(source), narrow(tag, "tag"), options, buffer.layout());
  });
}

// The `try_` functions are the short way for the common array. They do nothing with any other, and give False or None.
bool try_send(Communicator& self, nb::handle array, Integer to, Integer tag, Label label, Timeout timeout) {
  const View data(array);
  if (data.is_dense()) send(self, data, to, tag, label, timeout, {});
  return data.is_dense();
}

nb::object try_recv(Communicator& self, nb::handle array, const OnWrite& on_write, Source source, Integer tag,
                    Label label, Timeout timeout) {
  const View buffer(array);
  if (!buffer.is_dense() || !buffer.is_writable()) return nb::none();
  if (on_write) (*on_write)(array);
  return recv(self, buffer, source, tag, label, timeout, {});
}

nb::object try_sendrecv(Communicator& self, nb::handle sent, Integer to, nb::handle received, const OnWrite& on_write,
                        Source source, Integer tag, Label label, Timeout timeout) {
  const View data(sent);
  const View buffer(received);
  if (!data.is_dense() || !buffer.is_dense() || !buffer.is_writable()) return nb::none();
  if (on_write) (*on_write)(received);
  return sendrecv(self, data, to, buffer, source, tag, label, timeout, {});
}

}  // namespace

void bind_messages(CommunicatorClass& type) {
  type.def("try_send", try_send)
      .def("try_recv", try_recv)
      .def("try_sendrecv", try_sendrecv)
      .def("send", send)
      .def("recv", recv)
      .def("recv_bytes", recv_bytes)
      .def("sendrecv", sendrecv);
}

}  // namespace binding
