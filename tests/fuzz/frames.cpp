// The input is read as a stream of frames, and again with each line as a frame.
#include "common/protocol/frames.hpp"

#include "common/base/limits.hpp"
#include "common/base/text.hpp"
#include "framing.hpp"
#include "fuzz.hpp"

namespace {

using namespace rallypoint;
using namespace rallypoint::detail;

void check_round_trip(const wire::Message& message) {
  const std::string frame = wire::encode(message);
  std::string_view input = frame;
  const auto again = wire::FrameReader().take(input, limits::frame_bytes);
  fuzz::require(again && input.empty() && again->index() == message.index(), "what was read can be sent on");
}

void check_stacks(wire::Located answer) {
  make_safe(answer.whereabouts);
  const std::string text = describe(answer.whereabouts);
  fuzz::require(printable(text) == text, "a place is safe on a terminal");
  const std::string once = wire::encode(answer);
  make_safe(answer.whereabouts);
  fuzz::require(wire::encode(answer) == once, "the tracker cuts no more from stacks than the worker did");
}

/// The messages' kinds, then the error if there is one.
std::string read_in_pieces(std::string_view stream, std::size_t piece_bytes) {
  wire::FrameReader reader;
  std::string transcript;
  try {
    for (std::size_t start = 0; start < stream.size(); start += piece_bytes) {
      for (std::string_view piece = stream.substr(start, piece_bytes); !piece.empty();) {
        const auto message = reader.take(piece, limits::handshake_frame_bytes);
        if (!message) continue;
        transcript += std::to_string(message->index()) + " ";
        if (piece_bytes == stream.size()) check_round_trip(*message);
        if (const auto* located = std::get_if<wire::Located>(&*message)) check_stacks(*located);
      }
    }
  } catch (const Error& error) {
    fuzz::require(printable(error.what()) == error.what(), "the complaint is safe on a terminal");
    transcript += error.what();
  }
  return transcript;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view text = fuzz::as_text(data, size);
  for (const std::string& stream : {std::string(text), fuzz::frame_lines(text)}) {
    fuzz::require(read_in_pieces(stream, stream.size()) == read_in_pieces(stream, 1 + size % 7),
                  "the messages do not depend on how the bytes arrive");
  }
  return 0;
}
