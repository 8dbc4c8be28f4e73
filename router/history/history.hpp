#pragma once

#include <forward_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "router/history/miss.hpp"
#include "router/history/pending_reply.hpp"
#include "transcript/keys/canonical.hpp"

namespace warmline::router {

struct ServedLink : Link {
  ServedLink() = default;
  explicit ServedLink(const Link& link) : Link(link) {}

  std::string_view json;         // its messages as the worker gets them, without brackets
  Key spelling;                  // hash of `json`
  Key kv;                        // chain over the spellings up to here
  Key answer;                    // of a masked link: the key of the next reply, unless that ends the request
  std::optional<Record> record;  // as the index had it
  bool verbatim = true;          // `json` lies in the request
  bool stored = false;           // the index holds this spelling
};

struct ServedBy {
  std::uint64_t worker = 0;
  std::uint32_t slot = 0;
  std::uint32_t process = 0;
};

// A request's transcript, matched against the index: every link that was served before is spelled as it was then.
// It holds views of the transcript, and refers to `records` and `hasher`.
class History {
 public:
  struct Policy {
    bool keep_sampled = true;  // serve a reply as it was sampled; otherwise as the client replays it
    bool tidied_calls = false;
    bool keep_masked = true;            // serve what a drift rule hides as it was first served
    const DriftRules* rules = nullptr;  // with them, an unchanged reminder is served once
  };

  History(const Transcript& transcript, const Canonical& canonical, const Hasher& hasher, Records& records,
          Policy policy);

  [[nodiscard]] const std::vector<ServedLink>& links() const { return links_; }
  [[nodiscard]] std::string_view tools() const { return root_.json; }
  [[nodiscard]] Key root_kv() const { return root_.kv; }
  // The served messages of links [first, end), in as few pieces as possible.
  [[nodiscard]] std::vector<std::string_view> runs(std::size_t first, std::size_t end) const;
  [[nodiscard]] std::vector<std::string_view> runs() const { return runs(0, links_.size()); }

  // The number of leading system links.
  [[nodiscard]] std::size_t head_size() const;
  // The deepest reply that a worker generated and that something follows.
  [[nodiscard]] std::optional<std::size_t> last_generated() const;
  // The last message is the start of a reply for the model to finish.
  [[nodiscard]] bool ends_in_prefill() const { return links_.back().role == Role::assistant; }
  [[nodiscard]] bool has_media() const;
  // The request is served with text that a drift rule hides, and that the client has since removed.
  [[nodiscard]] bool has_kept_text() const { return has_kept_text_; }
  // How this request departs from the conversation that it belongs to. Nothing for a new or a continued one.
  [[nodiscard]] const std::optional<Miss>& departure() const { return departure_; }

  // The template options that rendered a reply's sampled `text`, as a JSON object. Nothing if they are this request's
  // own, and empty if they are known no more.
  [[nodiscard]] std::optional<std::string> other_options(const ServedLink& reply, Key text) const;

  // The last reply of the conversation that this request departs from, as far as that can be told.
  [[nodiscard]] Key departed_reply() const { return departed_reply_; }
  // The number of leading links that were served before.
  [[nodiscard]] std::size_t known() const { return known_; }
  // The tokens of the request's conversation after its last reply; 0 if they are unknown.
  [[nodiscard]] std::size_t held_tokens() const { return held_tokens_; }
  // Where a reply ended that ran out of tokens, if this request replays it. Else 0.
  [[nodiscard]] std::size_t cut_reply_end() const { return cut_reply_end_; }

  // Stores the new links. Call it once a worker has taken the request, so that a refused spelling is never kept.
  // Returns nothing if its reply cannot be stored, as after a prefill with calls. If a read throws, it may be repeated.
  std::optional<PendingReply> commit(ServedBy served_by);

 private:
  struct Renaming;

  void find_records();
  void follow_alias(ServedLink& link);
  void find_reply(ServedLink& link, const ServedLink& parent);
  [[nodiscard]] Key tidied_key(const ServedLink& link) const;
  [[nodiscard]] Key respelling_key(const ServedLink& link, Key sampled_key) const;
  void choose_spellings();
  void spell_as_sent(std::size_t index);
  void spell_as_stored(ServedLink& link, Key at, const Record& record, Key parent_kv);
  void respell(ServedLink& link, std::string messages);
  [[nodiscard]] Renaming renaming_of(const ServedLink& reply) const;
  void align_call_ids(ServedLink& link, Renaming& renaming);
  [[nodiscard]] PendingReply pending_reply(ServedBy served_by, std::size_t depth) const;
  [[nodiscard]] std::optional<Miss> find_departure();
  [[nodiscard]] Key options_key(std::uint64_t options) const;
  [[nodiscard]] AssistantTurn sent_turn(const Link& link) const;

  const Transcript& transcript_;
  const Hasher& hasher_;
  Records& records_;
  Policy policy_;
  Key scope_;
  std::uint64_t tools_;
  std::uint64_t options_;
  ServedLink root_;  // its json is the tools
  std::vector<ServedLink> links_;
  std::size_t known_ = 0;     // leading links that have a record
  bool has_adopted_ = false;  // a rival's spelling, so the links must be chained again
  bool has_kept_text_ = false;
  std::optional<Miss> departure_;
  Key departed_reply_;
  std::size_t held_tokens_ = 0;
  std::size_t cut_reply_end_ = 0;
  std::forward_list<std::string> owned_;
  std::vector<std::shared_ptr<const std::string>> fetched_;
};

// Gives a transcript the digest of what its options mean to the engine. A conversation that was stored with its options
// in its keys, literally or by that digest, keeps those keys.
void settle_options(Canonical& canonical, Key meaning, const Hasher& hasher, Records& records);

}  // namespace warmline::router
