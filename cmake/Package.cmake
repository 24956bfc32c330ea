# The Debian package, which the target `deb` makes in the build folder. Installing it starts nothing.
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The tripgate maintainers" CACHE STRING "The package's Maintainer field")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
    "Takes messages from Azure Service Bus or any AMQP 1.0 broker, hands each to a
handler, and stops receiving while the handler's dependency is failing.
Has the daemon, its systemd unit, a load generator and the C library.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS ca-certificates)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/DebianLayout.cmake)

# One file of each library that has code in ours, as sources, macros or inline functions.
# DebianLayout.cmake ships the notices of the packages that own these files.
set(CPACK_TRIPGATE_COMPILED_IN ${llhttp_source_dir})
foreach(header IN ITEMS curl/curl.h jansson.h liburing.h openssl/safestack.h proton/object.h
                        systemd/sd-daemon.h uthash.h)
  find_file(path_of_${header} ${header} REQUIRED)
  list(APPEND CPACK_TRIPGATE_COMPILED_IN ${path_of_${header}})
endforeach()
include(CPack)

# Unlike CPack's own target, this builds only what is installed.
get_directory_property(installed_targets BUILDSYSTEM_TARGETS)
add_custom_target(deb COMMAND ${CMAKE_CPACK_COMMAND})
add_dependencies(deb ${installed_targets} tripgate_cli tripgate-loadgen)
