#include "tools/verify/report.hpp"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "tools/format.hpp"
#include "transcript/json/document.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::verify {
namespace {

std::string word_for(Verdict verdict) {
  return std::array{"passed", "failed", "skipped"}.at(static_cast<std::size_t>(verdict));
}

std::string figure(std::optional<double> distance) { return distance ? fmt::format("{:.4f}", *distance) : "-"; }

std::string size_of(const Cost& cost) {
  if (cost.tokens > 0) return grouped(cost.tokens) + " tokens";
  return cli::in_bytes(json::Document::of_elements(std::to_string(cost.bytes)).root().first());
}

std::string conclusion(const std::vector<Check>& checks) {
  const auto count = [&](Verdict verdict) { return std::ranges::count(checks, verdict, &Check::verdict); };
  return fmt::format("{}: {} passed, {} failed, {} skipped",
                     std::array{"PASSED", "FAILED", "INCONCLUSIVE"}.at(static_cast<std::size_t>(overall(checks))),
                     count(Verdict::passed), count(Verdict::failed), count(Verdict::skipped));
}

}  // namespace

std::string as_json(const Report& report) {
  json::Object setup;
  for (const auto& [name, value] : report.setup) setup.text(name, value);
  json::Object checks;
  for (const Check& check : report.checks) {
    json::Object entry;
    entry.text("verdict", word_for(check.verdict)).text("note", check.note);
    if (check.distances.turn) entry.real("distance", *check.distances.turn);
    if (check.distances.other_prompt) entry.real("other_prompt", *check.distances.other_prompt);
    checks.raw(check.name, entry.str());
  }
  json::Object costs;
  for (const Cost& cost : report.costs) {
    json::Object entry;
    entry.real("seconds", cost.seconds);
    costs.raw(cost.name,
              (cost.tokens > 0 ? entry.number("tokens", cost.tokens) : entry.number("bytes", cost.bytes)).str());
  }
  json::Object out;
  out.text("verdict", word_for(overall(report.checks))).raw("setup", setup.str());
  if (!report.noise.samples.empty()) out.real("noise", report.noise.largest()).real("limit", report.noise.limit());
  return out.raw("checks", checks.str()).raw("costs", costs.str()).str();
}

void print_report(const Report& report) {
  std::vector<cli::Row> rows;
  for (const auto& [name, value] : report.setup) rows.push_back({name, value});
  if (!report.noise.samples.empty()) {
    rows.push_back(
        {"noise", fmt::format("{}, so the limit is {}", figure(report.noise.largest()), figure(report.noise.limit()))});
  }
  cli::print_table(rows);
  cli::print_line();
  rows = {{"CHECK", "RESULT", "DISTANCE", "OTHER PROMPT", "NOTE"}};
  for (const Check& check : report.checks) {
    rows.push_back({check.name, check.verdict == Verdict::failed ? "FAILED" : word_for(check.verdict),
                    figure(check.distances.turn), figure(check.distances.other_prompt), check.note});
  }
  cli::print_table(rows);
  cli::print_line();
  rows = {{"COST", "TIME", "SIZE"}};
  for (const Cost& cost : report.costs) rows.push_back({cost.name, in_seconds(cost.seconds), size_of(cost)});
  if (!report.costs.empty()) {
    cli::print_table(rows);
    cli::print_line();
  }
  cli::print_line(conclusion(report.checks));
}

}  // namespace warmline::verify
