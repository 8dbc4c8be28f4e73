#include "config/remote.hpp"
#include "router/store/codec.hpp"
#include "tests/fuzz/targets.hpp"
#include "workers/remote/entry.hpp"
#include "workers/remote/names.hpp"
#include "workers/remote/s3_answers.hpp"

namespace warmline::fuzz {

// An answer of S3's, an object, its name, what an entry holds under its seals, or the address of a remote tier.
void remote_bytes(std::string_view input) {
  using namespace workers::remote;
  for (const Object& object : read_listing(input).value_or(Page()).objects)
    promise(!object.name.empty() && object.name.size() < input.size(), "a listed object has a name");
  promise(error_code_in(input).find_first_of("\n<") == std::string::npos, "an error's code is fit for the log");
  promise(!Names::is_entry(input) || input.starts_with(Names::space_of(input)), "an entry lies in its space");

  static const Sealer sealer("secret");
  promise(!Entry::open(sealer, "name", input), "nothing opens that was not sealed");
  std::string summary;
  sealer.seal("name", input.substr(0, input.size() / 2), summary);
  const std::string start = router::Encoder()(summary).take();
  std::string sealed = start;
  sealer.seal(start, input.substr(input.size() / 2), sealed);
  if (const std::optional<Entry> entry = Entry::open(sealer, "name", sealed)) {
    for (const Entry::Spot spot : entry->spots) promise(spot.pack < entry->summary.packs.size(), "a spot has a pack");
  }

  try {
    const config::RemotePlace place = config::parse_remote(input);
    promise(place.bucket.empty() || (place.bucket + place.path).find_first_of("?#%@: ") == std::string::npos,
            "a bucket and a prefix go into a URL as they are");
  } catch (const config::ConfigError&) {
    return;
  }
}

}  // namespace warmline::fuzz
