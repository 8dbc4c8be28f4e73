#include "workers/install/build.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <re2/re2.h>

#include "transcript/json/outline.hpp"
#include "transcript/json/text.hpp"

namespace warmline::workers::install {
namespace {

constexpr std::array<std::string_view, 3> origin_names{"makers", "conda-forge", "source"};
constexpr std::chrono::days old_age{180};

}  // namespace

std::string_view name_of(Origin origin) { return origin_names.at(static_cast<std::size_t>(origin)); }

std::string describe(const Build& build) {
  std::string text = "llama.cpp";
  if (!build.tag.empty()) {
    text += build.release.empty() ? " " + build.tag : fmt::format(" {} ({})", build.release, build.tag);
  }
  return fmt::format("{} for {}, from {}{}", text, name_of(build.backend), build.origin == Origin::makers ? "its " : "",
                     name_of(build.origin));
}

std::string write_record(const Build& build) {
  const std::string traits = build.traits
                                 ? fmt::format(R"({{"predates_releases": {}, "lacks_vector_code": {}}})",
                                               build.traits->predates_releases, build.traits->lacks_vector_code)
                                 : "null";
  return fmt::format(R"({{
  "origin": "{}",
  "backend": "{}",
  "tag": {},
  "release": {},
  "date": {},
  "identity": {},
  "pinned": {},
  "traits": {}
}}
)",
                     name_of(build.origin), name_of(build.backend), json::quote(build.tag), json::quote(build.release),
                     json::quote(build.date), json::quote(build.identity), build.pinned, traits);
}

std::optional<Build> parse_record(std::string_view text) {
  const auto record = json::Outline::lenient(text);
  const auto origin = std::ranges::find(origin_names, record["origin"].escaped());
  const auto backend = backend_named(record["backend"].escaped());
  if (origin == origin_names.end() || !backend) return std::nullopt;
  Build build{.origin = static_cast<Origin>(origin - origin_names.begin()),
              .backend = *backend,
              .tag = record["tag"].text(),
              .release = record["release"].text(),
              .date = record["date"].text(),
              .identity = record["identity"].text(),
              .pinned = record["pinned"].is_true()};
  if (const json::Value traits = record["traits"]) {
    build.traits = Traits{traits["predates_releases"].is_true(), traits["lacks_vector_code"].is_true()};
  }
  return build;
}

std::optional<Build> parse_folder_name(const std::string& name) {
  std::string number;
  std::string suffix;
  if (!RE2::FullMatch(name, R"((\d+)-(\w+))", &number, &suffix)) return std::nullopt;
  const auto backend = backend_named(suffix);
  if (!backend) return std::nullopt;
  return Build{.origin = backend == Backend::hip ? Origin::makers : Origin::conda_forge,
               .backend = *backend,
               .tag = "b" + number};
}

// The build number tells nothing: it counts commits, so it is 0 or 1 unless the source had git's history.
Traits parse_traits(const std::string& version, const std::string& log) {
  Traits traits{.predates_releases = RE2::PartialMatch(version, R"((?m)^version: \d+ \()")};
  if (std::string features; RE2::PartialMatch(log, R"(system_info: (.*)\n)", &features)) {
    if (!RE2::PartialMatch(features, R"(\bCPU : )")) {
      throw std::runtime_error("it cannot load its code for the CPU, which needs OpenMP's library (libgomp1)");
    }
    traits.lacks_vector_code = !RE2::PartialMatch(features, R"(\b(AVX\w*|NEON|SVE|RISCV_V|VSX|VXE) = 1)");
  }
  return traits;
}

std::string date_of(std::chrono::sys_days day) {
  const std::chrono::year_month_day date(day);
  return fmt::format("{:04}-{:02}-{:02}", static_cast<int>(date.year()), static_cast<unsigned>(date.month()),
                     static_cast<unsigned>(date.day()));
}

std::optional<std::string> advice(const Build& build, std::chrono::sys_days today) {
  const Traits traits = build.traits.value_or(Traits{});
  std::vector<std::string_view> faults;
  if (traits.predates_releases || (!build.date.empty() && build.date < date_of(today - old_age))) {
    faults.emplace_back("is old (recent models may not load)");
  }
  if (traits.lacks_vector_code) faults.emplace_back("has no vector code (several times slower on a CPU)");
  if (faults.empty()) return std::nullopt;
  return fmt::format(
      "This engine {}. For a better one, run `warmline engine install --upgrade` where GitHub is in reach, or compile "
      "one with `--source DIR|TAG`.",
      fmt::join(faults, " and "));
}

}  // namespace warmline::workers::install
