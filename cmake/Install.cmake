# What `cmake --install` installs. Every file finds the others by a relative path, so the tree can
# be moved. Both libraries are linked from the objects of `tripgate`: nothing is compiled twice.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(here ${CMAKE_CURRENT_LIST_DIR})
set(objects $<TARGET_OBJECTS:tripgate>)

# The soname names the last release that broke compiled programs. A release that only adds functions,
# fields or enum values, as include/tripgate/types.h describes, keeps it.
add_library(tripgate_shared SHARED ${objects})
set_target_properties(tripgate_shared PROPERTIES
                      OUTPUT_NAME tripgate EXPORT_NAME tripgate VERSION ${PROJECT_VERSION}
                      SOVERSION 0.2 LINK_DEPENDS ${here}/exports.map)
target_link_libraries(tripgate_shared PRIVATE tripgate_internals)
target_link_options(tripgate_shared PRIVATE LINKER:-z,defs,--version-script=${here}/exports.map)

# The archive has one member, linked beforehand. So it is machine code that any compiler can use,
# still optimised across files, and its internal names cannot clash with a program's.
set(prelinked ${PROJECT_BINARY_DIR}/prelinked.o)
set(merged ${PROJECT_BINARY_DIR}/tripgate.o)
if(CMAKE_INTERPROCEDURAL_OPTIMIZATION)
  set(merge_options ${CMAKE_C_COMPILE_OPTIONS_IPO})
  if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
    list(APPEND merge_options -flinker-output=nolto-rel)
  endif()
endif()
add_custom_command(
  OUTPUT ${prelinked} ${merged} DEPENDS tripgate ${objects} COMMAND_EXPAND_LISTS VERBATIM
  COMMAND ${CMAKE_C_COMPILER} -r -nostdlib -fPIC ${merge_options} ${objects} -o ${prelinked}
  # gcc gives these names to static functions, and gives them again in the next link.
  COMMAND ${CMAKE_OBJCOPY} --wildcard --localize-symbol=*.lto_priv.* ${prelinked}
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${prelinked} ${merged})
add_library(tripgate_static STATIC ${merged})
set_target_properties(tripgate_static PROPERTIES
                      OUTPUT_NAME tripgate EXPORT_NAME static LINKER_LANGUAGE C)

# The same machine code with its internal names, for programs that are not shipped. Linked ahead of
# `tripgate`, it saves each of them some 20 seconds of link-time optimisation.
add_library(tripgate_prelinked STATIC EXCLUDE_FROM_ALL ${prelinked})
set_target_properties(tripgate_prelinked PROPERTIES LINKER_LANGUAGE C)
target_link_libraries(tripgate_prelinked INTERFACE tripgate)
add_dependencies(tripgate_prelinked tripgate_static)

foreach(kind IN ITEMS shared static)
  add_dependencies(tripgate_${kind} tripgate)
  install(TARGETS tripgate_${kind} EXPORT tripgate-${kind}
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT tripgate-${kind} NAMESPACE tripgate::
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tripgate)
endforeach()
install(DIRECTORY include/tripgate TYPE INCLUDE)

configure_file(${here}/tripgate-config.cmake.in tripgate-config.cmake @ONLY)
write_basic_package_version_file(tripgate-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tripgate-config.cmake
              ${PROJECT_BINARY_DIR}/tripgate-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tripgate)

file(RELATIVE_PATH pc_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN tripgate_modules ", " pc_modules)
string(REPLACE ">=" " >= " pc_modules "${pc_modules}")
string(JOIN " -l" pc_private ${tripgate_libraries_LIBRARIES} ${llhttp_LIBRARIES})
foreach(name IN ITEMS tripgate tripgate-static)
  configure_file(${here}/${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()

# install_help(TOPIC FILE FOLDER): what `tripgate help TOPIC` prints.
function(install_help topic file folder)
  set(output ${PROJECT_BINARY_DIR}/help/${file})
  add_custom_command(OUTPUT ${output} DEPENDS tripgate_cli
                     COMMAND tripgate_cli help ${topic} > ${output})
  add_custom_target(tripgate_help_${topic} ALL DEPENDS ${output})
  install(FILES ${output} DESTINATION ${folder})
endfunction()

if(TRIPGATE_PROGRAMS)
  set_target_properties(receive PROPERTIES LINK_LIBRARIES tripgate_prelinked) # the example
  install(TARGETS tripgate_cli tripgate-loadgen)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/help)
  install_help(man tripgate.1 ${CMAKE_INSTALL_MANDIR}/man1)
  install_help(bash tripgate ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  install_help(zsh _tripgate ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
  install_help(fish tripgate.fish ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
  install(FILES tools/deploy/tripgate@.service DESTINATION lib/systemd/system)
  # The manual and what it links to, laid out as in the source tree so that its links resolve.
  install(FILES README.md CHANGELOG.md TYPE DOC)
  install(DIRECTORY docs include TYPE DOC)
  install(DIRECTORY tools/deploy tools/examples DESTINATION ${CMAKE_INSTALL_DOCDIR}/tools
          REGEX "__pycache__|_test.yml$" EXCLUDE)
  include(${here}/Package.cmake)
endif()
