find_package(simdjson REQUIRED)

warmline_library(transcript warmline_base PkgConfig::xxhash PkgConfig::re2 simdjson::simdjson)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|amd64")
  set_source_files_properties(keys/wide_hash.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
endif()
set_source_files_properties(keys/wide_hash.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON SKIP_UNITY_BUILD_INCLUSION ON)
