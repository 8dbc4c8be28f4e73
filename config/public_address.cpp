#include "config/public_address.hpp"

#include <algorithm>
#include <array>
#include <span>

#include <arpa/inet.h>

namespace warmline::config {
namespace {

using Octets = std::span<const unsigned char>;

struct Network {
  std::array<unsigned char, 16> start;
  unsigned bits;

  [[nodiscard]] bool has(Octets address) const {
    const unsigned whole = bits / 8;
    const unsigned spare_bits = 8 - (bits % 8);
    return std::ranges::equal(address.first(whole), Octets(start).first(whole)) &&
           address[whole] >> spare_bits == start[whole] >> spare_bits;
  }
};

constexpr auto inner_networks = std::to_array<Network>({
    {{0}, 8},
    {{10}, 8},
    {{100, 64}, 10},  // carrier-grade NAT, and VPNs
    {{127}, 8},
    {{169, 254}, 16},  // link-local, with the metadata services of clouds
    {{172, 16}, 12},
    {{192, 0, 0}, 24},
    {{192, 168}, 16},
    {{198, 18}, 15},
    {{224}, 3},  // multicast and reserved
});

constexpr Network global_unicast{{0x20}, 3};
constexpr Network ipv4_mapped{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff}, 96};
constexpr Network nat64{{0, 0x64, 0xff, 0x9b}, 96};
constexpr Network six_to_four{{0x20, 0x02}, 16};
constexpr Network teredo{{0x20, 0x01, 0, 0}, 32};

bool is_public_ipv4(Octets address) {
  return std::ranges::none_of(inner_networks, [&](const Network& network) { return network.has(address); });
}

}  // namespace

bool is_public_address(const char* text) {
  std::array<unsigned char, 16> bytes{};
  const Octets address(bytes);
  if (inet_pton(AF_INET, text, bytes.data()) == 1) return is_public_ipv4(address);
  if (inet_pton(AF_INET6, text, bytes.data()) != 1) return false;
  if (ipv4_mapped.has(address) || nat64.has(address)) return is_public_ipv4(address.last(4));
  if (six_to_four.has(address)) return is_public_ipv4(address.subspan(2));
  return global_unicast.has(address) && !teredo.has(address);
}

}  // namespace warmline::config
