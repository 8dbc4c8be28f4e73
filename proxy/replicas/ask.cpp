#include "proxy/replicas/ask.hpp"

#include <boost/asio/this_coro.hpp>

#include "base/mailbox.hpp"

namespace warmline::proxy {
namespace {

using ValkeyReply = router::Valkey::Reply;

}  // namespace

http::Task<ValkeyReply> ask(router::Valkey& valkey, router::Valkey::Command command) {
  if (!valkey.responsive()) co_return std::nullopt;
  const http::Executor executor = co_await http::asio::this_coro::executor;
  http::Mailbox<ValkeyReply::value_type> mailbox(executor);
  valkey.send(std::move(command), mailbox.sender());
  ValkeyReply reply = co_await mailbox.receive(valkey.timeout());
  co_return reply;
}

}  // namespace warmline::proxy
