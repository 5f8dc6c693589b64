# Targets: operator and engine. BUILDER needs Go, a shell and /etc/ssl/certs/ca-certificates.crt.
ARG BUILDER=golang:1.26

# Docker's legacy builder must be able to build this. It has no RUN --mount, and leaves BUILDPLATFORM, TARGETOS and
# TARGETARCH empty. Then "linux" means the machine's own platform, and so does an empty GOARCH.
FROM --platform=${BUILDPLATFORM:-linux} ${BUILDER} AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY api api
COPY cmd cmd
COPY controllers controllers
COPY engine engine
COPY internal internal
ARG TARGETOS
ARG TARGETARCH
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags='-s -w' -o /out/ ./cmd/warm-operator ./cmd/warm-server

FROM scratch AS operator
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/warm-operator /
USER 65532:65532
ENTRYPOINT ["/warm-operator"]

FROM scratch AS engine
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/warm-server /
USER 65532:65532
ENTRYPOINT ["/warm-server"]
