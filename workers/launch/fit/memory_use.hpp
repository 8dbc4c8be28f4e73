#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "workers/launch/gguf.hpp"

// How much memory an engine takes for a model. No I/O.
namespace warmline::workers {

// What one replica gets.
struct Size {
  std::size_t slots = 1;
  std::size_t context = 0;  // tokens per slot
  std::size_t cards = 1;
  bool operator==(const Size&) const = default;
};

// In bytes.
struct MemoryUse {
  std::uint64_t fixed = 0;      // weights and working buffers
  std::uint64_t per_slot = 0;   // recurrent state, and the KV of sliding windows
  std::uint64_t per_token = 0;  // of each slot's context

  // Without the margin that the engine leaves free.
  [[nodiscard]] std::uint64_t bytes(const Size& size) const;
  MemoryUse& operator+=(const MemoryUse& other);
  bool operator==(const MemoryUse&) const = default;
};

// By a model's header and the engine's flags. It errs on the high side: a sliding-window layer counts as a full one.
[[nodiscard]] MemoryUse estimate_memory(const GgufHeader& header, std::uint64_t file_bytes,
                                        const std::vector<std::string>& args = {});

// What the engine leaves free on each GPU, even if it must then move layers to the CPU.
[[nodiscard]] std::uint64_t engine_margin(const std::vector<std::string>& args);

// Whether the user's flags say which layers are on the GPU, so that the engine moves none.
[[nodiscard]] bool places_layers(const std::vector<std::string>& args);

// Whether the user's flags leave some of the KV cache in the host's memory.
[[nodiscard]] bool keeps_kv_on_host(const GgufHeader& header, const std::vector<std::string>& args);

}  // namespace warmline::workers
