#include "tools/doctor/doctor.hpp"

#include <sstream>

#include <fmt/format.h>

#include "tools/format.hpp"
#include "transcript/json/document.hpp"

namespace warmline::cli {
namespace {

void print_cause(std::size_t rank, json::Value cause) {
  print_line(fmt::format("\n{}. {} on {}: {} tokens lost in {} turn{}", rank, shown(cause["reason"]),
                         shown(cause["model"]), grouped(cause["lost_tokens"]), grouped(cause["turns"]),
                         cause["turns"].count() == 1U ? "" : "s"));
  print_line("   " + shown(cause["meaning"]));
  const json::Value example = cause["example"];
  print_line(fmt::format("   Example: warmline explain {}{}", shown(example["id"]),
                         example["user_agent"] ? ", from " + shown(example["user_agent"]) : ""));
  if (const json::Value excerpt = example["excerpt"]) {
    print_line("     before: " + printable(side_of(excerpt, "earlier")));
    print_line("     now:    " + printable(side_of(excerpt, "later")));
  }
  print_line("   Cure: " + shown(cause["cure"]));
  if (cause["effect"]) print_line("   What it changes: " + shown(cause["effect"]));
  if (cause["config"] || cause["flags"]) print_line();
  std::istringstream lines(cause["config"].text() + cause["flags"].text());
  for (std::string line; std::getline(lines, line);) print_line(printable(line));
}

}  // namespace

void run_doctor(const AdminOptions& options) {
  const json::Document diagnosis(AdminClient(options).call("GET", "/api/doctor"));
  if (options.json) return print_line(diagnosis.root().raw());

  std::size_t missed = 0;
  for (const json::Value cause : diagnosis["causes"]) missed += cause["turns"].count().value_or(0);
  print_line(diagnosis["turns"].count() == 0U
                 ? "No turn has been served yet."
                 : fmt::format("{} of the last {} turns missed the cache.", missed == 0 ? "None" : grouped(missed),
                               grouped(diagnosis["turns"])));
  std::size_t rank = 0;
  for (const json::Value cause : diagnosis["causes"]) print_cause(++rank, cause);
  if (!diagnosis["notes"].empty()) print_line();
  for (const json::Value note : diagnosis["notes"]) print_line(shown(note));
}

}  // namespace warmline::cli
