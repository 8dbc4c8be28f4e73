#pragma once
#include <cstdlib>
#define TUNE(name, usual) ([] { static const double v = std::getenv("T_" #name) ? std::atof(std::getenv("T_" #name)) : (usual); return v; }())
