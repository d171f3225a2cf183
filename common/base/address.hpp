#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace rallypoint::detail {

/// A host, by name or number, and a port.
struct Address {
  std::string host{};
  int port = 0;

  bool operator==(const Address&) const = default;
};

/// Both ends included; {0, 0} is any port.
struct PortRange {
  int first = 0;
  int last = 0;

  bool operator==(const PortRange&) const = default;
};

/// Where others should dial, when that is not where we listen.
struct Advertised {
  std::string host{};
  PortRange ports{};
};

inline bool is_loopback(std::string_view numeric_host) {
  return numeric_host.starts_with("127.") || numeric_host == "::1";
}

/// `host:port` or `[v6]:port`.
std::string to_string(const Address& address);

// These throw `invalid_argument`, or `unsupported` for a scheme, with a message that names `setting`.
Address parse_address(std::string_view text, std::string_view setting);
/// `9000` or `9000-9100`.
PortRange parse_ports(std::string_view text, std::string_view setting);
/// `host`, `host:port` or `host:first-last`; a bare IPv6 address needs no brackets.
Advertised parse_advertised(std::string_view text, std::string_view setting);

}  // namespace rallypoint::detail
