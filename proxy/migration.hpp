// Turns a store of format 1 into one of format 2. Both steps block, and go on where a crash has stopped them.
#pragma once

#include "config/config.hpp"
#include "router/store/database.hpp"
#include "workers/snapshots/store.hpp"

namespace warmline::proxy {

// Before an Index is opened. Throws std::runtime_error if the store cannot be written; nothing is lost then.
void migrate_index(router::Database& database, const config::Config& config);

// Snapshots whose files are missing wait for a later start.
void migrate_snapshots(workers::SnapshotStore& store, router::Database& database, const Hasher& hasher);

}  // namespace warmline::proxy
