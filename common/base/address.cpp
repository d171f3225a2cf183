#include "common/base/address.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdint>

#include "common/base/failure.hpp"
#include "common/base/text.hpp"

namespace rallypoint::detail {
namespace {

[[noreturn]] void reject(std::string_view setting, std::string_view text, std::string_view expected) {
  reject_argument(fmt::format("{} is {}; expected {}", setting, in_quotes(text), expected));
}

std::optional<int> to_port(std::string_view text) { return parse_number<std::uint16_t>(trim(text)); }

std::optional<PortRange> to_range(std::string_view text) {
  const std::size_t dash = text.find('-');
  const std::optional<int> first = to_port(text.substr(0, dash));
  const std::optional<int> last = dash == std::string_view::npos ? first : to_port(text.substr(dash + 1));
  if (!first || !last || *first > *last || (*first == 0 && *last != 0)) return {};
  return PortRange{*first, *last};
}

bool is_host(std::string_view host) {
  return !host.empty() && host.size() <= 255 && std::ranges::all_of(host, [](char character) {
    return character > ' ' && character < 0x7f && std::string_view("/[]\"'").find(character) == std::string_view::npos;
  });
}

std::optional<Advertised> split(std::string_view text, std::string_view setting) {
  if (text.find("://") != std::string_view::npos) {
    throw Error(ErrorCode::unsupported,
                fmt::format("{} is {}, but an address with a scheme is not supported; give host:port", setting,
                            in_quotes(text)));
  }
  std::string_view host = text;
  std::string_view rest;
  if (const std::size_t bracket = text.find(']'); text.starts_with('[') && bracket != std::string_view::npos) {
    host = text.substr(1, bracket - 1);
    rest = text.substr(bracket + 1);
  } else if (std::ranges::count(text, ':') == 1) {
    host = trim(text.substr(0, text.find(':')));
    rest = text.substr(text.find(':'));
  }
  if (!is_host(host)) return {};
  if (rest.empty()) return Advertised{std::string(host)};
  const std::optional<PortRange> ports = rest[0] == ':' ? to_range(rest.substr(1)) : std::nullopt;
  if (!ports) return {};
  return Advertised{std::string(host), *ports};
}

}  // namespace

std::string to_string(const Address& address) {
  const bool is_v6 = address.host.find(':') != std::string::npos;
  return fmt::format("{}:{}", is_v6 ? '[' + address.host + ']' : address.host, address.port);
}

Address parse_address(std::string_view text, std::string_view setting) {
  const std::optional<Advertised> parts = split(trim(text), setting);
  if (!parts || parts->ports.first == 0 || parts->ports.first != parts->ports.last) {
    reject(setting, text, "host:port or [v6]:port, with a port from 1 to 65535");
  }
  return {parts->host, parts->ports.first};
}

PortRange parse_ports(std::string_view text, std::string_view setting) {
  const std::optional<PortRange> ports = to_range(text);
  if (!ports) reject(setting, text, "a port up to 65535, or a range such as 9000-9100");
  return *ports;
}

Advertised parse_advertised(std::string_view text, std::string_view setting) {
  const std::optional<Advertised> parts = split(trim(text), setting);
  if (!parts) reject(setting, text, "host, host:port or host:first-last, with an IPv6 address in brackets");
  return *parts;
}

}  // namespace rallypoint::detail
