#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace warmline::workers {

// What an engine makes of a model name that it does not list.
enum class OtherNames : std::uint8_t {
  served,
  adapters,  // served, but for one like "base:adapter"
  refused,
};

inline constexpr std::array<std::string_view, 3> other_names_words{"served", "adapters", "refused"};

// The names under which an engine itself would serve its model.
struct ModelNames {
  OtherNames others = OtherNames::served;
  std::vector<std::string> listed;

  [[nodiscard]] bool takes(std::string_view name) const {
    if (name.empty() || others == OtherNames::served || std::ranges::count(listed, name) > 0) return true;
    return others == OtherNames::adapters && name.find(':') == std::string_view::npos;
  }

  // Keeps only what both engines take.
  void narrow(const ModelNames& other) {
    std::vector<std::string> both;
    for (const ModelNames* names : std::initializer_list<const ModelNames*>{this, &other}) {
      for (const std::string& name : names->listed) {
        if (takes(name) && other.takes(name) && std::ranges::count(both, name) == 0) both.push_back(name);
      }
    }
    listed = std::move(both);
    others = std::max(others, other.others);
  }

  bool operator==(const ModelNames&) const = default;
};

}  // namespace warmline::workers
