// A turn that compacts its conversation. The client sees nothing of a reply until one will do as a summary.
#include "proxy/turn/turn.hpp"
#include "transcript/dialects/responses/summary_request.hpp"

namespace warmline::proxy {
namespace {

// A prompt that is too long is refused before any prefill, and each further request is up to half as long.
constexpr std::size_t most_summary_requests = 24;
constexpr std::size_t most_summary_replies = 4;

}  // namespace

http::Task<Try> Turn::attempt_until_summarized() {
  for (std::size_t requests = 1, replies = 0;; ++requests) {
    const bool is_last = requests == most_summary_requests;
    Try how;
    std::optional<Error> overflow;
    try {
      how = co_await attempt_until_answered();
    } catch (const Error& error) {
      if (error.fault() != Fault::overflow || is_last) throw;
      overflow = error;
    }
    if (!overflow && (is_last || ++replies == most_summary_replies)) co_return how;
    const Reply reply = relay_.reply();
    const auto edit = [&](json::Value body) {
      return overflow ? shorter_summary_request(body) : better_summary_request(body, reply);
    };
    const bool has_changed = co_await intake_.rewrite(edit);
    if (!has_changed && overflow) throw Error(*overflow);
    if (!has_changed) co_return how;
    if (attempt_ && relay_.has_output()) attempt_->session()->cut_off();
    attempt_.reset();
    relay_.discard_reply();
  }
}

}  // namespace warmline::proxy
