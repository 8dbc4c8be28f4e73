#include <algorithm>

#include "base/readable.hpp"
#include "base/typed_text.hpp"
#include "tests/fuzz/targets.hpp"
#include "workers/launch/engine_log.hpp"

namespace warmline::fuzz {

// A log's cursor, or a client's text on its way to a terminal.
void terminal_text(std::string_view input) {
  if (const auto positions = workers::parse_log_cursor(input))
    promise(workers::parse_log_cursor(workers::log_cursor(*positions)) == positions, "a cursor is read as written");
  const std::string shown = printable(input);
  promise(is_utf8_text(shown) && std::ranges::none_of(shown, [](unsigned char c) { return c < ' ' || c == 0x7f; }),
          "printable text is UTF-8 without control characters");
  promise(printable(shown) == shown, "printable text needs no more escapes");
}

}  // namespace warmline::fuzz
