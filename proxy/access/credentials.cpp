#include "proxy/access/credentials.hpp"

#include <algorithm>

#include "base/ascii.hpp"

namespace warmline::proxy {

std::string_view bearer_token(const http::Head& head) {
  constexpr std::string_view scheme = "bearer ";
  const std::string_view field = head.field("authorization");
  if (lowercase(field.substr(0, scheme.size())) != scheme) return {};
  return field.substr(std::min(field.size(), field.find_first_not_of(' ', scheme.size())));
}

std::optional<std::string> admin_of(const http::Head& head, std::span<const config::Admin> admins) {
  const config::Secret offered(bearer_token(head));
  std::optional<std::string> found;
  for (const config::Admin& admin : admins) {
    if (config::Secret::of_setting(admin.token) == offered) found = admin.name;
  }
  return found;
}

}  // namespace warmline::proxy
