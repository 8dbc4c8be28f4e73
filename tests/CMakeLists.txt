find_package(GTest REQUIRED)
find_package(benchmark REQUIRED)
include(GoogleTest)

# One test program per library, from the folder that mirrors it.
foreach(library IN ITEMS base transcript config router workers proxy tools)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${library}/*.cpp)
  if(sources AND TARGET warmline_${library})
    add_executable(${library}_test ${sources})
    target_link_libraries(${library}_test PRIVATE warmline_${library} GTest::gmock GTest::gtest_main)
    target_compile_definitions(${library}_test PRIVATE WARMLINE_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
    target_compile_options(${library}_test PRIVATE -O0) # halves their build time
    set_target_properties(${library}_test PROPERTIES UNITY_BUILD OFF) # test files name their helpers freely
    target_precompile_headers(${library}_test PRIVATE <gmock/gmock.h> <fmt/format.h> <filesystem> <thread>)
    gtest_discover_tests(${library}_test DISCOVERY_MODE PRE_TEST)
  endif()
endforeach()
target_include_directories(workers_test SYSTEM PRIVATE ${MSGPACK_INCLUDE_DIR})
target_compile_definitions(workers_test PRIVATE MSGPACK_NO_BOOST)

file(GLOB benchmarks CONFIGURE_DEPENDS bench/*.cpp)
if(benchmarks)
  add_executable(warmline_bench ${benchmarks})
  target_link_libraries(warmline_bench PRIVATE warmline_router benchmark::benchmark_main)
endif()

if(LINUX)
  add_library(disk_faults MODULE helpers/disk_faults.cpp)
  target_link_libraries(disk_faults PRIVATE ${CMAKE_DL_LIBS})
endif()

add_executable(paging_eval eval/paging_eval.cpp)
target_link_libraries(paging_eval PRIVATE warmline_proxy)

file(GLOB fuzz_sources CONFIGURE_DEPENDS fuzz/*.cpp)
add_library(fuzz_targets OBJECT EXCLUDE_FROM_ALL ${fuzz_sources})
target_link_libraries(fuzz_targets PUBLIC warmline_tools)
if(WARMLINE_FUZZ)
  add_executable(warmline_fuzz)
  target_link_libraries(warmline_fuzz PRIVATE fuzz_targets -fsanitize=fuzzer)
endif()
