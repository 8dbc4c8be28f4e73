#include <cstdint>
#include <map>

#include "tests/fuzz/targets.hpp"

namespace warmline::fuzz {
namespace {

using Target = void (*)(std::string_view);

// WARMLINE_FUZZ names the target, as its folder of seeds does.
Target chosen_target() {
  const std::map<std::string_view, Target> targets{
      {"json", json_text},
      {"chat", chat_request},
      {"messages", messages_request},
      {"responses", responses_request},
      {"reply", worker_reply},
      {"paging", paged_text},
      {"http", http_message},
      {"config", config_file},
      {"store", stored_value},
      {"engine", engine_text},
      {"trace", trace_file},
      {"install", install_text},
      {"batching", batching_text},
      {"models", model_text},
      {"report", report_text},
      {"terminal", terminal_text},
      {"snapshot", snapshot_bytes},
      {"remote", remote_bytes},
      {"import", import_file},
  };
  const char* name = std::getenv("WARMLINE_FUZZ");
  promise(name != nullptr && targets.contains(name), "WARMLINE_FUZZ names a folder of tests/fuzz/seeds");
  return targets.at(name);
}

}  // namespace
}  // namespace warmline::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto target = warmline::fuzz::chosen_target();
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}
