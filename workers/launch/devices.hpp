#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace warmline::workers {

struct Gpu {
  std::string name;
  std::uint64_t free_bytes = 0;
};

// The GPUs to use among those of `llama-server --list-devices`, by the names that --device takes. A card is listed once
// for each back end, so all are of one: its maker's own if there is one. Integrated GPUs count only if there is no
// other.
[[nodiscard]] std::vector<Gpu> parse_gpus(std::string_view listing);

// Asks the engine, which can take seconds. Empty if it fails or `cancelled` turns true.
[[nodiscard]] std::vector<Gpu> list_gpus(const std::filesystem::path& binary, const std::vector<std::string>& env,
                                         const std::function<bool()>& cancelled);

// "an NVIDIA GPU" or the like, if the host has one, whatever the engine supports.
[[nodiscard]] std::optional<std::string> host_gpu();

// Physical cores that this process may use, within its affinity and its container's quota.
[[nodiscard]] std::size_t usable_cores();
// Likewise its memory, in bytes.
[[nodiscard]] std::uint64_t usable_memory();

}  // namespace warmline::workers
