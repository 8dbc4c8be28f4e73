#include "config/units.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include <fmt/format.h>

#include "base/ascii.hpp"
#include "config/load.hpp"

namespace warmline::config {
namespace {

struct Unit {
  std::string_view names;  // separated by spaces; the first is the one to print
  std::uint64_t scale;
};

constexpr auto binary_sizes = std::to_array<Unit>(
    {{"TiB Ti", 1024 * gib}, {"GiB Gi", gib}, {"MiB Mi", mib}, {"KiB Ki", kib}, {"B byte bytes", 1}});
constexpr auto decimal_sizes =
    std::to_array<Unit>({{"TB", 1'000'000'000'000}, {"GB", 1'000'000'000}, {"MB", 1'000'000}, {"KB", 1000}});
constexpr auto durations = std::to_array<Unit>({{"d day days", 86'400'000},
                                                {"h hr hrs hour hours", 3'600'000},
                                                {"m min mins minute minutes", 60'000},
                                                {"s sec secs second seconds", 1000},
                                                {"ms", 1}});

constexpr double largest_exact = 9e15;                  // a double holds every integer up to here
constexpr double longest_ms = 100 * 365 * 86'400'000.;  // a deadline must fit a nanosecond clock

std::optional<double> scale_of(std::string_view name, std::span<const Unit> units) {
  for (const Unit& unit : units) {
    if (fmt::format(" {} ", lowercase(unit.names)).find(fmt::format(" {} ", name)) != std::string::npos) {
      return static_cast<double>(unit.scale);
    }
  }
  return std::nullopt;
}

struct Quantity {
  double number = 0;
  bool has_point = false;
  std::string unit;  // in lower case
};

// Removes one number and its unit from the front of `text`.
Quantity take_quantity(std::string_view& text, const char* expected) {
  text = trim(text);
  if (text.starts_with('-')) throw ConfigError("must not be negative");
  if (text.find(',') != std::string_view::npos) {
    throw ConfigError("a comma in a number is ambiguous; group digits as in 32_768, and write fractions as in 1.5");
  }
  if (text.starts_with('+')) text.remove_prefix(1);
  if (!is_digits(text.substr(0, 1))) throw ConfigError(expected);

  Quantity quantity;
  double divisor = 1;
  for (; !text.empty(); text.remove_prefix(1)) {
    if (is_digits(text.substr(0, 1))) {
      quantity.number = quantity.number * 10 + (text[0] - '0');
      if (quantity.has_point) divisor *= 10;
      if (quantity.number > largest_exact || divisor > largest_exact) throw ConfigError("has too many digits");
    } else if (text[0] == '.' && !quantity.has_point) {
      quantity.has_point = true;
    } else if (text[0] != '_') {
      break;
    }
  }
  quantity.number /= divisor;
  const auto unit = text.substr(0, text.find_first_of("0123456789"));
  quantity.unit = lowercase(trim(unit));
  text.remove_prefix(unit.size());
  return quantity;
}

Quantity sole_quantity(std::string_view text, const char* expected) {
  auto quantity = take_quantity(text, expected);
  // Without a unit, 1.024 could be a fraction or a thousand and twenty-four.
  if (!text.empty() || (quantity.has_point && quantity.unit.empty())) throw ConfigError(expected);
  return quantity;
}

std::uint64_t rounded(double value, double limit = largest_exact) {
  if (value > limit) throw ConfigError("is too large");
  return static_cast<std::uint64_t>(std::llround(value));
}

std::string format_in(std::uint64_t value, std::span<const Unit> units) {
  const auto unit = std::ranges::find_if(units, [value](const Unit& u) { return value % u.scale == 0; });
  return value == 0 ? "0" : fmt::format("{}{}", value / unit->scale, unit->names.substr(0, unit->names.find(' ')));
}

}  // namespace

bool parse_bool(std::string_view text) {
  const auto word = lowercase(trim(text));
  if (word == "true" || word == "yes" || word == "y" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "n" || word == "off" || word == "0") return false;
  throw ConfigError("expected true or false");
}

std::size_t parse_count(std::string_view text) {
  constexpr const char* expected = "expected a whole number";
  const auto quantity = sole_quantity(text, expected);
  if (!quantity.unit.empty()) throw ConfigError(expected);
  return rounded(quantity.number);
}

std::size_t parse_tokens(std::string_view text) {
  constexpr const char* expected = "expected a whole number of tokens, such as 32768 or 32k";
  const auto quantity = sole_quantity(text, expected);
  std::string_view unit = quantity.unit;
  if (unit.ends_with("tokens")) unit = trim(unit.substr(0, unit.rfind("tokens")));
  if (unit == "k") return rounded(quantity.number * kib);
  if (unit == "m") return rounded(quantity.number * mib);
  if (!unit.empty() || quantity.has_point) throw ConfigError(expected);
  return rounded(quantity.number);
}

std::uint64_t parse_size(std::string_view text) {
  constexpr const char* expected = "expected a size, such as 64GiB or 500MB";
  const auto quantity = sole_quantity(text, expected);
  if (quantity.unit.empty()) return rounded(quantity.number);
  if (const auto scale = scale_of(quantity.unit, binary_sizes)) return rounded(quantity.number * *scale);
  if (const auto scale = scale_of(quantity.unit, decimal_sizes)) return rounded(quantity.number * *scale);
  if (scale_of(quantity.unit + "b", decimal_sizes)) {
    const auto letter = static_cast<char>(quantity.unit[0] - 'a' + 'A');
    throw ConfigError(fmt::format("the unit is ambiguous; write {0}iB (powers of 1024) or {0}B (of 1000)", letter));
  }
  throw ConfigError(expected);
}

Duration parse_duration(std::string_view text) {
  constexpr const char* expected = "expected a duration with a unit (ms, s, m, h or d), such as 90s";
  if (trim(text) == "0") return Duration::zero();
  double total_ms = 0;
  do {
    const auto quantity = take_quantity(text, expected);
    const auto scale = scale_of(quantity.unit, durations);
    if (!scale) throw ConfigError(expected);
    total_ms += quantity.number * *scale;
  } while (!text.empty());
  return Duration(static_cast<Duration::rep>(rounded(total_ms, longest_ms)));
}

double parse_weight(std::string_view text) {
  constexpr const char* expected = "expected a number from 0.001 to 1000, as in 2 or 0.5";
  const Quantity weight = take_quantity(text, expected);
  if (!weight.unit.empty() || !trim(text).empty() || weight.number < 0.001 || weight.number > 1000)
    throw ConfigError(expected);
  return weight.number;
}

double parse_share(std::string_view text) {
  constexpr const char* expected = "expected a share from 0 to 1, such as 0.3 or 30%";
  const auto quantity = take_quantity(text, expected);
  const double share = quantity.unit == "%" ? quantity.number / 100 : quantity.number;
  if (!text.empty() || (!quantity.unit.empty() && quantity.unit != "%") || share > 1) throw ConfigError(expected);
  return share;
}

std::string format_size(std::uint64_t bytes) { return format_in(bytes, binary_sizes); }

std::string format_duration(Duration duration) {
  return format_in(static_cast<std::uint64_t>(duration.count()), durations);
}

}  // namespace warmline::config
