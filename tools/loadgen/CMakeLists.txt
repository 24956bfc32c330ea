# The parts that the unit tests and the simulator also use. server_side/ has the server's end of
# the protocols that the library speaks as a client.
file(GLOB core_sources CONFIGURE_DEPENDS broker/*.c load/*.c server_side/*.c)
add_library(loadgen_core STATIC ${core_sources})
target_include_directories(loadgen_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(loadgen_core PUBLIC tripgate tripgate_internals)

file(GLOB program_sources CONFIGURE_DEPENDS *.c)
tripgate_program(tripgate-loadgen ${program_sources})
target_link_libraries(tripgate-loadgen PRIVATE loadgen_core)
