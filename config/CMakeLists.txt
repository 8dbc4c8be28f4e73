pkg_check_modules(yaml_cpp REQUIRED IMPORTED_TARGET yaml-cpp) # its CMake target was renamed in 0.8
warmline_library(config warmline_transcript Boost::url PkgConfig::yaml_cpp PkgConfig::re2)
