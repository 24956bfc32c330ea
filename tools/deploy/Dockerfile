# tripgate's Debian package on Debian 12. From the top of the tree, with docker or podman:
#
#   docker build -f tools/deploy/Dockerfile -t tripgate .
ARG BASE=debian:12-slim

FROM $BASE AS build
WORKDIR /tripgate
# The tools come first, so that a change to the sources does not install them again.
COPY tools/lib.sh tools/
RUN bash -c 'source tools/lib.sh && install_build_packages dpkg-dev file ccache'
COPY . .
RUN --mount=type=cache,id=tripgate,target=/root/.cache/ccache bash -c 'source tools/lib.sh && \
    configure /build -DCMAKE_C_COMPILER_LAUNCHER=ccache && build /build deb'

FROM $BASE
RUN --mount=type=bind,from=build,source=/build,target=/build \
    apt-get -qq update && \
    DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends /build/*.deb && \
    rm -rf /var/lib/apt/lists/*
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENTRYPOINT ["tripgate"]
CMD ["run"]
