# CPack runs this on the staged files. Debian compresses manual pages, and its zsh looks elsewhere.
set(share ${CPACK_TEMPORARY_DIRECTORY}/usr/share)
execute_process(COMMAND gzip -9n ${share}/man/man1/tripgate.1 COMMAND_ERROR_IS_FATAL ANY)
file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)

# Slim images drop everything in /usr/share/doc but the files named copyright.
foreach(path IN LISTS CPACK_TRIPGATE_COMPILED_IN)
  execute_process(COMMAND dpkg-query --search ${path}
                  OUTPUT_VARIABLE owner COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCH "^[^:]+" package "${owner}")
  file(COPY /usr/share/doc/${package}/copyright
       DESTINATION ${share}/doc/tripgate/third-party/${package})
endforeach()
