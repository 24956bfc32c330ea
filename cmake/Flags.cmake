# How everything in this tree is compiled.
if(top_level AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(
  -Wall -Wextra -Wshadow -Wconversion -Wformat=2 -Wcast-qual -Wwrite-strings -Wundef -Wvla
  -Wstrict-prototypes -Wmissing-prototypes $<$<C_COMPILER_ID:GNU>:-Wno-format-truncation>
  -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
if(TRIPGATE_WERROR)
  add_compile_options(-Werror)
endif()

# Hardening, which .ci/check-hardening looks for.
include(CheckCCompilerFlag)
include(CheckPIESupported)
check_pie_supported()
add_compile_options(-fstack-protector-strong -fstack-clash-protection)
add_link_options(LINKER:-z,relro,-z,now,-z,noexecstack)
check_c_compiler_flag(-fcf-protection=full has_x86_branch_marks)
check_c_compiler_flag(-mbranch-protection=standard has_arm_branch_marks)
if(has_x86_branch_marks)
  add_compile_options(-fcf-protection=full)
elseif(has_arm_branch_marks)
  add_compile_options(-mbranch-protection=standard)
endif()
if(NOT TRIPGATE_SANITIZE AND CMAKE_BUILD_TYPE MATCHES "Rel") # it needs the optimiser
  add_compile_options(-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2)
endif()

# Debian's gcc does this anyway. With clang, every unit test would load libcurl and libpq.
add_link_options(LINKER:--as-needed)

if(TRIPGATE_SANITIZE)
  add_compile_options(-fsanitize=${TRIPGATE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer $<$<CONFIG:Release>:-g>)
  add_link_options(-fsanitize=${TRIPGATE_SANITIZE})
elseif(CMAKE_BUILD_TYPE STREQUAL "Release" AND top_level)
  # The per-message path crosses four layers; inlining across them is worth the longer link.
  set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ON)
endif()
