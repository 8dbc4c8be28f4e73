#pragma once
#include <cstdlib>
#define T(name, usual) ([] { static const double v = std::getenv("T_" #name) ? std::atof(std::getenv("T_" #name)) : (usual); return v; }())
