#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace warmline::workers {

// What a starting llama-server says of its GPUs' memory. It says most of it before it reads any weights. No I/O.
class MemoryReport {
 public:
  // Of an engine with these arguments.
  explicit MemoryReport(const std::vector<std::string>& args = {});

  // Takes the engine's output, in pieces of any size.
  void read(std::string_view output);

  // What is missing for all layers to be on the GPUs, and for `margin` to stay free.
  [[nodiscard]] std::uint64_t shortfall(std::uint64_t margin) const;

  // In bytes, over all its GPUs.
  std::optional<std::uint64_t> projected;
  std::uint64_t free = 0;
  std::optional<std::uint64_t> projector;  // not part of the projection, and only current builds measure it

  bool counts_draft = false;  // in the projection
  bool has_given_up = false;  // on fitting the model, so no projection is still to come
  std::size_t layers_on_cpu = 0;

 private:
  void read_line();

  bool has_projector_on_host_;
  std::string line_;
};

}  // namespace warmline::workers
