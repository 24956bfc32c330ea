cmake_minimum_required(VERSION 3.20)

# The version is set in include/tripgate/version.h.
file(STRINGS include/tripgate/version.h version REGEX "^#define TG_VERSION_[A-Z]+ [0-9]+$")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version . version)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS include/tripgate/version.h)
project(tripgate VERSION ${version} LANGUAGES C
        DESCRIPTION "AMQP 1.0 receiver with a circuit breaker")

string(COMPARE EQUAL "${CMAKE_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}" top_level)
option(TRIPGATE_PROGRAMS "Build tripgate, tripgate-loadgen and breaker-scenarios" ${top_level})
option(TRIPGATE_INSTALL "Build and install the shared and the static library" ${top_level})
option(TRIPGATE_TESTS "Build the tests (needs Criterion)" OFF)
option(TRIPGATE_FUZZ "Build the fuzz targets, as tests/fuzz/run does" OFF)
option(TRIPGATE_BENCH "Build the benchmarks" OFF)
option(TRIPGATE_WERROR "Treat warnings as errors" OFF)
set(TRIPGATE_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined or thread")

include(cmake/Flags.cmake)
include(cmake/Dependencies.cmake)

# Every layer but the command line. Programs in this tree that need the inside link this.
file(GLOB library_sources CONFIGURE_DEPENDS src/*/*.c)
list(FILTER library_sources EXCLUDE REGEX "/src/cli/[^/]*$")
add_library(tripgate STATIC ${library_sources} ${llhttp_sources})
add_library(tripgate::tripgate ALIAS tripgate)
set_target_properties(tripgate PROPERTIES OUTPUT_NAME tripgate_core)
target_include_directories(tripgate PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(tripgate PRIVATE tripgate_internals)

# A program of ours: the library, its internal headers, and jemalloc.
function(tripgate_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE tripgate tripgate_internals ${allocator})
endfunction()

if(TRIPGATE_PROGRAMS)
  foreach(part IN ITEMS src/cli tools/loadgen tools/breaker-scenarios tools/examples)
    add_subdirectory(${part})
  endforeach()
endif()
if(TRIPGATE_INSTALL AND NOT TRIPGATE_SANITIZE)
  include(cmake/Install.cmake)
endif()
if(TRIPGATE_TESTS)
  add_subdirectory(tests)
endif()
if(TRIPGATE_FUZZ OR (TRIPGATE_TESTS AND TRIPGATE_PROGRAMS))
  add_subdirectory(tests/fuzz)
endif()
if(TRIPGATE_BENCH)
  add_subdirectory(bench)
endif()
