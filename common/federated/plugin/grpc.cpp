// Both ends are in one file because gRPC's headers take far longer to compile than this code does.
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <climits>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "common/base/limits.hpp"
#include "common/federated/plugin/certificates.hpp"
#include "common/federated/plugin/codec.hpp"
#include "common/federated/plugin/grpc_log.hpp"

namespace rallypoint::detail::rpc {
namespace {

/// How long the answers to a stopping server's last calls have to go out.
constexpr std::chrono::seconds shutdown_grace{1};

int milliseconds(Duration duration) {
  return static_cast<int>(std::clamp<std::int64_t>(duration / std::chrono::milliseconds(1), 1, INT_MAX));
}

gpr_timespec after(Duration limit) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC), gpr_time_from_nanos(limit.count(), GPR_TIMESPAN));
}

class GrpcCall final : public PendingCall {
 public:
  GrpcCall(grpc::GenericStub& stub, Message message) {
    const std::string path = method_path(message.method);
    reader_ = stub.PrepareUnaryCall(&context_, path, encode_request(std::move(message)), &queue_);
    reader_->StartCall();
    reader_->Finish(&reply_, &status_, this);
  }

  ~GrpcCall() override {
    if (!answered_) context_.TryCancel();
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  std::optional<Answer> wait(Duration limit) override {
    void* tag = nullptr;
    bool ok = false;
    if (queue_.AsyncNext(&tag, &ok, after(limit)) != grpc::CompletionQueue::GOT_EVENT) return {};
    answered_ = true;
    if (!status_.ok()) return Answer{status(), nullptr, status_.error_message(), status_.error_details()};
    if (auto payload = decode_reply(reply_)) return Answer{.payload = std::move(payload)};
    return Answer{.status = Answer::Status::failed, .reason = "its reply is malformed"};
  }

 private:
  [[nodiscard]] Answer::Status status() const {
    if (status_.error_code() == grpc::UNIMPLEMENTED) return Answer::Status::unknown_method;
    return status_.error_code() == grpc::UNAVAILABLE ? Answer::Status::unreachable : Answer::Status::failed;
  }

  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader_;
  grpc::ByteBuffer reply_;
  grpc::Status status_;
  bool answered_ = false;
};

class GrpcClient final : public Client {
 public:
  GrpcClient(const std::string& address, const Options& options)
      : stub_(grpc::CreateCustomChannel("dns:///" + address, credentials(options), arguments(options))) {}

  std::unique_ptr<PendingCall> start(Message message) override {
    return std::make_unique<GrpcCall>(stub_, std::move(message));
  }

 private:
  static std::shared_ptr<grpc::ChannelCredentials> credentials(const Options& options) {
    if (!options.tls) return grpc::InsecureChannelCredentials();
    const Credentials pem = load_credentials(*options.tls);
    return grpc::SslCredentials({pem.trusted, pem.key, pem.certificate});
  }

  static grpc::ChannelArguments arguments(const Options& options) {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(static_cast<int>(options.max_message_bytes));
    // The cause of a failure travels as metadata.
    arguments.SetInt(GRPC_ARG_MAX_METADATA_SIZE, limits::frame_bytes);
    // The server knows a party by its connection, so parties in one process must not share one.
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, options.may_use_proxy ? 1 : 0);
    return arguments;
  }

  grpc::GenericStub stub_;
};

class GrpcServer final : public Server {
 public:
  explicit GrpcServer(const ServerOptions& options) : options_(options) {
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(static_cast<int>(options.max_message_bytes));
    builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, options.calls_per_connection);
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, milliseconds(limits::handshake_time));
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, milliseconds(options.ping_period));
    // The library judges silence. Older releases have no name for the second limit, and ignore it.
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, INT_MAX);
    builder.AddChannelArgument("grpc.http2.ping_timeout_ms", INT_MAX);
    builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
    // A compressed message could grow past the limit on its size.
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
    builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
    builder.RegisterAsyncGenericService(&service_);
    acceptor_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD, credentials(options));
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (!server_)
      throw std::invalid_argument("gRPC rejected the server's certificate or key; log_level=debug says why");
    for (int thread = 0; thread < options.threads; ++thread) {
      expect_call();
      threads_.emplace_back([this] { serve_calls(); });
    }
  }

  ~GrpcServer() override {
    server_->Shutdown(after(shutdown_grace));
    std::unique_lock lock(mutex_);
    all_ended_.wait(lock, [this] { return exchanges_ == 0; });
    lock.unlock();
    queue_->Shutdown();
    for (std::thread& thread : threads_) thread.join();
  }

  void adopt(int socket) override {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
    connection.fd = socket;
    connection.listener_fd = socket;  // Newer releases insist on one, and only pass it along.
    acceptor_->HandleNewConnection(&connection);
  }

 private:
  /// One call. While it waits for its answer it is only this object, and holds no thread.
  struct Exchange {
    enum class Stage { expected, reading, answering };

    void finish(const grpc::Status& status) {
      stage = Stage::answering;
      stream.Finish(status, this);
    }

    void respond(const Answer& answer) {
      if (answer.status != Answer::Status::ok) return finish({grpc::ABORTED, answer.reason, answer.details});
      stage = Stage::answering;
      stream.WriteAndFinish(encode_reply(answer.payload), {}, grpc::Status::OK, this);
    }

    Stage stage = Stage::expected;
    Method method{};
    Origin origin;
    grpc::GenericServerContext context;
    grpc::GenericServerAsyncReaderWriter stream{&context};
    grpc::ByteBuffer request;
  };

  static std::shared_ptr<grpc::ServerCredentials> credentials(const Options& options) {
    if (!options.tls) return grpc::InsecureServerCredentials();
    const Credentials pem = load_credentials(*options.tls);
    grpc::SslServerCredentialsOptions tls(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
    tls.pem_root_certs = pem.trusted;
    tls.pem_key_cert_pairs.push_back({pem.key, pem.certificate});
    return grpc::SslServerCredentials(tls);
  }

  static Origin origin_of(const grpc::ServerContext& context) {
    Origin origin{context.peer()};
    for (const char* property : {GRPC_X509_CN_PROPERTY_NAME, GRPC_X509_SAN_PROPERTY_NAME}) {
      for (const grpc::string_ref& name : context.auth_context()->FindPropertyValues(property)) {
        origin.names.emplace_back(name.data(), name.size());
      }
    }
    return origin;
  }

  void expect_call() {
    std::unique_lock lock(mutex_);
    ++exchanges_;
    lock.unlock();
    auto* const exchange = new Exchange;
    service_.RequestCall(&exchange->context, &exchange->stream, queue_.get(), queue_.get(), exchange);
  }

  void serve_calls() {
    void* tag = nullptr;
    for (bool ok = false; queue_->Next(&tag, &ok);) {
      auto* const exchange = static_cast<Exchange*>(tag);
      if (exchange->stage == Exchange::Stage::reading) {
        dispatch(*exchange, ok);
      } else if (exchange->stage == Exchange::Stage::expected && ok) {
        expect_call();
        begin_reading(*exchange);
      } else {
        delete exchange;
        const std::lock_guard lock(mutex_);
        if (--exchanges_ == 0) all_ended_.notify_one();
      }
    }
  }

  void begin_reading(Exchange& exchange) {
    const std::optional<Method> method = find_method(exchange.context.method());
    if (!method) return exchange.finish({grpc::UNIMPLEMENTED, "this server has no such method"});
    exchange.method = *method;
    exchange.origin = origin_of(exchange.context);
    exchange.stage = Exchange::Stage::reading;
    options_.on_begin(exchange.origin);
    exchange.stream.Read(&exchange.request, &exchange);
  }

  void dispatch(Exchange& exchange, bool has_request) {
    std::optional<Message> message = has_request ? decode_request(exchange.method, exchange.request) : std::nullopt;
    exchange.request.Clear();
    if (!message) message = Message{.method = exchange.method, .is_readable = false};
    options_.on_call(exchange.origin, std::move(*message),
                     [&exchange](const Answer& answer) { exchange.respond(answer); });
  }

  const ServerOptions options_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> acceptor_;
  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable all_ended_;
  int exchanges_ = 0;
};

void set_log(void (*log)(const char*)) {
  divert_grpc_log(log);
  // Never undone. Otherwise gRPC stops and restarts its threads between jobs, and may be stopping as the process exits.
  [[maybe_unused]] static const bool started = (grpc_init(), true);
}

template <class Interface, class Implementation, class... Arguments>
std::unique_ptr<Interface> make(const Arguments&... arguments) {
  return std::make_unique<Implementation>(arguments...);
}

}  // namespace

extern "C" RP_API const Plugin rallypoint_federated_plugin{make<Client, GrpcClient>, make<Server, GrpcServer>, set_log};

}  // namespace rallypoint::detail::rpc
