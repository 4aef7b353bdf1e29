# Build from the repository's root: docker build -f deploy/Dockerfile --build-arg COMMIT=$(git rev-parse --short=12 HEAD) -t limiterd .
ARG BUILDER=golang:1.26
FROM ${BUILDER} AS build
WORKDIR /out/data
WORKDIR /src
COPY . .
ENV CGO_ENABLED=0
ARG COMMIT
ENV GOFLAGS="-trimpath '-ldflags=-s -w -X github.com/ringfence-go/ringfence/internal/version.commit=${COMMIT}'"
RUN ["go", "build", "-o", "/out/limiterd", "./cmd/limiterd"]

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/limiterd /limiterd
COPY --from=build --chown=65532:65532 /out/data /data
USER 65532:65532
ENV LIMITERD_BIND=0.0.0.0:7946 LIMITERD_DATA_DIR=/data
VOLUME /data
EXPOSE 7946 7946/udp 8080 8081
HEALTHCHECK --interval=5s CMD ["/limiterd", "status", "--ready"]
ENTRYPOINT ["/limiterd"]
CMD ["serve"]
