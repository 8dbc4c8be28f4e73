#include "proxy/models/fleet.hpp"

#include <gtest/gtest.h>

#include "config/load.hpp"
#include "proxy/cluster/fronts.hpp"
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
  const Settings settings{config::Config{.models = {model_at("first", "a:1"), model_at("second", "a:1")}}};
  Fleet fleet{settings, hasher, scheduler};
};

TEST_F(Models, ARetiredOneIsNotFoundButKeepsItsAddressUntilItHasLeft) {
  const SharedModel old = fleet.model_named("first");
  const config::Worker worker = old->config().workers.at(0);
  fleet.retire_model(*old);
  EXPECT_EQ(fleet.model_named("first"), nullptr);
  const SharedModel namesake = fleet.add_model(old->config());
  EXPECT_THROW(fleet.attach(*namesake, worker), Error);

  const SharedWorker leaving = old->workers()->at(0);
  fleet.remove(*leaving);
  ASSERT_TRUE(fleet.finish_removal(*old, *leaving));
  fleet.drop_model(*old);
  EXPECT_EQ(old.use_count(), 1) << "the fleet has let go of it";
  EXPECT_TRUE(fleet.attach(*namesake, worker));
}

TEST(Hosts, OneWithoutKeysLetsConversationsMoveOnlyOnLoopback) {
  config::Config host;
  EXPECT_TRUE(may_move_conversations(host, "", {}));
  host.listen.host = "0.0.0.0";
  EXPECT_FALSE(may_move_conversations(host, "", {}));
  host.tenants = {{.name = "front", .front = true}, {.name = "other"}};
  EXPECT_TRUE(may_move_conversations(host, "front", {}));
  EXPECT_FALSE(may_move_conversations(host, "other", {}));
}

TEST_F(Models, ThoseOnOneServerShareItsLoad) {
  for (const SharedWorker& worker : fleet.workers()) worker->endpoint->start({});
  const SharedModel second = fleet.model_named("second");
  {
    const router::SharedLease under_way = ask(*fleet.model_named("first")).lease;
    EXPECT_EQ(scheduler.loads(second->index).at(0).foreign, 1U);
  }
  EXPECT_EQ(scheduler.loads(second->index).at(0).foreign, 0U);
}

}  // namespace
}  // namespace warmline::proxy
