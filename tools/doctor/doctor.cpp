#include "tools/doctor/doctor.hpp"

#include <sstream>

#include <fmt/format.h>

#include "proxy/report/reasons.hpp"
#include "tools/doctor/diagnosis.hpp"
#include "tools/format.hpp"
#include "transcript/json/document.hpp"
#include "transcript/json/text.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::cli {
namespace {

std::string diagnosis_json(const Diagnosis& diagnosis) {
  json::Array causes;
  for (const Ailment& each : diagnosis.ailments) {
    json::Object cause;
    cause.text("model", each.model).text("reason", each.reason).number("turns", each.turns);
    cause.number("lost_tokens", each.lost_tokens).text("cure", each.cure).raw("example", each.example.raw());
    if (!each.config.empty()) cause.text("config", each.config);
    if (!each.effect.empty()) cause.text("effect", each.effect);
    causes.add(cause);
  }
  json::Array notes;
  for (const std::string& note : diagnosis.notes) notes.raw(json::quote(note));
  return json::Object().number("turns", diagnosis.turns).raw("causes", causes.str()).raw("notes", notes.str()).str();
}

void print_ailment(std::size_t rank, const Ailment& ailment) {
  print_line(fmt::format("\n{}. {} on {}: {} tokens lost in {} turn{}", rank, ailment.reason, printable(ailment.model),
                         grouped(ailment.lost_tokens), grouped(ailment.turns), ailment.turns == 1 ? "" : "s"));
  print_line(fmt::format("   {}", proxy::meaning_of_miss(ailment.reason)));
  const json::Value example = ailment.example;
  print_line(fmt::format("   Example: warmline explain {}{}", shown(example["id"]),
                         example["user_agent"] ? ", from " + shown(example["user_agent"]) : ""));
  if (const json::Value excerpt = example["excerpt"]) {
    print_line("     before: " + printable(side_of(excerpt, "earlier")));
    print_line("     now:    " + printable(side_of(excerpt, "later")));
  }
  print_line("   Cure: " + printable(ailment.cure));
  if (!ailment.effect.empty()) print_line("   What it changes: " + ailment.effect);
  if (!ailment.config.empty()) print_line();
  std::istringstream lines(ailment.config);
  for (std::string line; std::getline(lines, line);) print_line(printable(line));
}

}  // namespace

void run_doctor(const AdminOptions& options) {
  const AdminClient client(options);
  const json::Document status(client.call("GET", "/api/status"));
  const json::Document recent(client.call("GET", "/api/turns?limit=10000"));
  const Diagnosis diagnosis = diagnose(status.root(), recent["turns"]);
  if (options.json) return print_line(diagnosis_json(diagnosis));

  std::size_t missed = 0;
  for (const Ailment& ailment : diagnosis.ailments) missed += ailment.turns;
  print_line(diagnosis.turns == 0 ? "No turn has been served yet."
                                  : fmt::format("{} of the last {} turns missed the cache.",
                                                missed == 0 ? "None" : grouped(missed), grouped(diagnosis.turns)));
  for (std::size_t i = 0; i < diagnosis.ailments.size(); ++i) print_ailment(i + 1, diagnosis.ailments[i]);
  if (!diagnosis.notes.empty()) print_line();
  for (const std::string& note : diagnosis.notes) print_line(printable(note));
}

}  // namespace warmline::cli
