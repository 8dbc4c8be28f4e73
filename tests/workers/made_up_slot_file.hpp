#pragma once

#include <cstdint>
#include <string>

#include "router/store/codec.hpp"

namespace warmline::workers {

// Laid out as llama-server does it. Each element depends on the conversation from `shared` tokens on.
struct MadeUpSlotFile {
  [[nodiscard]] std::string bytes() const {
    std::string out = router::Encoder()(0x67677371U, 4U, tokens).take();
    for (std::uint32_t token = 0; token < tokens; ++token) out += element(token, 0);
    out += cache(0, tokens);
    if (window > 0) out += cache(tokens - std::min(window, tokens), tokens);
    out += recurrent_state(tokens);
    if (checkpoint == 0) return out;
    const std::string state = "8 bytes " + (window > 0 ? cache(checkpoint - std::min(window, checkpoint), checkpoint)
                                                       : recurrent_state(checkpoint));
    return out + "SCKP" +
           router::Encoder()(1U, 1U, std::uint64_t{checkpoint}, 0U, 0U, state, std::string(), std::string()).take();
  }

  std::uint32_t tokens = 0;
  std::uint32_t conversation = 0;
  std::uint32_t shared = 0;
  std::uint32_t slot = 0;
  std::uint32_t row_elements = 64;  // of 4 bytes
  std::uint32_t layers = 4;
  std::uint32_t window = 0;
  std::uint32_t recurrent_elements = 0;
  std::uint32_t checkpoint = 0;
  bool is_transposed = false;
  bool is_current = true;
  bool has_values = true;

 private:
  [[nodiscard]] std::string element(std::uint32_t token, std::uint32_t lane) const {
    const std::uint32_t owner = token < shared ? 0 : conversation + 1;
    return router::Encoder()(((token * 2654435761U) ^ (lane * 40503U) ^ (owner * 97U)) | 0x01000000U).take();
  }

  [[nodiscard]] std::string recurrent_state(std::uint32_t position) const {
    std::string out;
    for (std::uint32_t lane = 0; lane < recurrent_elements; ++lane) out += element(position, lane);
    return out;
  }

  [[nodiscard]] std::string cache(std::uint32_t first, std::uint32_t end) const {
    constexpr std::uint32_t streams = 2;
    router::Encoder head;
    head(streams);
    if (slot == 1) head(0U);
    head(end - first);
    for (std::uint32_t token = first; token < end; ++token) head(token, 1U, slot);
    head(is_transposed ? 1U : 0U, layers);
    if (is_current) head(0U, 0U);
    std::string out = head.take();
    for (std::uint32_t part = 0; part < (has_values ? 2 : 1) * layers; ++part) {
      const bool by_lane = is_transposed && part >= layers;
      const std::uint32_t cells = end - first;
      out += by_lane ? router::Encoder()(0U, 4U, row_elements).take()
                     : router::Encoder()(0U, std::uint64_t{4} * row_elements).take();
      for (std::uint32_t at = 0; at < cells * row_elements; ++at) {
        const std::uint32_t lane = by_lane ? at / cells : at % row_elements;
        out += element(first + (by_lane ? at % cells : at / row_elements),
                       (part * row_elements) + lane + (first > 0 || window == 0 ? 0 : 7));
      }
    }
    return slot == 0 ? out + router::Encoder()(0U).take() : out;
  }
};

}  // namespace warmline::workers
