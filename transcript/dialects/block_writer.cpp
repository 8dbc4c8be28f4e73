#include "transcript/dialects/block_writer.hpp"

#include <utility>

#include "transcript/dialects/history.hpp"
#include "transcript/json/text.hpp"

namespace warmline::translation {

void append_event(std::string& out, std::string_view type, const json::Object& members) {
  out.append("event: ").append(type).append("\ndata: {\"type\":\"").append(type).append(1, '"');
  if (!members.members().empty()) out += ',';
  // JSON that is repeated from a request may span lines. It has line breaks only between its tokens.
  const std::size_t start = out.size();
  out += members.members();
  for (std::size_t at = start; at < out.size(); ++at) {
    if (out[at] == '\n' || out[at] == '\r') out[at] = ' ';
  }
  out += "}\n\n";
}

void BlockWriter::chunk(std::string_view /*event*/, json::Value /*chunk*/, const Reply& reply, std::string& out) {
  advance(reply, false, out);
}

void BlockWriter::drain(const Reply& reply, std::string& out) {
  advance(reply, true, out);
  close(was_cut(reply), out);
}

void BlockWriter::open(Block block, std::string& out) {
  close(false, out);
  block.index = blocks_++;
  opened(block_.emplace(std::move(block)), out);
}

void BlockWriter::close(bool cut, std::string& out) {
  if (block_) closed(*block_, cut, out);
  block_.reset();
}

void BlockWriter::advance(const Reply& reply, bool last, std::string& out) {
  while (true) {
    if (block_ && block_->kind == Block::Kind::call && !advance_call(reply, out) && !last) return;
    advance_run(Block::Kind::reasoning, reply.reasoning, reasoning_, out);
    if (past_prefill(reply.content, last)) advance_run(Block::Kind::text, reply.content, text_, out);
    if (calls_ == reply.calls.size()) return;
    const ReplyCall& call = reply.calls[calls_];
    if (!last && (call.name.empty() || is_blank(call.arguments))) return;  // its name may still be growing
    const std::string id = call.id.empty() ? "call_" + request_id_ + std::to_string(calls_) : call.id;
    ++calls_;
    checked_bytes_ = 0;
    open({.kind = Block::Kind::call, .call_id = id, .name = call.name}, out);
  }
}

void BlockWriter::advance_run(Block::Kind kind, std::string_view all, Progress& progress, std::string& out) {
  const std::string_view fresh = all.substr(std::exchange(progress.seen, all.size()));
  if (!block_ || block_->kind != kind) {
    if (is_blank(fresh)) return;
    open({.kind = kind}, out);
  }
  grow(all.substr(std::exchange(progress.written, all.size())), out);
}

bool BlockWriter::past_prefill(std::string_view text, bool last) {
  if (prefill_.empty()) return true;
  if (text.starts_with(prefill_)) {
    text_ = {.written = prefill_.size(), .seen = prefill_.size()};
  } else if (!last && prefill_.starts_with(text)) {
    return false;
  }
  prefill_.clear();
  return true;
}

// True if something waits behind the open call, and the call is sure to get no more arguments.
bool BlockWriter::advance_call(const Reply& reply, std::string& out) {
  const std::string_view arguments = reply.calls[calls_ - 1].arguments;
  if (!is_blank(arguments)) grow(arguments.substr(block_->text.size()), out);
  const bool waited_for =
      calls_ < reply.calls.size() || text_.seen < reply.content.size() || reasoning_.seen < reply.reasoning.size();
  if (!waited_for || checked_bytes_ == arguments.size()) return false;
  if (json::is_escaped_object(arguments)) return true;
  checked_bytes_ = arguments.size();
  return false;
}

void BlockWriter::grow(std::string_view more, std::string& out) {
  if (more.empty()) return;
  block_->text += more;
  grew(*block_, more, out);
}

}  // namespace warmline::translation
