#pragma once

#include <string_view>

// What a front and a host tell each other. The front translates a request to a chat completion and changes nothing in
// its transcript, so that the host alone continues and pages it.
namespace warmline::workers::host {

// Where a host describes itself.
inline constexpr std::string_view status_route = "/v1/warmline/host";

// Where a front takes conversations from a host, and gives them to one. A verb follows; see proxy/handover/host_routes.
inline constexpr std::string_view handover_route = "/v1/warmline/handover/";

// Request headers, in lower case.
inline constexpr std::string_view front_header = "x-warmline-front";  // the front's id for the request
inline constexpr std::string_view tenant_header = "x-warmline-tenant";
inline constexpr std::string_view cache_group_header = "x-warmline-cache-group";
inline constexpr std::string_view paging_header = "x-warmline-paging";
inline constexpr std::string_view continue_header = "x-warmline-continue";  // with any value: Caller::continues_reply
inline constexpr std::string_view priority_header = "x-warmline-priority";  // "low" or "high"
inline constexpr std::string_view keys_header = "x-warmline-keys";          // FrontKeys

}  // namespace warmline::workers::host
