# Any image with Go 1.26.2 or later, a shell and Debian's CA bundle path will do.
ARG BUILDER=golang:1.26
# Go cross-compiles, so the builder runs natively. buildah 1.28 must be told which platform that is.
ARG BUILDER_PLATFORM=$BUILDPLATFORM

FROM --platform=${BUILDER_PLATFORM} ${BUILDER} AS build
ARG TARGETARCH
ARG VERSION
# 1 builds with the certified version of Go's FIPS 140-3 module.
ARG FIPS=0
WORKDIR /src
COPY . .
RUN GOOS=linux GOARCH=${TARGETARCH} sh cmd/kegress/build.sh -buildvcs=false -o /out/usr/bin/ \
 && GOOS=linux GOARCH=${TARGETARCH} sh release/notices.sh /out/licenses \
 && for name in control-plane-operator konnectivity-socks5-proxy konnectivity-https-proxy; do ln -s kegress /out/usr/bin/$name; done \
 && mkdir -p /out/etc/ssl/certs /out/etc/pki/tls/certs \
 && cp /etc/ssl/certs/ca-certificates.crt /out/etc/ssl/certs/

# SSL_CERT_DIR stays unset: HyperShift mounts a proxy's CA under
# /etc/pki/tls/certs, and Go reads that directory only by default.
FROM scratch
COPY --from=build /out/ /
USER 65532:65532
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/kegress"]
CMD ["serve"]
