// One request on its way from bytes to a prompt, with the memory that each stage takes.
#pragma once

#include "proxy/access/quota.hpp"
#include "proxy/report/turn_report.hpp"
#include "proxy/request/paging.hpp"
#include "proxy/turn/waiting.hpp"

namespace warmline::proxy {

// Its steps throw Error. Those on a large request run on the pool.
class Intake {
 public:
  // The report gets the request's model.
  Intake(const RequestParser& parser, const ResponseStore& responses, Waiting& waiting, TurnReport& report,
         SocketResponses* socket)
      : parser_(parser), responses_(responses), waiting_(waiting), report_(report), socket_(socket) {}

  // Decodes the body, and parses it for the model that it names. Returns how the client wants its reply.
  http::Task<ReplyForm> parse(Route route, workers::Caller caller, http::Body body, const http::Head& head);
  // Whether it was translated for what this model can do, which shows only once that has been loaded.
  [[nodiscard]] bool suits(const SharedModel& model) const {
    return parsed_->model == model && abilities_ == &model->abilities();
  }
  http::Task<> translate_for(const SharedModel& model);
  http::Task<> fetch_media(Quota& quota);
  // Takes out the old items that may have been refused. If there are none, the refusal is thrown.
  http::Task<> mend(const Error& refusal, std::string_view culprit);
  // Replaces the chat body with what `edit` makes of it. False if that is nothing.
  http::Task<bool> rewrite(std::function<std::optional<std::string>(json::Value)> edit);
  http::Task<> key();
  http::Task<> page(const Pager& pager);
  http::Task<> drop_hidden_text();
  // Has an engine tell more of the prompt, once the queue and the memory have room for it.
  http::Task<> describe(workers::Submission& submission);
  // The same room, for other work that renders the prompt.
  void reserve_to_render();
  // A reply may stream for minutes. Once the client has output there can be no other attempt, so the texts can go.
  void release_texts(std::size_t kept_bytes);

  // These three only until the texts are released.
  [[nodiscard]] const Parsed& parsed() const { return *parsed_; }
  [[nodiscard]] const std::shared_ptr<workers::Conversation>& conversation() const { return conversation_; }
  [[nodiscard]] bool is_huge() const { return proxy::is_huge(received_->body); }
  [[nodiscard]] bool has_texts() const { return parsed_ != nullptr; }
  [[nodiscard]] bool is_keyed() const { return identity_ || conversation_; }
  // Equal for a request that is sent again. It must have been keyed.
  [[nodiscard]] Key identity() const { return identity_ ? identity_ : conversation_->identity(parser_.hasher); }
  // Null unless replicas share this request's stored responses.
  [[nodiscard]] SharedResponses* shared() { return shared_ ? &*shared_ : nullptr; }

 private:
  http::Task<> parse_on_pool(std::function<void()> job);
  void reserve_to_parse();
  void reserve_parsed(std::size_t bytes);

  const RequestParser& parser_;
  const ResponseStore& responses_;
  Waiting& waiting_;
  TurnReport& report_;
  SocketResponses* socket_;
  std::optional<SharedResponses> shared_;
  std::shared_ptr<Received> received_;
  std::shared_ptr<Parsed> parsed_;
  std::size_t parsed_bytes_ = 0;
  const Abilities* abilities_ = nullptr;  // that it was translated for
  std::shared_ptr<workers::Conversation> conversation_;
  Key identity_;                    // as it was before its conversation was paged or released
  http::Budget::Share kept_share_;  // after that release
};

}  // namespace warmline::proxy
