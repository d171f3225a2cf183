#include "common/federated/plugin/codec.hpp"

#include <google/protobuf/io/coded_stream.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <array>
#include <utility>

#include "federated.pb.h"
#include "membership.pb.h"

namespace rallypoint::detail::rpc {
namespace {

namespace wire = xgboost::collective::federated;
using google::protobuf::io::CodedOutputStream;

/// In the order of Method.
constexpr std::array method_paths{
    "/xgboost.collective.federated.Federated/Allgather",
    "/xgboost.collective.federated.Federated/AllgatherV",
    "/xgboost.collective.federated.Federated/Allreduce",
    "/xgboost.collective.federated.Federated/Broadcast",
    "/rallypoint.federated.Membership/Join",
    "/rallypoint.federated.Membership/Heartbeat",
    "/rallypoint.federated.Membership/Print",
    "/rallypoint.federated.Membership/Fail",
    "/rallypoint.federated.Membership/Leave",
};

/// Calls `use` with an empty request of the method's type.
template <class Use>
auto with_request(Method method, const Use& use) {
  if (method == Method::allgather) return use(wire::AllgatherRequest());
  if (method == Method::allgather_v) return use(wire::AllgatherVRequest());
  if (method == Method::allreduce) return use(wire::AllreduceRequest());
  if (method == Method::broadcast) return use(wire::BroadcastRequest());
  return use(federated::MembershipRequest());
}

/// `fields` followed by one more, of type `bytes`. Protobuf's own serialiser would copy the payload for each party.
grpc::ByteBuffer with_payload(std::string fields, int number, std::shared_ptr<const std::string> payload) {
  if (!payload || payload->empty()) {
    const grpc::Slice only(fields);
    return {&only, 1};
  }
  constexpr unsigned length_delimited = 2;
  std::array<std::uint8_t, 16> header{};
  std::uint8_t* end = CodedOutputStream::WriteTagToArray((number << 3) | length_delimited, header.data());
  end = CodedOutputStream::WriteVarint64ToArray(payload->size(), end);
  fields.append(header.data(), end);

  using Owner = std::shared_ptr<const std::string>;
  auto* const owner = new Owner(std::move(payload));
  const auto release = [](void* held) { delete static_cast<Owner*>(held); };
  const std::array slices{grpc::Slice(fields),
                          grpc::Slice(const_cast<char*>((*owner)->data()), (*owner)->size(), release, owner)};
  return {slices.data(), slices.size()};
}

bool parse_into(google::protobuf::MessageLite& message, grpc::ByteBuffer& bytes) {
  grpc::ProtoBufferReader reader(&bytes);
  return reader.status().ok() && message.ParseFromZeroCopyStream(&reader);
}

}  // namespace

std::string method_path(Method method) { return method_paths.at(static_cast<std::size_t>(method)); }

std::optional<Method> find_method(const std::string& path) {
  for (std::size_t index = 0; index < method_paths.size(); ++index) {
    if (path == method_paths[index]) return static_cast<Method>(index);
  }
  return {};
}

grpc::ByteBuffer encode_request(Message message) {
  std::string fields = with_request(message.method, [&](auto request) {
    request.set_rank(message.rank);
    request.set_details(std::move(message.details));
    if constexpr (requires { request.sequence_number(); }) request.set_sequence_number(message.sequence);
    if constexpr (requires { request.root(); }) request.set_root(message.root);
    if constexpr (requires { request.data_type(); }) {
      request.set_data_type(static_cast<wire::DataType>(message.data_type));
      request.set_reduce_operation(static_cast<wire::ReduceOperation>(message.operation));
    }
    return request.SerializeAsString();
  });
  return with_payload(std::move(fields), wire::AllreduceRequest::kSendBufferFieldNumber,
                      std::make_shared<const std::string>(std::move(message.payload)));
}

std::optional<Message> decode_request(Method method, grpc::ByteBuffer& bytes) try {
  return with_request(method, [&](auto request) -> std::optional<Message> {
    if (!parse_into(request, bytes)) return {};
    Message message{.method = method, .rank = request.rank(), .details = std::move(*request.mutable_details())};
    if constexpr (requires { request.sequence_number(); }) {
      message.sequence = request.sequence_number();
      message.payload = std::move(*request.mutable_send_buffer());
    }
    if constexpr (requires { request.root(); }) message.root = request.root();
    if constexpr (requires { request.data_type(); }) {
      message.data_type = request.data_type();
      message.operation = request.reduce_operation();
    }
    return message;
  });
} catch (const std::bad_alloc&) {
  return {};
}

// Every reply is one field of bytes with the same number, so one type serves for all.

grpc::ByteBuffer encode_reply(std::shared_ptr<const std::string> payload) {
  return with_payload({}, wire::AllreduceReply::kReceiveBufferFieldNumber, std::move(payload));
}

std::shared_ptr<const std::string> decode_reply(grpc::ByteBuffer& bytes) {
  wire::AllreduceReply reply;
  if (!parse_into(reply, bytes)) return nullptr;
  return std::make_shared<const std::string>(std::move(*reply.mutable_receive_buffer()));
}

}  // namespace rallypoint::detail::rpc
