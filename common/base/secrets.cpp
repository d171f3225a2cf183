#include "common/base/secrets.hpp"

#include <sodium.h>

#include <array>

namespace rallypoint::detail {
namespace {

const unsigned char* unsigned_chars(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

}  // namespace

std::string to_hex(std::span<const std::byte> bytes) {
  std::string hex(bytes.size() * 2, '\0');
  sodium_bin2hex(hex.data(), hex.size() + 1, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
  return hex;
}

std::string random_id() {
  [[maybe_unused]] static const int initialised = sodium_init();
  std::array<std::byte, 16> bytes{};
  randombytes_buf(bytes.data(), bytes.size());
  return to_hex(bytes);
}

std::string prove(std::string_view token, std::initializer_list<std::string_view> parts) {
  // The lengths keep ("ab", "c") apart from ("a", "bc").
  std::string text;
  for (const std::string_view part : parts) text.append(std::to_string(part.size())).append(":").append(part);
  crypto_auth_hmacsha256_state state;
  crypto_auth_hmacsha256_init(&state, unsigned_chars(token.empty() ? "" : token), token.size());
  crypto_auth_hmacsha256_update(&state, unsigned_chars(text), text.size());
  std::array<unsigned char, crypto_auth_hmacsha256_BYTES> digest{};
  crypto_auth_hmacsha256_final(&state, digest.data());
  return to_hex(std::as_bytes(std::span(digest)));
}

bool same_secret(std::string_view left, std::string_view right) {
  return left.size() == right.size() && (left.empty() || sodium_memcmp(left.data(), right.data(), left.size()) == 0);
}

}  // namespace rallypoint::detail
