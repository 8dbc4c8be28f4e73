cmake_minimum_required(VERSION 3.25)
project(warmline VERSION 0.2.0 LANGUAGES C CXX
  DESCRIPTION "Cache-aware reverse proxy and prompt router for LLM inference workers")

option(WARMLINE_TESTS "Build the tests and benchmarks" OFF)
option(WARMLINE_FUZZ "Link the fuzz targets with libFuzzer, as scripts/fuzz.sh does" OFF)
option(WARMLINE_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# A small request runs through much code once, and takes about 6% less time when that is optimized as a whole.
if(CMAKE_BUILD_TYPE STREQUAL Release AND NOT DEFINED CMAKE_INTERPROCEDURAL_OPTIMIZATION)
  include(CheckIPOSupported)
  check_ipo_supported(RESULT CMAKE_INTERPROCEDURAL_OPTIMIZATION)
endif()

# Most of a source file's compile time goes to the headers of libraries, so sources are compiled in batches.
if(CMAKE_BUILD_TYPE STREQUAL Release AND NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 16)
endif()
if(CMAKE_UNITY_BUILD AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_compile_options(-Wno-subobject-linkage) # it takes each source of a batch for a header
endif()

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Without these settings, it caches nothing that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
  add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>"
    "$<$<CXX_COMPILER_ID:Clang,AppleClang>:SHELL:-Xclang -fno-pch-timestamp>")
endif()

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(WARMLINE_WERROR)
  add_compile_options(-Werror)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  add_compile_options(-Wno-restrict) # GCC 12 reports it falsely inside std::string (bug 105329)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(Boost 1.81 CONFIG REQUIRED COMPONENTS context url)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(OpenSSL 3 REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)
pkg_check_modules(re2 REQUIRED IMPORTED_TARGET re2)

# Each source folder is one library, made of every .cpp file in it but main.cpp.
function(warmline_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(warmline_${name} STATIC ${sources})
  target_include_directories(warmline_${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(warmline_${name} PUBLIC fmt::fmt Threads::Threads ${ARGN})
  if(NOT CMAKE_UNITY_BUILD)
    target_precompile_headers(warmline_${name} PRIVATE <algorithm> <chrono> <filesystem> <functional> <map> <memory>
      <mutex> <thread> <unordered_map> <fmt/format.h>)
  endif()
endfunction()

foreach(folder IN ITEMS base transcript config telemetry router workers proxy tools deploy)
  add_subdirectory(${folder})
endforeach()

if(WARMLINE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
