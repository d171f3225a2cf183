#pragma once

#include <grpcpp/support/byte_buffer.h>

#include <optional>
#include <string>

#include "common/federated/rpc.hpp"

/// Between rpc's plain structs and protobuf's bytes.
namespace rallypoint::detail::rpc {

std::string method_path(Method method);
std::optional<Method> find_method(const std::string& path);

grpc::ByteBuffer encode_request(Message message);
std::optional<Message> decode_request(Method method, grpc::ByteBuffer& bytes);

/// Refers to `payload` and does not copy it.
grpc::ByteBuffer encode_reply(std::shared_ptr<const std::string> payload);
/// Null if it is malformed.
std::shared_ptr<const std::string> decode_reply(grpc::ByteBuffer& bytes);

}  // namespace rallypoint::detail::rpc
