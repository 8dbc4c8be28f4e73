#include "router/history/history.hpp"

// Names the way in which a request departs from the conversation that it belongs to.
namespace warmline::router {

std::optional<Miss> History::find_departure() {
  const std::optional<std::size_t> last = last_generated();
  if (last) held_tokens_ = links_[*last].record->tokens;
  const Record* parent = known_ == 0 ? nullptr : &*links_[known_ - 1].record;
  if (known_ == links_.size()) {
    if (!parent->cut && !parent->reply) return std::nullopt;
    held_tokens_ = 0;  // all of it was sent before
    return Miss{parent->cut ? Reason::reply_incomplete : Reason::regenerated, transcript_.messages().size()};
  }
  const ServedLink& first_new = links_[known_];
  const auto miss = [&](Reason reason) { return Miss{reason, first_new.first}; };
  if (first_new.role == Role::assistant && parent != nullptr && (parent->cut || parent->reply)) {
    departed_reply_ = parent->reply;
    cut_reply_end_ = parent->cut && !parent->generated ? parent->tokens : 0;
    held_tokens_ = parent->cut ? cut_reply_end_ : records_.find(parent->reply).value_or(Record{}).tokens;
    return miss(parent->cut ? Reason::reply_incomplete : Reason::reply_edited);
  }

  std::size_t last_reply = links_.size() - 1;
  while (last_reply > known_ && links_[last_reply].role != Role::assistant) --last_reply;
  const auto pointer =
      last_reply > known_ ? records_.find(twin_key(hasher_, scope_, links_[last_reply].digest)) : std::nullopt;
  if (const auto twin = pointer ? records_.find(pointer->alias) : std::nullopt) {
    departed_reply_ = pointer->alias;
    held_tokens_ = twin->tokens;
    if (twin->tools != tools_) return miss(Reason::tools_changed);
    if (first_new.role == Role::system) return miss(Reason::system_changed);
    const std::size_t head = head_size();
    if (known_ == head && head > 0 && pointer->kv && pointer->kv != links_[head - 1].key)
      return Miss{Reason::system_changed, 0};
    return miss(twin->depth > last_reply ? Reason::history_shortened : Reason::message_edited);
  }
  if (parent != nullptr && parent->cut && first_new.role != Role::assistant) return miss(Reason::reply_incomplete);
  if (parent != nullptr && parent->continued && last) return miss(Reason::message_edited);
  if (!last || links_[*last].record->options == options_) return std::nullopt;
  departed_reply_ = links_[*last].key;
  return Miss{Reason::options_changed, 0};
}

}  // namespace warmline::router
