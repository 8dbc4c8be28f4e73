find_package(CURL 7.87 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)
pkg_check_modules(zmq REQUIRED IMPORTED_TARGET libzmq)
find_path(CPPZMQ_INCLUDE_DIR zmq_addon.hpp REQUIRED)
warmline_library(workers warmline_config warmline_router warmline_telemetry CURL::libcurl OpenSSL::Crypto
  PkgConfig::xxhash PkgConfig::re2 PkgConfig::zmq nlohmann_json::nlohmann_json)
target_include_directories(warmline_workers SYSTEM PRIVATE ${CPPZMQ_INCLUDE_DIR})
