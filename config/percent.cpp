#include "config/percent.hpp"

#include <boost/url/encode.hpp>
#include <boost/url/parse_query.hpp>
#include <boost/url/pct_string_view.hpp>
#include <boost/url/rfc/unreserved_chars.hpp>

namespace warmline::config {

std::string percent_encoded(std::string_view text) {
  return boost::urls::encode(text, boost::urls::unreserved_chars + ':');
}

std::string percent_decoded(std::string_view text) {
  const auto escaped = boost::urls::make_pct_string_view(text);
  return escaped ? escaped->decode() : std::string(text);
}

std::vector<QueryParameter> query_of(std::string_view target) {
  const std::size_t mark = target.find('?');
  if (mark == std::string_view::npos) return {};
  const std::string query(target.substr(mark + 1));
  const auto parameters = boost::urls::parse_query(query);
  if (!parameters) return {{query, std::nullopt}};
  std::vector<QueryParameter> all;
  for (const auto parameter : *parameters) {
    boost::urls::encoding_opts form;
    form.space_as_plus = true;
    if (!parameter.key.empty() || parameter.has_value)
      all.push_back({parameter.key.decode(form),
                     parameter.has_value ? std::optional(parameter.value.decode(form)) : std::nullopt});
  }
  return all;
}

}  // namespace warmline::config
