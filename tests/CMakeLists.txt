# One Criterion program for each folder of unit/, named test-FOLDER. All may use support/.
# unit/FOLDER tests src/FOLDER, and unit/tools tests tools/.
pkg_check_modules(criterion REQUIRED IMPORTED_TARGET criterion)

# Link-time optimisation would compile the whole library again for each program here, and the
# tests' own code takes longer to optimise than to run.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)
link_libraries($<TARGET_NAME_IF_EXISTS:tripgate_prelinked>)
add_compile_options($<$<CONFIG:Release>:-O1>)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(test_support PUBLIC TG_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(test_support PUBLIC tripgate tripgate_internals PkgConfig::criterion
                                          $<TARGET_NAME_IF_EXISTS:loadgen_core>)
if(TRIPGATE_SANITIZE STREQUAL "thread")
  target_sources(test_support INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/criterion_tsan.c)
endif()

file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/[a-z]*)
foreach(suite IN LISTS suites)
  file(GLOB_RECURSE suite_sources CONFIGURE_DEPENDS unit/${suite}/*.c)
  add_executable(test-${suite} ${suite_sources})
  target_link_libraries(test-${suite} PRIVATE test_support)
endforeach()

file(GLOB sim_sources CONFIGURE_DEPENDS sim/*.c)
tripgate_program(tripgate-sim ${sim_sources})
target_link_libraries(tripgate-sim PRIVATE test_support m)

# Users of the public API that the end-to-end tests run, one for each file of programs/.
# The target e2e-programs builds those, and every other program that the end-to-end tests run.
add_custom_target(e2e-programs)
add_dependencies(e2e-programs tripgate_cli tripgate-loadgen breaker-scenarios receive)
file(GLOB programs CONFIGURE_DEPENDS programs/*.c)
foreach(source IN LISTS programs)
  cmake_path(GET source STEM program)
  add_executable(${program} ${source})
  target_link_libraries(${program} PRIVATE tripgate)
  add_dependencies(e2e-programs ${program})
endforeach()
pkg_check_modules(seccomp REQUIRED IMPORTED_TARGET libseccomp)
target_link_libraries(with-seccomp PRIVATE PkgConfig::seccomp)
