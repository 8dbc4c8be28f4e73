#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/verify/answer.hpp"
#include "tools/verify/private_server.hpp"
#include "transcript/json/writer.hpp"

namespace warmline::verify {

// What an engine is to read. That is token ids, or for llama-server, which continues a reply's text, the bytes of a
// text.
using Prompt = Tokens;

struct Chat {
  std::vector<std::string> messages;  // each a JSON object
  bool has_tools = false;
};

// A chat's answer, and the request log's account of it.
struct Turn {
  Answer answer;
  std::string source;
  std::string miss;
  bool is_spliced = false;
};

enum class Cache : bool { used, bypassed };

// The requests that `warmline verify` makes, each as this kind of engine takes it. They throw Refused.
class EngineApi {
 public:
  // `options` is a JSON object whose members go into every chat.
  EngineApi(PrivateServer& server, std::string model, const Worker& worker, std::string options);

  // Whether the engine renders a chat for us, and prefills a prompt afresh when it is asked to.
  [[nodiscard]] bool gives_references() const { return takes_text_ || engine_ == "vllm"; }

  // Asks for one token, and no logprobs.
  [[nodiscard]] Answer first_token(const Chat& chat);
  // Only llama-server can bypass its cache and still get the conversation's own prompt.
  [[nodiscard]] Turn chat(const Chat& chat, std::size_t max_tokens, Cache cache = Cache::used);
  [[nodiscard]] Answer complete(const Prompt& prompt, Cache cache);
  // Puts another prompt into every slot.
  void overwrite_slots(std::size_t slots);

  [[nodiscard]] Prompt render(const Chat& chat);
  // What the model sampled, but for the token that ended its turn.
  [[nodiscard]] Prompt sampled(const Answer& answer);
  // That token. Empty if the reply was cut off.
  [[nodiscard]] Prompt end_of_turn(const Answer& answer);
  [[nodiscard]] bool takes_text() const { return takes_text_; }

 private:
  [[nodiscard]] json::Object body_of(const Chat& chat) const;
  [[nodiscard]] json::Object with_logprobs(json::Object body, Cache cache) const;
  [[nodiscard]] Answer ask(std::string_view path, const json::Object& body);
  [[nodiscard]] Prompt tokenize(const json::Object& body);
  [[nodiscard]] Prompt prompt_of(std::span<const Position> positions);

  PrivateServer& server_;
  std::string model_;
  std::string engine_;
  bool takes_text_;
  json::Document options_;
};

}  // namespace warmline::verify
