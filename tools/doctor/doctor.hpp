#pragma once

#include "tools/admin_client.hpp"

namespace warmline::cli {

// Prints the causes of a running warmline's recent misses, each with its cure. Throws as AdminClient does.
void run_doctor(const AdminOptions& options);

}  // namespace warmline::cli
