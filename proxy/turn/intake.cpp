#include "proxy/turn/intake.hpp"

#include "proxy/http/content_coding.hpp"
#include "proxy/request/media_links.hpp"
#include "proxy/request/outline_cost.hpp"
#include "telemetry/metric_names.hpp"

namespace warmline::proxy {
namespace {

// Rendering a prompt holds about this many copies of it at once.
constexpr std::size_t copies_to_render = 4;
// An outline is copied as it grows, and a translation has one of its own.
constexpr std::size_t outlines_to_parse = 3;
constexpr auto longest_wait_for_disk = std::chrono::seconds(5);

}  // namespace

http::Task<ReplyForm> Intake::parse(Route route, workers::Caller caller, http::Body body, const http::Head& head) {
  if (const std::string_view coding = head.field("content-encoding"); !coding.empty()) {
    const auto decode = [&] { http::decode_body(body, coding, parser_.settings->limits.body); };
    co_await waiting_.offload(decode);
  }
  received_ = std::make_shared<Received>(route, std::move(caller), std::move(body.bytes), std::move(body.share));
  received_->socket = socket_;
  received_->is_open_responses = !head.field("openresponses-version").empty();
  if (responses_.database.is_behind()) {
    responses_.metrics.add(metric::index_waits);
    const auto wait = [this] { responses_.database.wait_while_behind(longest_wait_for_disk); };
    co_await waiting_.offload(wait);
  }
  if (route.dialect == Dialect::responses && responses_.cluster.responses)
    co_await shared_.emplace(responses_.shared(received_->caller.tenant)).fetch_for(received_->body);

  ReplyForm form;
  const auto job = [&] { std::tie(parsed_, form) = parser_.parse(received_, shared(), report_.model); };
  if (is_huge() || !ran_in_memory(job)) co_await parse_on_pool(job);
  abilities_ = &parsed_->model->abilities();
  if (parsed_->request.transcript) report_.messages = parsed_->request.transcript->messages().size();
  // A body of many small values takes far more memory once it is parsed.
  reserve_parsed(std::max(parsed_->size_bytes(), received_->body.size()));
  co_return form;
}

http::Task<> Intake::translate_for(const SharedModel& model) {
  abilities_ = &model->abilities();
  const auto job = [&] { parsed_ = parser_.parse(received_, shared(), report_.model, model).first; };
  co_await parse_on_pool(job);
}

http::Task<> Intake::fetch_media(Quota& quota) {
  const json::Value chat = parsed_->request.body;
  const std::vector<MediaLink> links = media_links(chat);
  if (links.empty()) co_return;
  const auto job = [&] {
    // A fetch holds a thread for as long as a stranger's server likes.
    const Semaphore::Pass pass = quota.fetches.enter(waiting_.cancelled());
    if (!pass) return;
    reserve_to_parse();
    parsed_ = parser_.view(
        parsed_, with_media_bytes(chat, links, parser_.settings->limits.body, received_->share, waiting_.cancelled()));
  };
  co_await waiting_.offload(job);
  reserve_parsed(parsed_bytes_ + parsed_->size_bytes());
}

http::Task<> Intake::mend(const Error& refusal, std::string_view culprit) {
  const auto job = [&] { parsed_ = parser_.mended(parsed_, culprit); };
  co_await parse_on_pool(job);
  if (!parsed_) throw Error(refusal);
  reserve_parsed(parsed_bytes_ + parsed_->own_text.size() + parsed_->own->outline().size_bytes());
}

http::Task<bool> Intake::rewrite(std::function<std::optional<std::string>(json::Value)> edit) {
  bool has_changed = false;
  const auto job = [&] {
    std::optional<std::string> body = edit(parsed_->request.body);
    has_changed = body.has_value();
    if (body) parsed_ = parser_.view(parsed_, std::move(*body));
  };
  co_await parse_on_pool(job);
  reserve_parsed(parsed_bytes_ + (has_changed ? parsed_->own_text.size() + parsed_->own->outline().size_bytes() : 0));
  co_return has_changed;
}

http::Task<> Intake::key() {
  identity_ = {};
  const auto job = [this] { conversation_ = parser_.key(parsed_); };
  if (is_huge() || !ran_in_memory(job)) co_await parse_on_pool(job);
  reserve_parsed(parsed_bytes_);
}

http::Task<> Intake::page(const Pager& pager) {
  identity_ = identity();
  if (is_describable(*parsed_->model, *conversation_)) {
    parsed_->model->scheduler->require_room(estimate_submission(conversation_, {}).route,
                                            queue_limit(*parser_.settings));
    reserve_to_render();
  }
  Pager::Paged paged;
  const auto job = [&] { paged = pager.page(parsed_, conversation_, waiting_.cancelled()); };
  co_await waiting_.offload(job);
  conversation_ = std::move(paged.conversation);
  report_.paging = std::move(paged.header);
}

http::Task<> Intake::drop_hidden_text() {
  const auto job = [this] { conversation_ = conversation_->without_hidden_text(parser_.hasher); };
  co_await waiting_.offload(job);
}

http::Task<> Intake::describe(workers::Submission& submission) {
  parsed_->model->scheduler->require_room(submission.route, queue_limit(*parser_.settings));
  reserve_to_render();
  const auto job = [&] {
    submission = describe_submission(*parsed_->model, std::move(submission), waiting_.cancelled());
  };
  co_await waiting_.offload(job);
  received_->share.shrink_to(parsed_bytes_ + (submission.composition ? submission.composition->size_bytes() : 0));
  conversation_ = submission.conversation;
}

void Intake::reserve_to_render() {
  received_->share.grow_to(parsed_bytes_ + (copies_to_render * conversation_->request->body.raw().size()));
}

void Intake::release_texts(std::size_t kept_bytes) {
  identity_ = identity();
  conversation_.reset();
  parsed_.reset();
  kept_share_ = std::move(received_->share);
  kept_share_.shrink_to(kept_bytes);
  received_.reset();
}

// Many jobs run on the pool at once, so one that parses takes the most that it can need beforehand. The share keeps
// that until `reserve_parsed`.
void Intake::reserve_to_parse() { received_->share.grow_by(outlines_to_parse * outline_bytes(received_->body)); }

http::Task<> Intake::parse_on_pool(std::function<void()> job) {
  const auto admitted = [&] {
    reserve_to_parse();
    job();
  };
  co_await waiting_.offload(admitted);
}

void Intake::reserve_parsed(std::size_t bytes) {
  received_->share.grow_to(parsed_bytes_ = bytes);
  received_->share.shrink_to(bytes);
}

}  // namespace warmline::proxy
