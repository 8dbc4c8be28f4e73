#include "workers/conversation.hpp"

#include "transcript/raw_prompt.hpp"

namespace warmline::workers {

FrontKeys FrontKeys::from_hex(std::string_view hex) {
  constexpr std::size_t digits = 32;
  if (hex.size() != 3 * digits) return {};
  const auto part = [&](std::size_t i) { return Key::from_hex(hex.substr(i * digits, digits)).value_or(Key{}); };
  return {part(0), part(1), part(2)};
}

std::string Request::raw_text() const {
  if (is_infill) return infill_text(body, false);
  return std::string(prompt.is_string() ? prompt.escaped() : prompt.raw());
}

Conversation::Conversation(std::shared_ptr<const Request> parsed, Key its_scope,
                           std::shared_ptr<router::Index::Scope> index, const Hasher& hasher)
    : request(std::move(parsed)),
      scope(its_scope),
      records(std::move(index)),
      raw(std::in_place, step_keys(request->raw_text(), scope, hasher), *records) {}

Conversation::Conversation(std::shared_ptr<const Request> parsed, Key its_scope, Canonical keys,
                           std::shared_ptr<router::Index::Scope> index, const Hasher& hasher,
                           router::History::Policy how, bool continues_live)
    : request(std::move(parsed)),
      scope(its_scope),
      canonical(std::move(keys)),
      records(std::move(index)),
      policy(how),
      live(continues_live),
      history(std::in_place, *request->transcript, canonical, hasher, *records, policy) {}

std::shared_ptr<Conversation> Conversation::faithful(const Hasher& hasher) const {
  router::History::Policy replayed = policy;
  replayed.keep_sampled = false;
  return std::make_shared<Conversation>(request, scope, canonical, records, hasher, replayed, false);
}

std::shared_ptr<Conversation> Conversation::without_hidden_text(const Hasher& hasher) const {
  const router::History::Policy replayed{
      .keep_sampled = false, .tidied_calls = policy.tidied_calls, .keep_masked = false};
  return std::make_shared<Conversation>(request, scope, canonical, records, hasher, replayed, live);
}

Key Conversation::identity(const Hasher& hasher) const {
  return history ? chain(hasher, canonical.links.back().key, canonical.options)
                 : Digest(hasher).add(scope).add(request->sent.raw()).key();
}

}  // namespace warmline::workers
