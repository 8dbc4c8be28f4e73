// Where each thing lies in the remote tier. Every part in capitals is a keyed hash, or random.
//
//   TENANT/MODEL/c/OPENING/REQUEST   a conversation's entry, as of that request
//   TENANT/MODEL/p/ID                a pack of chunks
//   f/OPENING/REQUEST                an alias: the name of an entry, under the keys of a front
//   swept                            when the latest sweep ended
#pragma once

#include <vector>

#include "workers/remote/sealer.hpp"

namespace warmline::workers::remote {

// A conversation, as any host of the cluster can tell it from a request.
struct Trail {
  std::string tenant;
  std::string model;
  std::vector<Key> requests;  // from the latest to the first; never empty
};

// A conversation, as a front knows it.
struct Alias {
  std::string model;
  Key owner;
  Key opening;
  Key request;
};

class Names {
 public:
  static constexpr const char* last_sweep = "swept";

  explicit Names(const Sealer& sealer) : sealer_(sealer) {}

  // Of all else, so that clusters with other secrets, and other formats, can share a place.
  [[nodiscard]] std::string root() const;
  [[nodiscard]] std::string tenant_folder(std::string_view tenant) const;
  [[nodiscard]] std::string model_folder(std::string_view model) const;  // within a tenant's
  // A *space* is the folder of a tenant and a model. Chunks are shared only within one.
  [[nodiscard]] std::string space(std::string_view tenant, std::string_view model) const;
  // One for each of the trail's requests.
  [[nodiscard]] std::vector<std::string> entries(const Trail& trail) const;
  [[nodiscard]] std::string alias(const Alias& alias) const;

  [[nodiscard]] static std::string pack(std::string_view space, Key id);
  // Empty for what is in no space.
  [[nodiscard]] static std::string space_of(std::string_view name);
  [[nodiscard]] static bool is_entry(std::string_view name);
  // The folder of the entries or aliases that have the same first request.
  [[nodiscard]] static std::string family_of(std::string_view name);

 private:
  const Sealer& sealer_;
};

}  // namespace warmline::workers::remote
