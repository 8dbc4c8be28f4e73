#include "workers/install/trial_model.hpp"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <random>
#include <stdexcept>
#include <vector>

#include <fmt/format.h>

// Each letter has a random pattern of signs as its embedding, which the output row of the next letter repeats. The
// layers add only a little to it, so the next letter wins by far unless a kernel writes garbage.
namespace warmline::workers::install {
namespace {

static_assert(std::endian::native == std::endian::little, "numbers are written as they lie in memory");

constexpr std::uint32_t model_width = 256;
constexpr std::uint32_t head_width = 128;
constexpr std::size_t alphabet = 26;

struct Shape {
  std::size_t layers = 0;
  std::size_t kv_heads = 1;
  int query_exponent = -4;  // a larger one makes each head attend to fewer tokens

  [[nodiscard]] std::size_t heads() const { return std::max<std::size_t>(kv_heads, model_width / head_width); }
};

constexpr std::string_view trial_template = R"(
{%- if tools -%}{{- "<|im_start|>system\n" -}}{{- tools | tojson -}}{{- "<|im_end|>\n" -}}{%- endif -%}
{%- for message in messages -%}
  {{- "<|im_start|>" -}}{{- message.role -}}{{- "\n" -}}{{- message.content or "" -}}
  {%- for call in message.tool_calls or [] -%}
    {{- '<tool_call>\n{"name": "' -}}{{- call.function.name -}}{{- '", "arguments": ' -}}
    {{- call.function.arguments | tojson -}}{{- "}\n</tool_call>" -}}
  {%- endfor -%}
  {{- "<|im_end|>\n" -}}
{%- endfor -%}
{%- if add_generation_prompt -%}{{- "<|im_start|>assistant\n" -}}{%- endif -%})";

template <typename Number>
void append_number(std::string& out, Number number) {
  out.append(reinterpret_cast<const char*>(&number), sizeof number);
}

// The numbers of GGUF's types for values and for tensors.
enum class ValueType : std::uint8_t { uint32 = 4, int32 = 5, float32 = 6, boolean = 7, text = 8, array = 9 };
enum class TensorType : std::uint8_t { f32 = 0, q8_0 = 8 };

class GgufWriter {
 public:
  void count(std::string_view key, std::size_t value) {
    append_number(start_value(key, ValueType::uint32), static_cast<std::uint32_t>(value));
  }
  void real(std::string_view key, float value) { append_number(start_value(key, ValueType::float32), value); }
  void flag(std::string_view key, bool value) { append_number(start_value(key, ValueType::boolean), value); }
  void text(std::string_view key, std::string_view value) { append_text(start_value(key, ValueType::text), value); }
  void texts(std::string_view key, const std::vector<std::string>& items) {
    start_array(key, ValueType::text, items.size());
    for (const std::string& item : items) append_text(values_, item);
  }
  void integers(std::string_view key, const std::vector<std::int32_t>& items) {
    start_array(key, ValueType::int32, items.size());
    for (const std::int32_t item : items) append_number(values_, item);
  }

  // `shape` begins with the length of a row.
  void tensor(std::string_view name, const std::vector<std::uint64_t>& shape, TensorType type, std::string_view bytes) {
    ++tensor_count_;
    append_text(tensors_, name);
    append_number(tensors_, static_cast<std::uint32_t>(shape.size()));
    for (const std::uint64_t length : shape) append_number(tensors_, length);
    append_number(tensors_, static_cast<std::uint32_t>(type));
    append_number(tensors_, std::uint64_t{data_.size()});
    align(data_.append(bytes));
  }

  [[nodiscard]] std::string file() const {
    std::string out = "GGUF";
    append_number(out, std::uint32_t{3});
    append_number(out, tensor_count_);
    append_number(out, value_count_);
    align(out.append(values_).append(tensors_));
    return out + data_;
  }

 private:
  static void align(std::string& out) { out.resize((out.size() + 31) / 32 * 32); }
  static void append_text(std::string& out, std::string_view value) {
    append_number(out, std::uint64_t{value.size()});
    out += value;
  }
  std::string& start_value(std::string_view key, ValueType type) {
    ++value_count_;
    append_text(values_, key);
    append_number(values_, static_cast<std::uint32_t>(type));
    return values_;
  }
  void start_array(std::string_view key, ValueType type, std::uint64_t size) {
    append_number(start_value(key, ValueType::array), static_cast<std::uint32_t>(type));
    append_number(values_, size);
  }

  std::string values_;
  std::string tensors_;
  std::string data_;
  std::uint64_t value_count_ = 0;
  std::uint64_t tensor_count_ = 0;
};

// GPT-2's vocabulary spells a byte that does not print as a character from U+0100 on.
std::vector<std::string> byte_tokens() {
  std::vector<std::string> tokens;
  unsigned unprintable = 0x100;
  for (unsigned byte = 0; byte < 256; ++byte) {
    const bool prints = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    const unsigned code = prints ? byte : unprintable++;
    tokens.push_back(code < 0x80
                         ? std::string{static_cast<char>(code)}
                         : std::string{static_cast<char>(0xc0 | code >> 6), static_cast<char>(0x80 | (code & 0x3f))});
  }
  return tokens;
}

// Returns the number of tokens.
std::size_t write_vocabulary(GgufWriter& out) {
  constexpr std::int32_t normal = 1;
  constexpr std::int32_t control = 3;
  std::vector<std::string> tokens = byte_tokens();
  // The engine refuses a vocabulary without merges. No UTF-8 text holds this pair.
  out.texts("tokenizer.ggml.merges", {tokens[0xfe] + " " + tokens[0xff]});
  tokens.push_back(tokens[0xfe] + tokens[0xff]);
  std::vector<std::int32_t> types(tokens.size(), normal);
  tokens.insert(tokens.end(), {"<|im_start|>", "<|endoftext|>", "<|im_end|>"});
  types.resize(tokens.size(), control);
  out.text("tokenizer.ggml.model", "gpt2");
  out.text("tokenizer.ggml.pre", "qwen2");
  out.texts("tokenizer.ggml.tokens", tokens);
  out.integers("tokenizer.ggml.token_type", types);
  out.count("tokenizer.ggml.bos_token_id", tokens.size() - 2);
  out.count("tokenizer.ggml.eos_token_id", tokens.size() - 1);
  out.flag("tokenizer.ggml.add_bos_token", false);
  out.text("tokenizer.chat_template", trial_template);
  return tokens.size();
}

// Weights that are each 2^exponent or its negative. The same seed gives the same signs.
std::string random_weights(TensorType type, std::size_t count, int exponent, std::size_t seed) {
  constexpr std::size_t block = 32;  // of Q8_0: a 16-bit float, and so many bytes that it scales
  const auto scale = static_cast<std::uint16_t>((15 + exponent) << 10);
  const auto size = std::bit_cast<float>((127 + exponent) << 23);
  std::mt19937 random(seed);
  std::string bytes;
  for (std::size_t done = 0; done < count; done += block) {
    if (type == TensorType::q8_0) append_number(bytes, scale);
    const auto signs = random();
    for (std::size_t at = 0; at < block; ++at) {
      const bool is_negative = (signs >> at & 1U) != 0;
      if (type == TensorType::q8_0) bytes += is_negative ? '\xff' : '\x01';
      if (type == TensorType::f32) append_number(bytes, is_negative ? -size : size);
    }
  }
  return bytes;
}

void write_norm(GgufWriter& out, std::string_view name) {
  std::string ones;
  for (std::size_t at = 0; at < model_width; ++at) append_number(ones, 1.0F);
  out.tensor(name, {model_width}, TensorType::f32, ones);
}

// All tokens but the small letters read alike, and "a" follows them. The last token, which ends a turn, follows "z".
void write_ends(GgufWriter& out, std::size_t tokens) {
  std::string embeddings;
  std::string outputs;
  for (std::size_t token = 0; token < tokens; ++token) {
    const bool is_letter = token >= 'a' && token <= 'z';
    const std::size_t pattern = is_letter ? token - 'a' + 1 : 0;
    const std::size_t other_row = token + 1 == tokens ? alphabet : alphabet + 1 + token;
    embeddings += random_weights(TensorType::q8_0, model_width, 0, pattern);
    outputs += random_weights(TensorType::q8_0, model_width, -4, is_letter ? pattern - 1 : other_row);
  }
  out.tensor("token_embd.weight", {model_width, tokens}, TensorType::q8_0, embeddings);
  write_norm(out, "output_norm.weight");
  out.tensor("output.weight", {model_width, tokens}, TensorType::q8_0, outputs);
}

void write_layer(GgufWriter& out, const Shape& shape, std::size_t layer) {
  std::size_t seed = 1000 * (layer + 1);
  const auto name = [&](const char* part) { return fmt::format("blk.{}.{}.weight", layer, part); };
  const auto matrix = [&](const char* part, std::size_t inputs, std::size_t rows, int exponent,
                          TensorType type = TensorType::q8_0) {
    out.tensor(name(part), {inputs, rows}, type, random_weights(type, inputs * rows, exponent, ++seed));
  };
  const std::size_t query_width = shape.heads() * head_width;
  const std::size_t kv_width = shape.kv_heads * head_width;
  // So that more layers and heads add no more in all. Random terms add up as the root of their number.
  const int damping = std::max(static_cast<int>(std::bit_width(shape.layers * shape.heads())) / 2 - 3, 0);
  write_norm(out, name("attn_norm"));
  matrix("attn_q", model_width, query_width, shape.query_exponent);
  // A GPU multiplies floats with another library, such as cuBLAS.
  matrix("attn_k", model_width, kv_width, -4, TensorType::f32);
  matrix("attn_v", model_width, kv_width, -4);
  matrix("attn_output", query_width, model_width, -7 - damping);
  write_norm(out, name("ffn_norm"));
  matrix("ffn_gate", model_width, model_width, -4);
  matrix("ffn_up", model_width, model_width, -4);
  matrix("ffn_down", model_width, model_width, -7 - damping);
}

std::string model_of(const Shape& shape) {
  GgufWriter out;
  out.text("general.architecture", "llama");
  out.text("general.name", "warmline trial");
  out.count("llama.block_count", shape.layers);
  out.count("llama.context_length", 131072);
  out.count("llama.embedding_length", model_width);
  out.count("llama.feed_forward_length", model_width);
  out.count("llama.attention.head_count", shape.heads());
  out.count("llama.attention.head_count_kv", shape.kv_heads);
  for (const char* key : {"attention.key_length", "attention.value_length", "rope.dimension_count"})
    out.count(fmt::format("llama.{}", key), head_width);
  out.real("llama.attention.layer_norm_rms_epsilon", 1e-6F);
  write_ends(out, write_vocabulary(out));
  for (std::size_t layer = 0; layer < shape.layers; ++layer) write_layer(out, shape, layer);
  return out.file();
}

}  // namespace

std::string trial_model(std::size_t layers) { return model_of({layers}); }

std::string made_up_model(std::uint64_t kv_bytes) {
  constexpr std::uint64_t kib = 1024;
  constexpr std::size_t head_bytes = std::size_t{4} * head_width;  // a key and a value, at two bytes an element
  constexpr std::size_t most_layers = 32;
  if (kv_bytes == 0 || kv_bytes % kib != 0 || kv_bytes > kib * kib)
    throw std::invalid_argument("give a whole number of KiB, from 1KiB to 1MiB");
  const std::size_t all_heads = kv_bytes / head_bytes;
  std::size_t layers = most_layers;
  while (all_heads % layers != 0) --layers;
  return model_of({layers, all_heads / layers, -2});
}

}  // namespace warmline::workers::install
