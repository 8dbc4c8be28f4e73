#include "workers/launch/fit/memory_use.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <string_view>
#include <utility>

#include "config/config.hpp"
#include "workers/launch/engine_rules.hpp"

namespace warmline::workers {
namespace {

constexpr std::uint64_t working_buffers = 512 * config::mib;
constexpr std::uint64_t largest_dimension = 1U << 14U;  // so that no product overflows
constexpr std::uint64_t largest_use = std::uint64_t{1} << 50U;
constexpr std::uint64_t block_values = 32;
constexpr std::string_view layer_flags = "-ngl --gpu-layers --n-gpu-layers";

std::uint64_t dimension(const GgufHeader& header, const char* key) {
  return std::min(header.own_number(key), largest_dimension);
}

// The bytes of a block of KV values.
std::uint64_t block_bytes(const std::optional<std::string>& type) {
  constexpr auto sizes = std::to_array<std::pair<std::string_view, std::uint64_t>>(
      {{"f32", 128}, {"q8_0", 34}, {"q5_1", 24}, {"q5_0", 22}, {"q4_1", 20}, {"q4_0", 18}, {"iq4_nl", 18}});
  const auto* const found = std::ranges::find_if(sizes, [&](const auto& size) { return size.first == type; });
  return found == sizes.end() ? 2 * block_values : found->second;
}

// The KV heads of each layer that has attention.
std::vector<std::uint64_t> attention_layers(const GgufHeader& header) {
  std::vector<std::uint64_t> heads = header.own("attention.head_count_kv");
  if (heads.empty()) heads = header.own("attention.head_count");
  const std::uint64_t interval = std::max<std::uint64_t>(header.own_number("full_attention_interval"), 1);
  if (heads.size() == 1) heads = std::vector(dimension(header, "block_count") / interval, heads.front());
  std::erase(heads, 0);
  return heads;
}

std::uint64_t kv_bytes_per_token(const GgufHeader& header, const std::vector<std::string>& args) {
  std::uint64_t heads = 0;
  for (const std::uint64_t of_layer : attention_layers(header)) heads += std::min(of_layer, largest_dimension);
  const std::uint64_t usual =
      dimension(header, "embedding_length") / std::max<std::uint64_t>(dimension(header, "attention.head_count"), 1);
  const auto length = [&](const char* key) { return dimension(header, key) > 0 ? dimension(header, key) : usual; };
  const std::uint64_t keys = length("attention.key_length") * block_bytes(flag_value(args, "-ctk --cache-type-k"));
  const std::uint64_t values = length("attention.value_length") * block_bytes(flag_value(args, "-ctv --cache-type-v"));
  const bool is_latent = header.own_number("attention.key_length_mla") > 0;  // its keys serve as values too
  return heads * (keys + (is_latent ? 0 : values)) / block_values;
}

// A state-space layer keeps a state and the last inputs of its convolution, as 32-bit floats. In some models every
// layer has both these and attention.
std::uint64_t recurrent_bytes(const GgufHeader& header) {
  const std::uint64_t layers = dimension(header, "block_count");
  const std::uint64_t without_attention = layers - std::min<std::uint64_t>(layers, attention_layers(header).size());
  const std::uint64_t inner = dimension(header, "ssm.inner_size");
  const std::uint64_t state = dimension(header, "ssm.state_size");
  const std::uint64_t inputs = std::max<std::uint64_t>(dimension(header, "ssm.conv_kernel"), 1) - 1;
  const std::uint64_t floats =
      (state * inner) + (inputs * (inner + (2 * dimension(header, "ssm.group_count") * state)));
  return sizeof(float) * floats * (without_attention > 0 ? without_attention : layers);
}

}  // namespace

// Layers go to cards whole, so each further card wastes about one, and it has working buffers of its own.
std::uint64_t MemoryUse::bytes(const Size& size) const {
  constexpr double usual_layers = 32;
  const auto number = [](std::uint64_t value) { return static_cast<double>(value); };
  const double slot = number(per_slot) + (number(size.context) * number(per_token));
  const double waste = number(size.cards - 1) * (number(working_buffers) + (number(fixed) / usual_layers));
  return static_cast<std::uint64_t>(std::min(number(fixed) + (number(size.slots) * slot) + waste, number(largest_use)));
}

MemoryUse& MemoryUse::operator+=(const MemoryUse& other) {
  fixed += other.fixed;
  per_slot += other.per_slot;
  per_token += other.per_token;
  return *this;
}

MemoryUse estimate_memory(const GgufHeader& header, std::uint64_t file_bytes, const std::vector<std::string>& args) {
  return {file_bytes + working_buffers, recurrent_bytes(header), kv_bytes_per_token(header, args)};
}

std::uint64_t engine_margin(const std::vector<std::string>& args) {
  const std::string mib = flag_value(args, "-fitt --fit-target").value_or("1024");
  return std::min<std::uint64_t>(std::strtoull(mib.c_str(), nullptr, 10), config::mib) * config::mib;
}

bool keeps_kv_on_host(const GgufHeader& header, const std::vector<std::string>& args) {
  const std::string count = flag_value(args, layer_flags).value_or("");
  std::uint64_t layers = UINT64_MAX;
  std::from_chars(count.data(), count.data() + count.size(), layers);
  return layers < header.own_number("block_count") || find_flag(args, "-nkvo --no-kv-offload");
}

bool places_layers(const std::vector<std::string>& args) {
  return flag_value(args, layer_flags).value_or("auto") != "auto" ||
         find_flag(args,
                   "-ot --override-tensor -cmoe --cpu-moe -ncmoe --n-cpu-moe -ncffn --n-cpu-ffn -ts --tensor-split");
}

}  // namespace warmline::workers
