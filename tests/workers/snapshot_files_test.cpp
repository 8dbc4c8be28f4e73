#include <gtest/gtest.h>

#include "tests/workers/scratch.hpp"
#include "workers/snapshots/files.hpp"

namespace warmline::workers {
namespace {

namespace fs = std::filesystem;
using State = SnapshotFiles::State;
using namespace std::chrono_literals;

struct SnapshotFolder : testing::Test {
  Scratch scratch;
  SnapshotFiles files{scratch / "kv", "0123abcd"};
  std::string key = std::string(32, 'a');

  std::string put(const std::string& name, const std::string& text = "state", std::chrono::hours age = 0h) const {
    scratch.write("kv/" + name, text);
    fs::last_write_time(scratch / "kv" / name, fs::file_time_type::clock::now() - age);
    return name;
  }
};

TEST_F(SnapshotFolder, PublishesAWholeFileUnderItsKeyAndInPrivate) {
  const auto staging = put(files.staging_name());
  EXPECT_NE(staging, files.staging_name());
  EXPECT_EQ(files.verify(key, files.publish(staging, key, 5)), State::good);
  EXPECT_FALSE(files.exists(staging));
  EXPECT_EQ(files.size_of(key), 5U);
  EXPECT_EQ(fs::status(scratch / "kv").permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(scratch / ("kv/warmline-0123abcd-" + key + ".kv")).permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_GT(files.free_bytes(), 0U);
}

TEST_F(SnapshotFolder, AShortFileIsRemovedAndLeavesTheEarlierSnapshot) {
  const auto earlier = files.publish(put(files.staging_name()), key, 5);
  const auto staging = put(files.staging_name(), "sta");
  EXPECT_THROW(files.publish(staging, key, 5), std::runtime_error);
  EXPECT_FALSE(files.exists(staging));
  EXPECT_EQ(files.verify(key, earlier), State::good);
}

TEST_F(SnapshotFolder, VerifyNoticesAChangedTruncatedOrMissingFile) {
  std::string state(1'000'000, 's');
  const auto published = files.publish(put(files.staging_name(), state), key, state.size());
  state.back() = 'x';
  put(files.file_name(key), state);
  EXPECT_EQ(files.verify(key, published), State::damaged);
  put(files.file_name(key), "s");
  EXPECT_EQ(files.verify(key, published), State::damaged);
  files.remove(files.file_name(key));
  EXPECT_EQ(files.verify(key, published), State::missing);
  EXPECT_EQ(files.size_of(key), std::nullopt);
}

TEST_F(SnapshotFolder, AVerifiedFileIsSparedByOtherDeployments) {
  const auto published = files.publish(put(files.staging_name()), key, 5);
  put(files.file_name(key), "state", 9h);
  ASSERT_EQ(files.verify(key, published), State::good);
  EXPECT_EQ(SnapshotFiles(scratch / "kv", "ffffffff").sweep([](std::string_view) { return false; }, 1h), 0U);
}

TEST_F(SnapshotFolder, SweepRemovesStraysAndNothingThatWarmlineDidNotWrite) {
  const SnapshotFiles other(scratch / "kv", "ffffffff");
  const auto strays = {put(files.staging_name()), put(files.file_name(std::string(32, 'b'))),
                       put(other.file_name(key), "old", 9h)};
  const auto kept = {put(files.file_name(key), "indexed", 9h), put(other.staging_name()), put("notes.kv", "x", 9h),
                     put(files.file_name(key) + ".bak", "x", 9h), put("warmline-0123abcd", "x", 9h)};
  const auto link = scratch / "kv" / files.staging_name();
  const auto folder = scratch / "kv" / files.staging_name();
  fs::create_symlink("notes.kv", link);
  fs::create_directory(folder);

  EXPECT_EQ(files.sweep([&](std::string_view hex) { return hex == key; }, 1h), strays.size());
  files.remove("notes.kv");
  for (const auto& name : strays) EXPECT_FALSE(files.exists(name)) << name;
  for (const auto& name : kept) EXPECT_TRUE(files.exists(name)) << name;
  EXPECT_TRUE(fs::is_symlink(link));
  EXPECT_TRUE(fs::is_directory(folder));
}

}  // namespace
}  // namespace warmline::workers
