#include "proxy/fleet/fleet.hpp"

#include <gtest/gtest.h>

#include "config/load.hpp"
#include "tests/workers/scratch.hpp"

namespace warmline::proxy {
namespace {

config::Model model_at(const char* name, const char* url) {
  return {.name = name, .workers = {{.url = config::parse_url(url)}}};
}

// No engine is asked: a worker is started by hand.
class Models : public testing::Test {
 protected:
  router::Scheduler::Admission ask(const Model& model, router::Scheduler::Callback granted = nullptr) {
    const router::Prompt prompt{std::make_shared<const Tokens>(10, 9)};
    return scheduler.admit({.model = model.index, .scope = {1, 1}, .prompt = prompt}, {1}, std::move(granted));
  }

  workers::Scratch scratch;
  const Hasher hasher{"secret"};
  router::Database database{scratch / "index"};
  router::FleetStore store{database, hasher};
  router::Scheduler scheduler{{}, router::Catalog(1000, std::chrono::hours(1)), store};
  const config::Config config{.models = {model_at("first", "a:1")}};
  Fleet fleet{config, hasher, scheduler};
};

TEST_F(Models, OneIsMadeAndDroppedWhileAnotherServes) {
  const SharedModel later = fleet.add_model(model_at("later", "b:1"));
  for (const SharedWorker& worker : fleet.workers()) worker->endpoint->start({.slots = 1});
  ASSERT_EQ(fleet.find_model("later"), later);
  const router::SharedLease under_way = ask(*later).lease;
  std::optional<router::SharedLease> answer;
  ASSERT_NE(ask(*later, [&](router::SharedLease lease) { answer = std::move(lease); }).ticket, 0U);

  fleet.drop_model(*later);
  EXPECT_EQ(answer, std::optional(router::SharedLease())) << "a queued request fails at once";
  EXPECT_EQ(fleet.workers().size(), 1U);
  EXPECT_TRUE(ask(*fleet.find_model("first")).lease);
  EXPECT_EQ(later.use_count(), 1) << "the fleet has let go of it";
  EXPECT_TRUE(fleet.add_model(model_at("later", "b:1")));
}

TEST_F(Models, OneThatCannotBeMadeLeavesNothing) {
  config::Model clashing = model_at("clashing", "b:1");
  clashing.workers.push_back({.url = config::parse_url("a:1")});
  EXPECT_THROW(fleet.add_model(clashing), Error);
  EXPECT_EQ(fleet.models().size(), 1U);
  EXPECT_EQ(fleet.workers().size(), 1U);
}

}  // namespace
}  // namespace warmline::proxy
