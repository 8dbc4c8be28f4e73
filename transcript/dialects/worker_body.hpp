#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transcript/dialects/field.hpp"
#include "transcript/dialects/toolbox.hpp"
#include "transcript/json/writer.hpp"
#include "transcript/keys/option_rules.hpp"

namespace warmline::translation {

// The chat body that is made of a request in another dialect.
class WorkerBody {
 public:
  explicit WorkerBody(const Field& request) : WorkerBody(request, request["stream"].flag_or(false)) {}
  WorkerBody(const Field& request, bool streams);

  // `name` must outlive the body.
  void set(std::string_view name, std::string_view json);
  void limit(std::string_view name, const Field& count);
  // `choice` is in the chat form, or empty. `field` is where it came from.
  void tools(const Toolbox& toolbox, std::string_view choice, const Field& field, bool parallel);
  void schema(const Field& format);
  void effort(const Field& level, const OptionRules& rules);
  void thinking(bool enabled) { thinking_ = enabled; }

  // Adds the request's members that its vendor does not define, and the ones that chat completions share.
  std::string finish(std::string_view messages, std::initializer_list<std::string_view> vendor_fields);

 private:
  void set_template_options();

  Field request_;
  json::Object members_;
  std::vector<std::string_view> names_;
  std::optional<bool> thinking_;
};

}  // namespace warmline::translation
