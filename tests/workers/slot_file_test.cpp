#include "workers/snapshots/slot_file.hpp"

#include <random>
#include <set>

#include <gtest/gtest.h>

#include "tests/workers/made_up_slot_file.hpp"
#include "tests/workers/scratch.hpp"
#include "workers/snapshots/blocks.hpp"
#include "workers/snapshots/files.hpp"
#include "workers/snapshots/fingerprint.hpp"

namespace warmline::workers {
namespace {

SlotFile read_from(const std::string& bytes) {
  return read_slot_file(bytes.size(), [&](std::uint64_t at, std::span<char> to) {
    ASSERT_EQ(bytes.copy(to.data(), to.size(), at), to.size());
  });
}

// It also checks that they make the file again.
std::vector<std::string> blocks_of(const std::string& bytes) {
  const Scratch scratch;
  scratch.write("in", bytes);
  const Layout layout = read_from(bytes).layout;
  EXPECT_TRUE(layout.is_sound());
  std::vector<std::string> blocks;
  read_blocks(open_plain(scratch / "in", O_RDONLY), layout, {},
              [&](std::size_t, std::string_view block) { blocks.emplace_back(block); });
  const Descriptor out = open_plain(scratch / "out", O_WRONLY | O_CREAT);
  for (const std::vector<bool>& share : shares_of(layout, {}, layout.bytes / 3))
    write_blocks(out, layout, share, [&](std::size_t i, std::span<char> to) { blocks[i].copy(to.data(), to.size()); });
  EXPECT_TRUE(scratch.read("out") == bytes);
  return blocks;
}

std::size_t new_bytes(const MadeUpSlotFile& before, const MadeUpSlotFile& after) {
  const std::vector<std::string> old_blocks = blocks_of(before.bytes());
  std::set<std::string> known(old_blocks.begin(), old_blocks.end());
  std::size_t bytes = 0;
  for (const std::string& block : blocks_of(after.bytes())) bytes += known.insert(block).second ? block.size() : 0;
  return bytes;
}

TEST(SlotFile, AConversationsNextFileAddsLittleMoreThanItsNewTokens) {
  constexpr std::size_t cache_token_bytes = std::size_t{4} * 2 * 256;
  for (const MadeUpSlotFile& kind : {MadeUpSlotFile{},
                                     {.is_transposed = true},
                                     {.is_current = false},
                                     {.has_values = false},
                                     {.window = 200, .checkpoint = 500},
                                     {.recurrent_elements = 20'000, .checkpoint = 500}}) {
    MadeUpSlotFile before = kind;
    before.tokens = 603;
    MadeUpSlotFile after = kind;
    after.tokens = 703;
    after.slot = 1;
    const std::size_t caches = kind.window > 0 ? 2 : 1;
    const std::size_t lists = std::size_t{20} * after.tokens;
    EXPECT_LT(new_bytes(before, after),
              (caches * 125 * cache_token_bytes) + lists + (std::size_t{4} * kind.recurrent_elements));
    EXPECT_EQ(read_from(after.bytes()).format, read_from(before.bytes()).format);
    EXPECT_EQ(read_from(after.bytes()).has_every_token, kind.checkpoint == 0);
  }
}

TEST(SlotFile, ItsFormatTellsCachesApart) {
  std::set<std::string> formats;
  for (MadeUpSlotFile kind :
       {MadeUpSlotFile{}, {.is_transposed = true}, {.row_elements = 32}, {.layers = 3}, {.window = 9}}) {
    kind.tokens = 1;
    EXPECT_TRUE(formats.insert(read_from(kind.bytes()).format).second);
  }
}

TEST(SlotFile, AnyBytesAreCutSoThatTheyComeBackWhole) {
  std::mt19937 random(1);
  const std::string whole = MadeUpSlotFile{.tokens = 40, .row_elements = 2, .window = 20, .checkpoint = 30}.bytes();
  for (int trial = 0; trial < 400; ++trial) {
    std::string bytes = whole.substr(0, trial % 4 == 0 ? 1 + (random() % whole.size()) : whole.size());
    for (unsigned changes = random() % 20; changes > 0; --changes)
      bytes[random() % bytes.size()] = static_cast<char>(random() % 3 == 0 ? random() : random() % 3);
    blocks_of(bytes);
  }
  EXPECT_EQ(blocks_of(std::string(5'000'000, 'x')).size(), 5);
}

TEST(Manifest, IsRefusedUnlessItsBlocksCoverTheFileOnce) {
  Manifest manifest{read_from(MadeUpSlotFile{.tokens = 40}.bytes()).layout};
  manifest.chunks.resize(manifest.layout.blocks().size());
  EXPECT_EQ(Manifest::decode(manifest.encode()).value().encode(), manifest.encode());
  const std::vector<std::function<void(Manifest&)>> harms{
      [](Manifest& m) { ++m.layout.bytes; }, [](Manifest& m) { m.chunks.pop_back(); },
      [](Manifest& m) { --m.layout.tables[0].columns[0].offset; },
      [](Manifest& m) { m.layout.tables[0].columns[0].width = 0; },
      [](Manifest& m) { m.layout.tables[0].blocks[0] = UINT32_MAX; }};
  for (const auto& harm : harms) {
    Manifest harmed = manifest;
    harm(harmed);
    EXPECT_FALSE(Manifest::decode(harmed.encode()));
  }
}

TEST(Fingerprint, AllowsForRoundingAndForAnotherLastToken) {
  const std::string_view first = "5:-0.50000 9:-1.50000 7:-3.00000 ";
  EXPECT_TRUE(are_alike(first, "5:-0.52000 9:-1.47000 8:-3.01000 ", 0.05));
  EXPECT_FALSE(are_alike(first, "5:-0.52000 9:-1.47000 8:-3.01000 ", 0.001));
  EXPECT_FALSE(are_alike(first, "5:-0.50000 1:-1.50000 2:-3.00000 ", 0.05));
  EXPECT_FALSE(are_alike(first, "", 0.05));
}

}  // namespace
}  // namespace warmline::workers
