# What `cmake --install` installs, and the Debian package that `cpack` makes of it.
include(GNUInstallDirs)
set(data ${CMAKE_INSTALL_DATADIR}/warmline)

install(TARGETS warmline)
install(FILES warmline.service DESTINATION lib/systemd/system)
install(FILES warmline-user.service DESTINATION ${CMAKE_INSTALL_DATADIR}/systemd/user RENAME warmline.service)
install(DIRECTORY ../config/examples ../dashboards/grafana ../dashboards/prometheus DESTINATION ${data})
install(FILES warmline.yaml DESTINATION ${data}/examples RENAME service.yaml)
install(DIRECTORY ../docs/ TYPE DOC)
install(FILES ../LICENSE TYPE DOC RENAME copyright)

# Only the package writes outside the prefix, since dpkg keeps a config that was edited.
install(FILES warmline.yaml DESTINATION /etc/warmline COMPONENT etc EXCLUDE_FROM_ALL)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} warmline ALL / ${PROJECT_BINARY_DIR} warmline etc /)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_PACKAGE_CONTACT "The warmline project" CACHE STRING "The package's Maintainer field")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION "It sends each turn of a conversation to the worker or the snapshot that holds its
KV cache, so that only new tokens are prefilled.")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# The engine's download needs the certificates, the makers' build of it libgomp1, postinst passwd, and a reload procps.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, curl, libgomp1, passwd, procps")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
file(GLOB CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA debian/*)
include(CPack)
