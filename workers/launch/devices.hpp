#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

// The GPUs, cores and memory that an engine can use.
namespace warmline::workers {

// For a start without a model. Metal compiles its shaders first.
inline constexpr std::chrono::seconds engine_start_timeout{120};

struct Gpu {
  std::string name;
  std::uint64_t free_bytes = 0;
};

// The GPUs to use among those of `llama-server --list-devices`, by the names that --device takes. A card is listed once
// for each back end, so all are of one: its maker's own if there is one. Integrated GPUs count only if there is no
// other. Those with more whole GiB free come first.
[[nodiscard]] std::vector<Gpu> parse_gpus(std::string_view listing);

// Asks the engine, which can take seconds. Empty if the engine fails or `cancelled` turns true.
[[nodiscard]] std::vector<Gpu> list_gpus(const std::filesystem::path& binary, const std::vector<std::string>& env = {},
                                         const std::function<bool()>& cancelled = {});

// Physical cores that this process may use, within its affinity and its container's quota.
[[nodiscard]] std::size_t usable_cores();
// Whether those are all of the machine's.
[[nodiscard]] bool has_all_cores();
// The memory that this process may use, in bytes.
[[nodiscard]] std::uint64_t usable_memory();

}  // namespace warmline::workers
